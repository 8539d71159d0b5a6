//! Places the records that wait in bucket -2 in real buckets, for `CALL sys.compact` and ahead of writes.
//!
//! A postponed record has no sequence number. It gets one when it is placed, above all that its bucket has. So a
//! write must have the older postponed records placed first, or they would overtake it later. Those that arrive while
//! the write runs may stay: they count as the later of the two.
//!
//! The commit is a `COMPACT`, as in Java, so that a streaming reader which has seen the postponed files does not see
//! their rows again. The rows enter at level 0, and the compaction that follows gives them their changelog.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;

use super::changes::{Commit, CommitId};
use super::compact::Compacted;
use super::context::{WriteContext, WriteMode};
use super::data_files::FileFactory;
use super::duties::{Duties, RowCommit};
use super::redistribute::{Redistribution, Source};
use super::retry::{Attempt, Retryable, retry};
use super::routing::BucketCounts;
use super::support::check_writable;
use crate::error::{Result, bail};
use crate::merge::Intent;
use crate::paimon::bucket::POSTPONED_BUCKET;
use crate::paimon::config::{BucketMode, DataSize};
use crate::paimon::manifest_io::Entries;
use crate::paimon::snapshot::CommitKind;
use crate::tasks::on_heap;
use crate::view::{BucketId, TableState};

/// Returns the files that wait for a bucket.
pub(crate) async fn postponed_files(state: &TableState) -> Result<Entries> {
    if state.schema.config().bucket_mode()? != BucketMode::Postponed {
        return Ok(Entries::new());
    }
    let mut files = state.table.live_entries(&state.manifests().await?).await?;
    files.retain(|file| file.bucket == POSTPONED_BUCKET);
    Ok(files)
}

/// Returns the bucket count of each partition that has a real bucket among the files.
pub(super) fn bucket_counts(files: &Entries) -> Result<BucketCounts> {
    let mut counts = BucketCounts::new();
    for file in files.iter().filter(|file| file.bucket != POSTPONED_BUCKET) {
        let count = *counts.entry(file.partition.clone()).or_insert(file.total_buckets);
        if count != file.total_buckets {
            bail!(
                Invalid,
                "one partition has files for {count} buckets and for {}; give it one count with CALL sys.rescale",
                file.total_buckets
            );
        }
    }
    Ok(counts)
}

/// Adds up the files of each partition.
pub(super) fn sizes_by_partition(files: &Entries) -> HashMap<Bytes, DataSize> {
    let mut sizes: HashMap<_, DataSize> = HashMap::new();
    for file in files {
        let size = sizes.entry(file.partition.clone()).or_default();
        size.rows = size.rows.saturating_add(file.row_count.max(0) as u64);
        size.bytes = size.bytes.saturating_add(file.file_size.max(0) as u64);
    }
    sizes
}

/// Places all postponed records, ahead of a write that reads the table. Returns `None` if there are none.
pub(crate) async fn place_all(state: &TableState, context: &WriteContext) -> Result<Option<TableState>> {
    let partitions: HashSet<_> = postponed_files(state).await?.iter().map(|file| file.partition.clone()).collect();
    if partitions.is_empty() {
        return Ok(None);
    }
    place_before_write(state.clone(), &partitions, context).await.map(Some)
}

/// Places the postponed records of these partitions, and returns the table's state afterwards.
pub(super) async fn place_before_write(
    state: TableState,
    partitions: &HashSet<Bytes>,
    context: &WriteContext,
) -> Result<TableState> {
    let Placed { state: mut placed, id, buckets, .. } = place(state.clone(), partitions, context).await?;
    // The statement's job goes on after this commit.
    let context = &context.clone().streaming();
    let duties = Duties { rows: Some(RowCommit { id: &id, buckets: &buckets }), before: &state, context };
    // Such an error would say that the statement is committed, which it is not yet.
    if let Err(cause) = duties.run(&mut placed).await {
        let name = &state.table.name;
        log::warn!("table {name}: a step after placing postponed rows failed, and the next write tries again: {cause}");
    }
    Ok(placed)
}

pub(super) struct Placed {
    pub state: TableState,
    id: CommitId,
    /// The buckets that got files.
    buckets: HashSet<BucketId>,
    pub files: Compacted,
}

/// Commits the postponed records of these partitions to real buckets, and leaves the duties to the caller.
pub(super) async fn place(state: TableState, partitions: &HashSet<Bytes>, context: &WriteContext) -> Result<Placed> {
    let config = *state.schema.config().retries()?;
    retry(&mut PlaceAction { partitions, context }, state, config).await
}

struct PlaceAction<'a> {
    partitions: &'a HashSet<Bytes>,
    context: &'a WriteContext,
}

impl Retryable for PlaceAction<'_> {
    type Output = Placed;

    fn attempt(&mut self, state: TableState) -> BoxFuture<'_, Result<Attempt<Placed>>> {
        Box::pin(async move {
            check_writable(&state.schema)?;
            let factory = FileFactory::new(&state, self.context)?;
            let outcome = on_heap(|| self.write_and_commit(&state, &factory)).await;
            factory.staged.discard().await;
            Attempt::stale_on_conflict(outcome)
        })
    }
}

impl PlaceAction<'_> {
    async fn write_and_commit(&self, state: &TableState, factory: &Arc<FileFactory>) -> Result<Placed> {
        let config = state.schema.config();
        let id = CommitId::fresh(config.write()?);
        let mut postponed = state.live_entries_of(self.partitions, |_| true).await?;
        let mut counts = bucket_counts(&postponed)?;
        postponed.retain(|file| file.bucket == POSTPONED_BUCKET);
        if postponed.is_empty() {
            return Ok(Placed { state: state.clone(), id, buckets: HashSet::new(), files: Compacted::default() });
        }
        // This is Java's order. Files of one millisecond stay in the order of their commits.
        postponed.sort_by_key(|file| (file.partition.clone(), file.creation_time));

        let postpone = config.postpone()?;
        let mut commit = Commit::new(id.clone(), CommitKind::Compact);
        for (partition, size) in sizes_by_partition(&postponed) {
            counts.entry(partition.clone()).or_insert_with(|| postpone.buckets_for_placement(size));
            commit.reads.partitions.insert(partition);
        }
        let mut redistribution = Redistribution::new(state, factory, WriteMode::Append, counts).await?;
        redistribution.replay(&postponed, Source::Postponed).await?;
        let written = redistribution.finish().await?;

        let files = Compacted { files_before: postponed.len(), files_after: written.files.len() };
        let buckets = written.files.iter().map(|file| BucketId::of(file)).collect();
        commit.intent = Some(Intent::Merge);
        commit.files.removed = postponed;
        commit.files.added = written.files;
        commit.files.changelog = written.changelog;
        let state = on_heap(|| commit.run(state, factory)).await?.state;
        Ok(Placed { state, id, buckets, files })
    }
}
