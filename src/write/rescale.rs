//! Gives partitions another number of buckets, for `CALL sys.rescale` and for a batch that outgrows its partition.
//!
//! The rows of the real buckets are written again, and one `OVERWRITE` commit swaps the files. Postponed files stay
//! as they are, so a streaming job can go on adding them.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;

use super::changes::{Commit, CommitId, Replaced};
use super::compact::{Compacted, compact};
use super::compaction::{Extent, Request, Trigger, first_logged_level, upgrade_overwritten};
use super::conflicts::conflict;
use super::context::{WriteContext, WriteMode};
use super::data_files::FileFactory;
use super::redistribute::Redistribution;
use super::retry::{Attempt, Retryable, retry};
use super::routing::BucketCounts;
use super::support::check_writable;
use crate::error::Result;
use crate::paimon::bucket::POSTPONED_BUCKET;
use crate::paimon::manifest_io::Entries;
use crate::paimon::snapshot::CommitKind;
use crate::tasks::on_heap;
use crate::view::{TableState, by_bucket};

/// Returns the table's state afterwards. It starts over when another writer changes one of the partitions.
pub(super) async fn rescale(
    state: TableState,
    counts: &BucketCounts,
    context: &WriteContext,
) -> Result<(TableState, Compacted)> {
    let config = *state.schema.config().retries()?;
    retry(&mut RescaleAction { counts, context }, state, config).await
}

struct RescaleAction<'a> {
    counts: &'a BucketCounts,
    context: &'a WriteContext,
}

impl Retryable for RescaleAction<'_> {
    type Output = (TableState, Compacted);

    fn attempt(&mut self, state: TableState) -> BoxFuture<'_, Result<Attempt<Self::Output>>> {
        Box::pin(async move {
            check_writable(&state.schema)?;
            let state = on_heap(|| self.complete_changelog(state)).await?;
            let factory = FileFactory::new(&state, self.context)?;
            let outcome = on_heap(|| self.write_and_commit(&state, &factory)).await;
            factory.staged.discard().await;
            Attempt::stale_on_conflict(outcome)
        })
    }
}

impl RescaleAction<'_> {
    /// Returns the files in the real buckets of the partitions that do not have their new count yet.
    async fn files_to_replace(&self, state: &TableState) -> Result<Entries> {
        let chosen = self.counts.keys().cloned().collect();
        let mut files = state.live_entries_of(&chosen, |file| file.bucket != POSTPONED_BUCKET).await?;
        let differing = files.iter().filter(|file| file.total_buckets != self.counts[&file.partition]);
        let partitions: HashSet<_> = differing.map(|file| file.partition.clone()).collect();
        files.retain(|file| partitions.contains(&file.partition));
        Ok(files)
    }

    /// An overwrite has no changelog. So rows that still wait for theirs are compacted first.
    async fn complete_changelog(&self, state: TableState) -> Result<TableState> {
        let unlogged = partitions_without_changelog(&state, &self.files_to_replace(&state).await?)?;
        if unlogged.is_empty() {
            return Ok(state);
        }
        let paths = state.paths()?;
        let chosen = unlogged.iter().map(|partition| paths.partition_values(partition)).collect::<Result<Vec<_>>>()?;
        let request = Request {
            extent: Extent::Full,
            order: None,
            partitions: Box::new(move |values| Ok(chosen.iter().any(|partition| partition == values))),
        };
        let id = CommitId::fresh(state.schema.config().write()?);
        Ok(compact(state, &Trigger::Request(&request), &id, self.context).await?.0)
    }

    async fn write_and_commit(
        &self,
        state: &TableState,
        factory: &Arc<FileFactory>,
    ) -> Result<(TableState, Compacted)> {
        let old = self.files_to_replace(state).await?;
        if old.is_empty() {
            return Ok((state.clone(), Compacted::default()));
        }
        if !partitions_without_changelog(state, &old)?.is_empty() {
            return Err(conflict("another writer changed the same partitions"));
        }
        let partitions: HashSet<_> = old.iter().map(|file| file.partition.clone()).collect();
        let mut redistribution = Redistribution::new(state, factory, WriteMode::Overwrite, self.counts.clone()).await?;
        for files in by_bucket(old.clone()).into_values() {
            redistribution.copy_rows(files).await?;
        }
        let new = redistribution.finish().await?.files;
        let new = upgrade_overwritten(state, factory, new, &Replaced::Partitions(partitions.clone())).await?;

        let rescaled = Compacted { files_before: old.len(), files_after: new.len() };
        let index = state.table.index_entries(state.snapshot.as_deref()).await?;
        let mut commit = Commit::new(CommitId::fresh(state.schema.config().write()?), CommitKind::Overwrite);
        commit.files.index.removed =
            index.iter().filter(|entry| partitions.contains(&entry.partition)).cloned().collect();
        commit.reads.files = old.iter().map(|file| file.file_name.clone()).collect();
        commit.reads.partitions = partitions;
        commit.files.removed = old;
        commit.files.added = new;
        Ok((on_heap(|| commit.run(state, factory)).await?.state, rescaled))
    }
}

/// Returns the partitions in which one of the files gets its changelog only from a later compaction.
fn partitions_without_changelog(state: &TableState, files: &Entries) -> Result<HashSet<Bytes>> {
    let logged = if state.schema.is_keyed() { first_logged_level(state.schema.config())? } else { None };
    let unlogged = files.iter().filter(|file| logged.is_some_and(|level| file.level < level));
    Ok(unlogged.map(|file| file.partition.clone()).collect())
}
