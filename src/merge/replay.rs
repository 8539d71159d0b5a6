//! The rows that a write is meant to leave.
//!
//! Merging stored records is not associative. A delete record leaks its values into the next row, and a retraction
//! does nothing where it meets no older record. So the meaning of a write is defined apart from its files: each
//! new record is applied to the key's row in turn, as if the table were fully compacted before it.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use futures::StreamExt;

use super::chunk::{Chunk, Record, Wanted};
use super::combine::{Combiner, Place, Retractions, kinds};
use super::rules::MergeRules;
use super::runs::{Merge, Rows};
use super::section::Section;
use crate::error::Result;
use crate::files::BatchStream;
use crate::paimon::options::MergeEngine;
use crate::paimon::schema::row_kind::{DELETE, UPDATE_AFTER, is_retraction};

/// What the new records of a write stand for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Intent {
    /// Input to the merge engine, as from `INSERT`.
    Merge,
    /// Rows of `UPDATE`, `DELETE` and `MERGE`: an update replaces the key's row, and a delete removes it.
    Replace,
}

/// Which keys a replay returns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Keys {
    All,
    Written,
}

impl Merge {
    /// Returns the rows by rising key, with every column. `is_new` tells which of the section's files the write adds.
    pub(crate) fn replay(
        &self,
        section: &Section,
        rows: Rows,
        is_new: Vec<bool>,
        intent: Intent,
        keys: Keys,
    ) -> Result<BatchStream> {
        let schema = self.rules.input_schema(|_| true);
        let replay = Replay {
            rules: Arc::clone(&self.rules),
            as_stored: Combiner::new(&self.rules, &schema, Retractions::Drop)?,
            exact: Combiner::exact(&self.rules, &schema, Retractions::Drop)?,
            is_new,
            intent,
            keys,
        };
        Ok(self.chunks(section, rows, &schema, &[], Wanted::All)?.map(move |chunk| replay.run(&chunk?)).boxed())
    }
}

struct Replay {
    rules: Arc<MergeRules>,
    as_stored: Combiner,
    exact: Combiner,
    is_new: Vec<bool>,
    intent: Intent,
    keys: Keys,
}

/// The row that each key has so far, if it has one.
struct Progress {
    sources: Vec<RecordBatch>,
    rows: Vec<Option<Place>>,
}

fn place(record: &Record) -> Place {
    (record.piece as usize, record.row as usize)
}

impl Replay {
    fn run(&self, chunk: &Chunk) -> Result<RecordBatch> {
        let is_new = |record: &Record| self.is_new[chunk.origin(record).0];
        let sources = chunk.pieces.iter().map(|piece| piece.batch.clone()).collect();
        let mut progress = Progress { sources, rows: Vec::new() };
        let mut stored_merges = Vec::new();
        let mut pending = Vec::new();
        for group in chunk.groups().filter(|group| self.keys == Keys::All || group.iter().any(is_new)) {
            let mut records = group.to_vec();
            if self.intent == Intent::Replace {
                // It comes after every stored record, whatever its sequence field says.
                records.sort_by_key(|record| is_new(record).then(|| chunk.sequence_number(record)));
            }
            let key = progress.rows.len();
            let later = records.split_off(records.iter().position(is_new).unwrap_or(records.len()));
            let mut row = None;
            if records.len() > 1 && !self.rules.engine.picks_a_stored_row() {
                stored_merges.push((key, records.iter().map(place).collect()));
            } else {
                row =
                    chunk.winner(&records, &self.rules)?.filter(|winner| !is_retraction(chunk.kind(winner))).map(place);
            }
            progress.rows.push(row);
            pending.push((key, later.into_iter()));
        }
        progress.merge(&self.as_stored, stored_merges)?;

        // Each round applies the next record of every key that has one left.
        while !pending.is_empty() {
            let mut merges = Vec::new();
            pending.retain_mut(|(key, later)| {
                let Some(record) = later.next() else { return false };
                let kind = chunk.kind(&record);
                let replaces = self.rules.engine == MergeEngine::Deduplicate
                    || (self.intent == Intent::Replace && [UPDATE_AFTER, DELETE].contains(&kind));
                match progress.rows[*key] {
                    Some(_) if self.rules.engine == MergeEngine::FirstRow => {}
                    Some(row) if !replaces => merges.push((*key, vec![row, place(&record)])),
                    _ => progress.rows[*key] = (!is_retraction(kind)).then(|| place(&record)),
                }
                true
            });
            progress.merge(&self.exact, merges)?;
        }
        let rows: Vec<_> = progress.rows.iter().flatten().copied().collect();
        self.exact.finish(self.exact.gather(&progress.sources, &rows)?)
    }
}

impl Progress {
    /// Gives each of these keys the row that its records merge to.
    fn merge(&mut self, combiner: &Combiner, merges: Vec<(usize, Vec<Place>)>) -> Result<()> {
        if merges.is_empty() {
            return Ok(());
        }
        // A key with many records takes as many rounds, so only the batches in use are handed on.
        let mut used: Vec<_> = merges.iter().flat_map(|(_, records)| records).map(|(source, _)| *source).collect();
        used.sort_unstable();
        used.dedup();
        let mut places = Vec::new();
        let mut ranges = Vec::new();
        for (_, records) in &merges {
            ranges.push(places.len()..places.len() + records.len());
            places.extend(records.iter().map(|(source, row)| (used.partition_point(|other| other < source), *row)));
        }
        let sources: Vec<_> = used.iter().map(|source| self.sources[*source].clone()).collect();
        let merged = combiner.fold(&combiner.gather(&sources, &places)?, ranges)?;
        for (row, ((key, _), kind)) in merges.iter().zip(kinds(&merged)).enumerate() {
            self.rows[*key] = (!is_retraction(*kind)).then_some((self.sources.len(), row));
        }
        self.sources.push(merged);
        Ok(())
    }
}
