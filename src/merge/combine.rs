//! Turns each key's records into one row.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int8Array, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{interleave, take};
use datafusion::arrow::datatypes::{Int8Type, SchemaRef};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use super::aggregate::{Aggregator, Function};
use super::chunk::{Chunk, PieceMaker, Record, Wanted};
use super::rules::MergeRules;
use super::runs::{Merge, Rows};
use super::section::Section;
use super::steps::{Action, Steps};
use crate::error::{Result, bail};
use crate::files::BatchStream;
use crate::paimon::schema::row_kind::{DELETE, is_retraction};

/// Whether a key that ends up deleted leaves a record, to hide its rows in files outside the merge.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Retractions {
    Keep,
    Drop,
}

/// Merged rows, and the rows of other files that went into them, each as a file and a position.
pub(crate) type Absorbed = (RecordBatch, Vec<(usize, u32)>);

impl Merge {
    /// One row a key, by rising key. `schema` comes from [`MergeRules::input_schema`].
    pub(crate) fn combine(
        &self,
        section: &Section,
        rows: Rows,
        schema: &SchemaRef,
        retractions: Retractions,
    ) -> Result<BatchStream> {
        let batches = self
            .absorb(section, rows, vec![true; section.files.len()], schema, retractions)?
            .map_ok(|(batch, _)| batch);
        Ok(batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0)).boxed())
    }

    /// Like [`Self::combine`], but only for the keys that one of the chosen files has.
    pub(crate) fn absorb(
        &self,
        section: &Section,
        rows: Rows,
        chosen: Vec<bool>,
        schema: &SchemaRef,
        retractions: Retractions,
    ) -> Result<BoxStream<'static, Result<Absorbed>>> {
        let combiner = Combiner::new(&self.rules, schema, retractions)?;
        let absorb = move |chunk: Chunk| {
            if !chosen.contains(&false) {
                return Ok((combiner.combine(&chunk, chunk.groups())?, Vec::new()));
            }
            let groups: Vec<_> =
                chunk.groups().filter(|group| group.iter().any(|record| chosen[chunk.origin(record).0])).collect();
            let absorbed = groups
                .iter()
                .copied()
                .flatten()
                .map(|record| chunk.origin(record))
                .filter(|(file, _)| !chosen[*file])
                .collect();
            Ok((combiner.combine(&chunk, groups.into_iter())?, absorbed))
        };
        Ok(self.chunks(section, rows, schema, &[], Wanted::All)?.map(move |chunk| absorb(chunk?)).boxed())
    }
}

/// Sorts unsorted records that are all in memory, and leaves one for each key.
pub(crate) fn sort_and_combine(
    rules: &Arc<MergeRules>,
    batches: Vec<RecordBatch>,
) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
    const KEYS_A_BATCH: usize = 32_768;
    let combiner = Combiner::new(rules, &rules.input_schema(|_| true), Retractions::Keep)?;
    let maker = PieceMaker::new(rules)?;
    let whole = |batch: RecordBatch| Ok((0..batch.num_rows(), Arc::new(maker.make(batch)?)));
    let chunk = Chunk::new(
        batches.into_iter().map(|batch| whole(batch).map(|(rows, piece)| (piece, rows))).collect::<Result<_>>()?,
        Wanted::All,
    );
    let keys = chunk.key_count();
    Ok((0..keys)
        .step_by(KEYS_A_BATCH)
        .map(move |start| combiner.combine(&chunk, chunk.groups_in(start..keys.min(start + KEYS_A_BATCH)))))
}

/// How a column folds, and the sequence group that tells it when.
struct ColumnRule {
    aggregator: Aggregator,
    group: Option<usize>,
}

struct Combiner {
    rules: Arc<MergeRules>,
    schema: SchemaRef,
    columns: Vec<ColumnRule>,
    retractions: Retractions,
}

impl Combiner {
    fn new(rules: &Arc<MergeRules>, schema: &SchemaRef, retractions: Retractions) -> Result<Self> {
        let by_name: HashMap<_, _> = rules.schema.fields.iter().map(|field| (field.name.as_str(), field)).collect();
        let rule = |name: &String| {
            let field = by_name.get(name.as_str()).copied().map_or_else(|| rules.schema.field(name), Ok)?;
            let group =
                rules.groups.iter().position(|group| group.sequence.contains(name) || group.protected.contains(name));
            let plain = match group {
                Some(group) if rules.groups[group].sequence.contains(name) => Function::Key,
                Some(_) => Function::Last,
                None => Function::LastNonNull,
            };
            Ok(ColumnRule {
                aggregator: rules.aggregator(field)?.unwrap_or_else(|| Aggregator::in_order_only(plain, field)),
                group,
            })
        };
        let values =
            if rules.engine.picks_a_stored_row() { &[] } else { &schema.fields()[..schema.fields().len() - 2] };
        let columns = values.iter().map(|field| rule(field.name())).collect::<Result<_>>()?;
        Ok(Self { rules: Arc::clone(rules), schema: Arc::clone(schema), columns, retractions })
    }

    fn keeps(&self, kind: i8) -> bool {
        self.retractions == Retractions::Keep || !is_retraction(kind)
    }

    fn combine<'a>(&self, chunk: &Chunk, groups: impl Iterator<Item = &'a [Record]>) -> Result<RecordBatch> {
        let mut sources: Vec<_> = chunk.pieces.iter().map(|piece| piece.batch.clone()).collect();
        let place = |record: &Record| (record.piece as usize, record.row as usize);
        // Keys with one record keep it as it is, as in Java. The others get a computed row.
        let (mut output, mut contested, mut ranges) = (Vec::new(), Vec::new(), Vec::new());
        for group in groups {
            if group.len() == 1 || self.rules.engine.picks_a_stored_row() {
                output.extend(
                    chunk.winner(group, &self.rules)?.filter(|winner| self.keeps(chunk.kind(winner))).map(place),
                );
            } else {
                output.push((sources.len(), ranges.len()));
                ranges.push(contested.len()..contested.len() + group.len());
                contested.extend(group.iter().map(place));
            }
        }
        if !ranges.is_empty() {
            let records = self.gather(&sources, &contested)?;
            let steps = Steps::plan(&self.rules, &records, kinds(&records), ranges.into_iter())?;
            if self.retractions == Retractions::Keep && self.rules.deletes_need_all_rows() {
                check_no_delete_is_lost(&steps, kinds(&records))?;
            }
            output.retain(|(source, row)| *source < sources.len() || self.keeps(steps.outcomes[*row].kind));
            sources.push(self.fold(&records, &steps)?);
        }
        self.gather(&sources, &output)
    }

    fn gather(&self, sources: &[RecordBatch], rows: &[(usize, usize)]) -> Result<RecordBatch> {
        let column = |index: usize| {
            interleave(&sources.iter().map(|batch| batch.column(index).as_ref()).collect::<Vec<&dyn Array>>(), rows)
        };
        Ok(RecordBatch::try_new(
            Arc::clone(&self.schema),
            (0..self.schema.fields().len()).map(column).collect::<Result<_, _>>()?,
        )?)
    }

    fn fold(&self, records: &RecordBatch, steps: &Steps) -> Result<RecordBatch> {
        let mut columns = Vec::with_capacity(records.num_columns());
        for (rule, values) in self.columns.iter().zip(records.columns()) {
            let actions: &[Action] = rule.group.map_or(&steps.ungrouped, |group| &steps.grouped[group]);
            columns.push(rule.aggregator.fold(values, steps, actions)?);
        }
        let last = UInt32Array::from_iter_values(steps.outcomes.iter().map(|outcome| outcome.last as u32));
        columns.push(take(records.column(self.columns.len()), &last, None)?);
        columns
            .push(Arc::new(Int8Array::from_iter_values(steps.outcomes.iter().map(|outcome| outcome.kind))) as ArrayRef);
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), columns)?)
    }
}

/// A file has one record for a key, which cannot say both "forget the old row" and "add this one".
fn check_no_delete_is_lost(steps: &Steps, kinds: &[i8]) -> Result<()> {
    let survivors = steps.outcomes.iter().filter(|outcome| outcome.kind != DELETE);
    if survivors
        .flat_map(|outcome| outcome.records.clone())
        .any(|record| steps.resets[record] && kinds[record] == DELETE)
    {
        bail!(
            Unsupported,
            "under this table's merge engine, one statement cannot delete a key and then write it again; use two statements"
        );
    }
    Ok(())
}

fn kinds(batch: &RecordBatch) -> &[i8] {
    batch.column(batch.num_columns() - 1).as_primitive::<Int8Type>().values()
}
