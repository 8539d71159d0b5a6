//! The records between two commits.

use std::ops::Range;
use std::sync::Arc;

use tokio::time::Instant;

use super::chunk::{Chunk, Record};
use super::job::Mark;

/// Bounds the memory of a run, whatever the size of its records.
const MOST_BYTES: usize = 128 << 20;

#[derive(Default)]
pub(super) struct Round {
    pub parts: Vec<(Arc<Chunk>, Range<usize>)>,
    pub started: Option<Instant>,
    records: usize,
    bytes: usize,
}

impl Round {
    /// Takes the chunk's records from `start` on, up to a total of `most`. Returns where the rest begins.
    pub(super) fn add(&mut self, chunk: &Arc<Chunk>, start: usize, most: usize) -> usize {
        let end = chunk.records.len().min(start.saturating_add(most - self.records));
        self.started.get_or_insert_with(Instant::now);
        (self.records, self.bytes) = (self.records + end - start, self.bytes + chunk.bytes());
        self.parts.push((Arc::clone(chunk), start..end));
        end
    }

    pub(super) fn is_full(&self, most: usize) -> bool {
        self.records >= most || self.bytes >= MOST_BYTES
    }

    pub(super) fn records(&self) -> impl DoubleEndedIterator<Item = &Record> {
        self.parts.iter().flat_map(|(chunk, range)| &chunk.records[range.clone()])
    }

    pub(super) fn last_mark(&self) -> Mark {
        self.records().next_back().map(|record| record.mark).unwrap_or_default()
    }

    /// Leaves out the record with this mark, and all after it.
    pub(super) fn cut_before(&mut self, mark: Mark) {
        for (chunk, range) in &mut self.parts {
            range.end = range.start + chunk.records[range.clone()].partition_point(|record| record.mark < mark);
        }
    }
}
