//! One atomic change of rows, from its input to its commit.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int8Array, RecordBatch};
use datafusion::arrow::compute::{filter_record_batch, nullif};
use datafusion::arrow::datatypes::Int8Type;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::TryStreamExt;

use super::commit::{Commit, CommitId, Replaced};
use super::compaction::settle;
use super::context::WriteContext;
use super::data_files::FileFactory;
use super::lanes::{self, Lanes};
use super::removal::Removals;
use super::routing::{Partitions, Projection};
use super::rows::RecordMaker;
use super::writer::TableWriter;
use super::{check_writable, upkeep};
use crate::cache::Fingerprint;
use crate::error::{Error, Result, bail, error};
use crate::files::BatchStream;
use crate::merge::MergeRules;
use crate::paimon::datum::Datum;
use crate::paimon::options::MergeEngine;
use crate::paimon::schema::row_kind::{DELETE, INSERT, is_retraction};
use crate::paimon::snapshot::CommitKind;
use crate::tasks::on_heap;
use crate::view::TableState;

/// The name of the row-kind column in the input of [`Operation::Modify`].
pub(crate) const ACTION: &str = "__paimon_action";

#[derive(Debug, Clone)]
pub(crate) enum Overwrite {
    /// The partitions that get a row, as Java does by default.
    Written,
    /// The partitions with these values in the partition columns at these positions. No values mean all.
    Matching(Vec<(usize, Datum)>),
}

#[derive(Debug, Clone)]
pub(crate) enum Operation {
    /// The input has the table's columns, and in a keyed table perhaps a row kind after them.
    Insert,
    Overwrite(Overwrite),
    /// The input has the table's columns, then an insert, update or delete kind, then the row that is
    /// changed: its primary key in a keyed table, or else its file and position.
    Modify {
        /// Whether inserts depend on no matching row being there, as in `MERGE`.
        depends_on_absence: bool,
    },
    /// Deletes whole partitions. The input has the partition columns of each of their rows.
    DropPartitions,
}

#[derive(Debug, Clone)]
pub(crate) struct Change {
    /// What the input was read from, if it reads this table.
    pub state: TableState,
    pub operation: Operation,
    pub commit_id: Option<CommitId>,
}

impl Change {
    /// `input` has a stream for each of its partitions. Returns the number of input rows, or zero if a commit with the same id was made before.
    pub(crate) async fn apply(&self, input: Vec<BatchStream>, context: &WriteContext) -> Result<u64> {
        let state = &self.state;
        check_writable(&state.schema)?;
        state.table.root.check_conditional_put().await?;
        if let Some(id) = &self.commit_id
            && state.table.snapshots().await?.all().await?.iter().any(|snapshot| id.is_done_by(snapshot))
        {
            return upkeep::after_commit(&state.table, id, &HashSet::new(), context).await.map(|()| 0);
        }
        let (id, factory) = (
            self.commit_id.clone().unwrap_or_else(|| CommitId::fresh(&state.schema.options)),
            FileFactory::new(state, context)?,
        );
        let commit = async {
            let (commit, rows) = on_heap(|| self.prepare(input, &id, &factory)).await?;
            let buckets = commit.files.added.iter().map(|entry| crate::view::BucketId::of(entry)).collect();
            Result::<_>::Ok((commit.run(state, &factory).await?, buckets, rows))
        };
        let outcome = Box::pin(commit).await;
        factory.staging.discard().await;
        let (made_snapshot, buckets, rows) = outcome?;
        if made_snapshot {
            on_heap(|| upkeep::after_commit(&state.table, &id, &buckets, context)).await?;
        }
        Ok(rows)
    }

    async fn prepare(
        &self,
        input: Vec<BatchStream>,
        id: &CommitId,
        factory: &Arc<FileFactory>,
    ) -> Result<(Commit, u64)> {
        let (state, schema) = (&self.state, &self.state.schema);
        let (mut commit, mut rows) = (Commit::new(id.clone(), CommitKind::Append), 0);
        commit.reads.whole_table = schema.is_cross_partition();
        if let Operation::DropPartitions = self.operation {
            let (mut input, mut partitions) = (lanes::merged(input), Partitions::new(schema)?);
            while let Some(batch) = input.try_next().await? {
                rows += partitions.of_rows(&batch)?.len() as u64;
            }
            let replaced = Replaced::Partitions(partitions.serialized.into_iter().filter(|_| rows > 0).collect());
            return Ok((Commit { kind: CommitKind::Overwrite, replaced: Some(replaced), ..commit }, rows));
        }

        let overwrite =
            if let Operation::Overwrite(overwrite) = &self.operation { Some(self.effective(overwrite)?) } else { None };
        let start = if matches!(&overwrite, Some(Overwrite::Matching(values)) if values.is_empty()) {
            &state.with_snapshot(None)
        } else {
            state
        };
        let (maker, mut writer) =
            (RecordMaker::new(schema)?, TableWriter::new(start, factory, overwrite.is_some()).await?);
        let is_modification = matches!(self.operation, Operation::Modify { .. });
        let mut modifier = Modifier::new(state, &factory.context)?;
        let (Lanes { mut written, rows: lane_rows }, mut input) = if is_modification {
            (Lanes::default(), lanes::merged(input))
        } else {
            lanes::write(start, factory, input).await?
        };
        rows += lane_rows;
        while let Some(batch) = input.try_next().await? {
            rows += batch.num_rows() as u64;
            let has_kinds = is_modification || (schema.is_keyed() && batch.num_columns() > schema.fields.len());
            writer.write(if has_kinds { modifier.records(&batch, &maker)? } else { maker.make(&batch, None)? }).await?;
        }
        written.extend(writer.finish().await?);
        (commit.files.added, commit.files.index, commit.changelog) = (written.files, written.index, written.changelog);

        if let Operation::Modify { depends_on_absence } = &self.operation {
            commit.reads.own_keys = true;
            commit.reads.whole_table |= *depends_on_absence && !schema.is_keyed();
            modifier.removals.apply(state, factory, &mut commit).await?;
            if !commit.reads.files.is_empty() {
                commit.kind = CommitKind::Overwrite;
            }
        }
        if let Some(overwrite) = overwrite {
            let replaced = self.replaced(overwrite, written.partitions).await?;
            commit.files.added = settle(state, factory, commit.files.added, &replaced).await?;
            (commit.kind, commit.replaced) = (CommitKind::Overwrite, Some(replaced));
        }
        Ok((commit, rows))
    }

    fn effective(&self, overwrite: &Overwrite) -> Result<Overwrite> {
        let schema = &self.state.schema;
        let is_dynamic =
            !schema.partition_keys.is_empty() && schema.options.flag("dynamic-partition-overwrite", true)?;
        let overwrite = match overwrite {
            Overwrite::Written if !is_dynamic => Overwrite::Matching(Vec::new()),
            other => other.clone(),
        };
        let is_partial = !matches!(&overwrite, Overwrite::Matching(values) if values.is_empty());
        if is_partial && schema.is_cross_partition() && schema.options.merge_engine()? != MergeEngine::Deduplicate {
            bail!(
                Unsupported,
                "some partitions cannot be overwritten where keys span partitions under this merge engine; set 'dynamic-partition-overwrite' = 'false' to overwrite all"
            );
        }
        Ok(overwrite)
    }

    async fn replaced(&self, overwrite: Overwrite, mut written: HashSet<bytes::Bytes>) -> Result<Replaced> {
        let Overwrite::Matching(values) = overwrite else { return Ok(Replaced::Partitions(written)) };
        if values.is_empty() {
            return Ok(Replaced::All);
        }
        let paths = self.state.paths()?;
        let existing: HashSet<_> = self
            .state
            .table
            .live_entries(&self.state.manifests().await?)
            .await?
            .iter()
            .map(|entry| entry.partition.clone())
            .collect();
        for partition in existing {
            let has = paths.partition_values(&partition)?;
            written.extend(
                values.iter().all(|(position, value)| has[*position].total_cmp(value).is_eq()).then_some(partition),
            );
        }
        Ok(Replaced::Partitions(written))
    }
}

/// Turns the rows of an `UPDATE`, `DELETE` or `MERGE` into records and removals.
struct Modifier {
    columns: usize,
    removals: Removals,
    keyed: Option<KeyedModifier>,
}

struct KeyedModifier {
    rules: Arc<MergeRules>,
    key: Projection,
    changed: HashSet<Fingerprint>,
    memory: MemoryReservation,
}

fn matched_twice() -> Error {
    error!(
        Invalid,
        "several source rows match one row of the table, so the result would depend on their order; make the source unique on the join columns"
    )
}

impl Modifier {
    fn new(state: &TableState, context: &WriteContext) -> Result<Self> {
        let schema = &state.schema;
        let keyed = || {
            let (key, memory) = (
                Projection::new(schema.fields_named(&schema.primary_keys)?)?,
                MemoryConsumer::new("PaimonChangedKeys").register(context.pool()),
            );
            Result::<_>::Ok(KeyedModifier { rules: MergeRules::new(schema)?, key, changed: HashSet::new(), memory })
        };
        Ok(Self {
            columns: schema.fields.len(),
            removals: Removals::default(),
            keyed: schema.is_keyed().then(keyed).transpose()?,
        })
    }

    fn records(&mut self, batch: &RecordBatch, maker: &RecordMaker) -> Result<RecordBatch> {
        let kinds = batch.column(self.columns).as_primitive::<Int8Type>();
        if let Some(keyed) = &mut self.keyed {
            keyed.check(batch, kinds, &batch.columns()[self.columns + 1..])?;
            return keyed.blank_deletes(maker.make(batch, Some(kinds))?);
        }
        if !self.removals.note(batch) {
            return Err(matched_twice());
        }
        maker.make(&filter_record_batch(batch, &BooleanArray::from_unary(kinds, |kind| kind != DELETE))?, None)
    }
}

impl KeyedModifier {
    fn check(&mut self, batch: &RecordBatch, kinds: &Int8Array, old_key: &[ArrayRef]) -> Result<()> {
        // Only `MERGE` can meet a row twice or assign to a key, and only it passes the old keys.
        if old_key.is_empty() {
            return Ok(());
        }
        self.memory.try_grow(2 * size_of::<Fingerprint>() * batch.num_rows())?;
        let (old, new) = (self.key.rows_of(old_key)?, self.key.rows(batch)?);
        for row in (0..batch.num_rows()).filter(|row| kinds.value(*row) != INSERT) {
            if old.row(row) != new.row(row) {
                bail!(
                    Invalid,
                    "an update would change a row's primary key; delete the row and insert a new one instead"
                );
            }
            if !self.changed.insert(Fingerprint::of(old.row(row).data())) {
                return Err(matched_twice());
            }
        }
        Ok(())
    }

    /// Engines that compute rows start a deleted key again from its delete record, so that carries no values.
    fn blank_deletes(&self, records: RecordBatch) -> Result<RecordBatch> {
        let is_delete = BooleanArray::from_unary(
            records.column(records.num_columns() - 1).as_primitive::<Int8Type>(),
            is_retraction,
        );
        if self.rules.engine.picks_a_stored_row() || is_delete.true_count() == 0 {
            return Ok(records);
        }
        let (schema, removing) = (&self.rules.schema, self.rules.removing_sequences());
        let lacks_sequence =
            |row| removing.iter().all(|name| records.column_by_name(name).is_some_and(|column| column.is_null(row)));
        if let Some(name) = removing.first().filter(|_| is_delete.values().set_indices().any(lacks_sequence)) {
            bail!(
                Invalid,
                "a row whose \"{name}\" is NULL cannot be deleted from this partial-update table; set that column first"
            );
        }
        let mut columns = records.columns().to_vec();
        for (column, field) in columns.iter_mut().zip(&schema.fields) {
            let is_needed = self.rules.sequence.contains(field)
                || removing.contains(&&field.name)
                || schema.partition_keys.contains(&field.name);
            if field.data_type.nullable && !is_needed && !schema.primary_keys.contains(&field.name) {
                *column = nullif(column, &is_delete)?;
            }
        }
        Ok(RecordBatch::try_new(records.schema(), columns)?)
    }
}
