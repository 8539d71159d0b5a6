//! Rewrites a bucket's files into fewer, without changing its rows.

mod append;
mod hazards;
mod keyed;
mod ordered;
mod pick;
mod reconcile;
mod schedule;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

pub(super) use append::copy_rows;
pub(super) use keyed::renumber;
pub(crate) use ordered::Order;
pub(super) use reconcile::reconcile;

use self::pick::{Pick, Strategy};
use super::Retries;
use super::commit::{Commit, CommitId, FileChanges, Replaced};
use super::conflicts::latest_of_same_table;
use super::context::{WriteContext, discard};
use super::data_files::FileFactory;
use super::{check_writable, upkeep};
use crate::error::{ErrorKind, Result};
use crate::merge::Intent;
use crate::paimon::datum::Datum;
use crate::paimon::manifest_io::Entries;
use crate::paimon::snapshot::CommitKind;
use crate::paimon::table::Table;
use crate::tasks::{cores, in_parallel};
use crate::view::{BucketId, TableState};

/// A larger merge keeps two cores busy by itself, and a second one beside it would only double the memory.
const LARGE_JOB_BYTES: i64 = 16 << 20;

/// Chooses partitions by their values.
pub(crate) type PartitionTest = Box<dyn Fn(&[Datum]) -> Result<bool> + Send + Sync>;

/// What `CALL sys.compact` asks for.
pub(crate) struct Request {
    /// Leaves one sorted run in each bucket. Otherwise only what the table's triggers pick is compacted.
    pub is_full: bool,
    /// Rewrites every file of the partitions in this order.
    pub order: Option<Order>,
    pub partitions: PartitionTest,
}

pub(super) enum Trigger<'a> {
    Request(&'a Request),
    /// A write has added files to these buckets.
    Write(&'a HashSet<BucketId>),
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Compacted {
    pub files_before: usize,
    pub files_after: usize,
}

pub(crate) async fn compact(table: &Table, request: &Request, context: &WriteContext) -> Result<Compacted> {
    let schema = table.schemas().await?.latest;
    let compacted = run(table, &Trigger::Request(request), &CommitId::fresh(&schema.options), context).await?;
    upkeep::publish(table, context).await?;
    upkeep::expire(table, &schema.options, context).await;
    Ok(compacted)
}

/// Starts over when another writer changes the same buckets.
pub(super) async fn run(
    table: &Table,
    trigger: &Trigger<'_>,
    id: &CommitId,
    context: &WriteContext,
) -> Result<Compacted> {
    let mut state = TableState::latest(table).await?;
    let mut retries = Retries::new(&state.schema.options)?;
    loop {
        check_writable(&state.schema)?;
        let factory = FileFactory::new(&state, context)?;
        let attempt = async {
            let files = rewrite(&state, &factory, schedule::plan(&state, &factory, trigger).await?).await?;
            let compacted = Compacted { files_before: files.removed.len(), files_after: files.added.len() };
            if !files.is_empty() {
                Commit { files, ..Commit::new(id.clone(), CommitKind::Compact) }.run(&state, &factory).await?;
            }
            Result::<_>::Ok(compacted)
        };
        let outcome = Box::pin(attempt).await;
        factory.staging.discard().await;
        match outcome {
            // A file is missing when another compaction has replaced it and it has expired.
            Err(error) if matches!(error.kind(), ErrorKind::Conflict | ErrorKind::NotFound) => {
                let newer = latest_of_same_table(&state).await?;
                let is_unchanged = newer.snapshot == state.snapshot && newer.schema == state.schema;
                if (is_unchanged && error.kind() == ErrorKind::NotFound) || !retries.wait().await {
                    return Err(error);
                }
                state = latest_of_same_table(&state).await?;
            }
            outcome => return outcome,
        }
    }
}

fn by_bucket(entries: Entries) -> BTreeMap<BucketId, Entries> {
    let mut buckets: BTreeMap<_, Entries> = BTreeMap::new();
    entries.into_iter().for_each(|entry| buckets.entry(BucketId::of(&entry)).or_default().push(entry));
    buckets
}

/// A bucket's files, and what to do with them.
enum Job {
    Keyed(Entries, Pick),
    /// Groups of files that each become as few files as possible.
    Append(Vec<Entries>),
    Ordered(Entries, Order),
}

async fn rewrite(state: &TableState, factory: &Arc<FileFactory>, jobs: Vec<Job>) -> Result<FileChanges> {
    let is_large = |job: &Job| matches!(job, Job::Keyed(files, pick) if pick.bytes(files) > LARGE_JOB_BYTES);
    let at_once = if jobs.iter().any(is_large) { cores() / 2 } else { cores() };
    let jobs = jobs.into_iter().map(|job| {
        let (state, factory) = (state.clone(), Arc::clone(factory));
        async move {
            match job {
                Job::Keyed(files, pick) => keyed::compact(&state, &factory, files, &pick).await,
                Job::Ordered(files, order) => ordered::compact(&state, &factory, files, &order).await,
                Job::Append(groups) => append::compact(&state, &factory, groups).await,
            }
        }
    });
    let mut changes = FileChanges::default();
    in_parallel(at_once, jobs).await?.into_iter().for_each(|bucket| changes.extend(bucket));
    Ok(changes)
}

/// Moves the new files of overwritten partitions to the top level before they are committed, so
/// that no reader finds those partitions empty in between.
pub(super) async fn settle(
    state: &TableState,
    factory: &Arc<FileFactory>,
    files: Entries,
    replaced: &Replaced,
) -> Result<Entries> {
    let options = &state.schema.options;
    let (replacing, others): (Entries, Entries) = files.into_iter().partition(|file| replaced.covers(&file.partition));
    let files =
        [reconcile(&state.with_snapshot(None), factory, replacing, Intent::Merge).await?.added, others].concat();
    if !state.schema.is_keyed() || !(options.levels_are_merged()? || options.flag("overwrite-upgrade", true)?) {
        return Ok(files);
    }
    let strategy = Strategy::new(options)?;
    let buckets = by_bucket(files.clone()).into_iter().filter(|(bucket, _)| replaced.covers(&bucket.partition));
    let jobs = buckets
        .map(|(_, files)| (strategy.everything(&files), files))
        .map(|(pick, files)| Job::Keyed(files, pick))
        .collect();
    let changes = rewrite(&state.with_snapshot(None), factory, jobs).await?;
    let removed: HashSet<_> = changes.removed.iter().map(|entry| &entry.file_name).collect();
    let moved: HashSet<_> = changes.added.iter().map(|entry| &entry.file_name).collect();
    discard(
        changes
            .removed
            .iter()
            .filter(|entry| !moved.contains(&entry.file_name))
            .map(|entry| factory.location(entry))
            .collect::<Result<_>>()?,
    )
    .await;
    Ok(files.iter().filter(|entry| !removed.contains(&entry.file_name)).chain(&changes.added).cloned().collect())
}
