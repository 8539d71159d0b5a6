//! The writer of a table: it takes one atomic change after another from its input to its commit.
//!
//! It stays open between commits, and keeps the state that the last one left. The key indexes that `routing` builds
//! wait in the table's cache meanwhile, so that the writer of the next SQL statement finds them too.

use std::collections::HashSet;
use std::sync::Arc;

use futures::TryStreamExt;

use super::changes::{Commit, CommitId, Replaced};
use super::compaction::settle;
use super::conflicts::latest_of_same_table;
use super::context::WriteContext;
use super::data_files::FileFactory;
use super::delegated::{Assignment, Writers, adopt};
use super::duties::{RowCommit, after_commit};
use super::fanout_writer::{FanoutWriter, Written};
use super::modifier::Modifier;
use super::parallel_append::{self, Lanes};
use super::routing::{Partitions, RetainedKeyIndex};
use super::rows::RecordMaker;
use super::support::check_writable;
use crate::error::{ErrorKind, Result, bail};
use crate::files::BatchStream;
use crate::merge::Intent;
use crate::paimon::config::MergeEngine;
use crate::paimon::datum::Datum;
use crate::paimon::snapshot::CommitKind;
use crate::tasks::on_heap;
use crate::view::{BucketId, TableState};
use futures::future::BoxFuture;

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
        intent: Intent,
    },
    /// Deletes whole partitions. The input has the partition columns of each of their rows.
    DropPartitions,
}

pub(crate) enum Input {
    /// A stream for each partition of the input.
    Rows(Vec<BatchStream>),
    /// Only for inserts and overwrites.
    Delegated(Writers),
}

#[derive(Debug, Clone)]
pub(crate) struct Change {
    pub operation: Operation,
    pub commit_id: Option<CommitId>,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Applied {
    /// The number of input rows, or zero if a commit with the same id was made before.
    pub rows: u64,
    pub made_snapshot: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct TableWriter {
    state: TableState,
    context: WriteContext,
}

impl TableWriter {
    pub(crate) fn new(state: TableState, context: &WriteContext) -> Self {
        Self { state, context: context.clone() }
    }

    /// What the next change builds on. An input that reads the table has to read this state.
    pub(crate) fn state(&self) -> &TableState {
        &self.state
    }

    /// Writes the input and commits it. Afterwards the writer's state is the table's new one.
    pub(crate) fn commit<'a>(&'a mut self, change: &'a Change, input: Input) -> BoxFuture<'a, Result<Applied>> {
        Box::pin(async move {
            check_writable(&self.state.schema)?;
            let table = &self.state.table;
            table.root.check_conditional_put().await?;
            if let Some(id) = &change.commit_id
                && table.snapshots().await?.all().await?.iter().any(|snapshot| id.is_done_by(snapshot))
            {
                // The writer that made the commit may have died before its duties.
                self.state = TableState::latest(table).await?;
                self.run_duties(id, &HashSet::new()).await?;
                return Ok(Applied::default());
            }
            let id = match &change.commit_id {
                Some(id) => id.clone(),
                None => CommitId::fresh(self.state.schema.config().write()?),
            };
            let factory = FileFactory::new(&self.state, &self.context)?;
            let outcome = on_heap(|| self.write_and_commit(change, input, &id, &factory)).await;
            factory.staging.discard().await;
            // A drop or a rollback shows as a missing file, or in any other way. It is the cause to name.
            if outcome.as_ref().is_err_and(|error| error.kind() != ErrorKind::InDoubt)
                && let Err(cause) = latest_of_same_table(&self.state).await
                && cause.kind() == ErrorKind::Conflict
            {
                return Err(cause);
            }
            let (applied, buckets) = outcome?;
            if applied.made_snapshot {
                self.run_duties(&id, &buckets).await?;
            }
            Ok(applied)
        })
    }

    /// Also returns the buckets that got files.
    async fn write_and_commit(
        &mut self,
        change: &Change,
        input: Input,
        id: &CommitId,
        factory: &Arc<FileFactory>,
    ) -> Result<(Applied, HashSet<BucketId>)> {
        let planner = CommitBuilder { state: &self.state, operation: &change.operation };
        let PreparedCommit { commit, rows, key_index } = on_heap(|| planner.prepare(input, id, factory)).await?;
        let buckets = commit.files.added.iter().map(|entry| BucketId::of(entry)).collect();
        let committed = on_heap(|| commit.run(&self.state, factory)).await?;
        self.state = committed.state;
        if committed.made_snapshot
            && let Some(key_index) = key_index
        {
            key_index.retain(&self.state);
        }
        Ok((Applied { rows, made_snapshot: committed.made_snapshot }, buckets))
    }

    async fn run_duties(&mut self, id: &CommitId, buckets: &HashSet<BucketId>) -> Result<()> {
        on_heap(|| after_commit(&mut self.state, Some(RowCommit { id, buckets }), &self.context)).await
    }
}

/// A change whose files are written.
struct PreparedCommit {
    commit: Commit,
    rows: u64,
    key_index: Option<RetainedKeyIndex>,
}

/// Writes the files of one change.
struct CommitBuilder<'a> {
    state: &'a TableState,
    operation: &'a Operation,
}

impl CommitBuilder<'_> {
    fn intent(&self) -> Intent {
        if let Operation::Modify { intent, .. } = self.operation { *intent } else { Intent::Merge }
    }

    async fn prepare(&self, input: Input, id: &CommitId, factory: &Arc<FileFactory>) -> Result<PreparedCommit> {
        let state = self.state;
        let schema = &state.schema;
        let mut commit = Commit::new(id.clone(), CommitKind::Append);
        let mut rows = 0;
        commit.reads.whole_table = schema.is_cross_partition();
        commit.intent = Some(self.intent());
        let input = match (&self.operation, input) {
            (Operation::DropPartitions, Input::Rows(input)) => {
                let (mut input, mut partitions) = (parallel_append::merged(input), Partitions::new(schema)?);
                while let Some(batch) = input.try_next().await? {
                    rows += partitions.of_rows(&batch)?.len() as u64;
                }
                let replaced = Replaced::Partitions(partitions.serialized.into_iter().filter(|_| rows > 0).collect());
                let commit = Commit { kind: CommitKind::Overwrite, replaced: Some(replaced), ..commit };
                return Ok(PreparedCommit { commit, rows, key_index: None });
            }
            (_, input) => input,
        };

        let overwrite =
            if let Operation::Overwrite(overwrite) = &self.operation { Some(self.effective(overwrite)?) } else { None };
        let starts_empty = matches!(&overwrite, Some(Overwrite::Matching(values)) if values.is_empty());
        let start = if starts_empty { state.with_snapshot(None) } else { state.clone() };
        let assignment = Assignment { state: start, replaces: overwrite.is_some() };
        let mut modifier = Modifier::new(state, self.intent(), &factory.context)?;
        let (written, rows) = match input {
            Input::Rows(input) => on_heap(|| self.write(input, &assignment, factory, &mut modifier)).await?,
            Input::Delegated(writers) => {
                let (written, rows) = writers(assignment).await?;
                adopt(&written, factory).await?;
                (written, rows)
            }
        };
        (commit.files.added, commit.files.index, commit.changelog) = (written.files, written.index, written.changelog);

        if let Operation::Modify { depends_on_absence, .. } = &self.operation {
            commit.reads.own_keys = true;
            commit.reads.whole_table |= *depends_on_absence && !schema.is_keyed();
            modifier.removals.apply(state, factory, &mut commit).await?;
            if !commit.reads.files.is_empty() {
                commit.kind = CommitKind::Overwrite;
            }
        }
        // An overwrite removes keys that the index knows nothing of.
        let key_index = if overwrite.is_none() { written.key_index } else { None };
        if let Some(overwrite) = overwrite {
            let replaced = self.replaced(overwrite, written.partitions).await?;
            commit.files.added = settle(state, factory, commit.files.added, &replaced).await?;
            (commit.kind, commit.replaced) = (CommitKind::Overwrite, Some(replaced));
        }
        Ok(PreparedCommit { commit, rows, key_index })
    }

    async fn write(
        &self,
        input: Vec<BatchStream>,
        Assignment { state, replaces }: &Assignment,
        factory: &Arc<FileFactory>,
        modifier: &mut Modifier,
    ) -> Result<(Written, u64)> {
        let schema = &state.schema;
        let (maker, mut writer) = (RecordMaker::new(schema)?, FanoutWriter::new(state, factory, *replaces).await?);
        let is_modification = matches!(self.operation, Operation::Modify { .. });
        let (Lanes { mut written, mut rows }, mut input) = if is_modification {
            (Lanes::default(), parallel_append::merged(input))
        } else {
            parallel_append::write(state, factory, input).await?
        };
        while let Some(batch) = input.try_next().await? {
            rows += batch.num_rows() as u64;
            let has_kinds = is_modification || (schema.is_keyed() && batch.num_columns() > schema.fields.len());
            let records = if has_kinds { modifier.records(&batch, &maker)? } else { maker.make(&batch, None)? };
            writer.write(records, self.intent()).await?;
        }
        written.extend(writer.finish().await?);
        Ok((written, rows))
    }

    fn effective(&self, overwrite: &Overwrite) -> Result<Overwrite> {
        let schema = &self.state.schema;
        let is_dynamic = !schema.partition_keys.is_empty() && schema.config().write()?.dynamic_partition_overwrite;
        let overwrite = match overwrite {
            Overwrite::Written if !is_dynamic => Overwrite::Matching(Vec::new()),
            other => other.clone(),
        };
        let is_partial = !matches!(&overwrite, Overwrite::Matching(values) if values.is_empty());
        if is_partial && schema.is_cross_partition() && schema.config().merge()?.engine != MergeEngine::Deduplicate {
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
