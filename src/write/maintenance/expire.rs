//! Expires old snapshots, and deletes the files that `liveness` finds only they needed. It runs after a write and on
//! `CALL sys.expire_snapshots`.

use std::sync::Arc;

use super::file_set::FileSet;
use super::liveness::Purpose;
use crate::error::Result;
use crate::paimon::config::RetentionConfig;
use crate::paimon::deletion_marker::{Deletion, DeletionMarker};
use crate::paimon::snapshot::Snapshot;
use crate::paimon::table::{EARLIEST_HINT, LATEST_HINT, Table};
use crate::storage::{delete_in_order, if_found, if_readable};
use crate::tasks::concurrently;
use crate::write::WriteContext;

/// A local disk deletes this many snapshots in about the time that it takes to sync their folder.
const DELETIONS_PER_SYNC: usize = 256;

/// Which snapshots or changelogs one run of expiry drops.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Retention {
    pub config: RetentionConfig,
    /// A snapshot that was superseded before this instant may go. In milliseconds since 1970.
    pub older_than: i64,
}

impl Retention {
    /// Returns the table's own retention under the limits of one request, which may expire any number.
    pub(crate) fn on_request(
        configured: RetentionConfig,
        max_snapshots: Option<usize>,
        min_snapshots: Option<usize>,
        older_than: Option<i64>,
    ) -> Self {
        let max_snapshots = max_snapshots.unwrap_or(configured.max_snapshots);
        let min_snapshots = min_snapshots.unwrap_or(configured.min_snapshots.min(max_snapshots));
        let config = RetentionConfig { min_snapshots, max_snapshots, expire_limit: usize::MAX, ..configured };
        Self { config, older_than: older_than.unwrap_or(config.cutoff_millis()) }
    }
}

impl From<RetentionConfig> for Retention {
    fn from(config: RetentionConfig) -> Self {
        Self { config, older_than: config.cutoff_millis() }
    }
}

/// Returns how many snapshots were dropped.
pub(crate) async fn expire_snapshots(table: &Table, retention: Retention, context: &WriteContext) -> Result<usize> {
    let Retention { config, older_than } = retention;
    config.check()?;
    let listed = Arc::new(table.snapshots().await?);
    let ids: Vec<_> = listed.ids().collect();
    let mut ids_to_delete = Vec::new();
    let max_expired = ids.len().saturating_sub(config.min_snapshots).min(config.expire_limit);
    for (index, id) in ids.iter().enumerate().take(max_expired) {
        // Nothing is skipped: commits rely on snapshots going strictly from the oldest on.
        if ids.len() - index <= config.max_snapshots
            && if_found(listed.get(ids[index + 1]).await)?.is_some_and(|next| next.time_millis >= older_than)
        {
            break;
        }
        ids_to_delete.push(*id);
    }
    if ids_to_delete.is_empty() {
        return Ok(0);
    }
    let expiry = *table.schemas().await?.latest.config().expiry()?;
    if expiry.consumers_hold_snapshots {
        let unread = table.oldest_snapshot_of_consumers().await?;
        ids_to_delete.retain(|id| *id < unread);
    }
    let Some(last) = ids_to_delete.last() else { return Ok(0) };
    context.callback.before_deleting_files(table).await.map_err(|error| {
        error.context("no snapshot was expired, because the table's Iceberg metadata could not be updated first")
    })?;
    // Another expiry has gone further.
    let Some(oldest_kept) = if_found(listed.get(ids[ids_to_delete.len()]).await)? else { return Ok(0) };
    let mut files = FileSet::of_snapshots_to_delete(table, &listed, &ids_to_delete, Vec::new()).await?;
    let mut changelogs = Vec::new();
    if expiry.changelogs.is_some() {
        let read = ids_to_delete.iter().map(|id| async { if_readable(listed.get(*id).await) });
        changelogs.extend(concurrently(read).await?.into_iter().flatten());
        files.spare_changelogs(&changelogs).await?;
    }
    let marker = DeletionMarker::create(&table.branch_root, Deletion::ExpiryThrough(*last)).await?;
    let deleted = delete_snapshots(table, &ids_to_delete, &changelogs, &oldest_kept, &marker).await;
    marker.remove().await;
    let deleted = deleted?;
    if deleted > 0 {
        files.delete_unused(Purpose::Expire(table), context).await?;
    }
    Ok(deleted)
}

/// Returns how many it deleted: none if the table has been rolled back or replaced, or is being rolled back.
/// `changelogs` are the snapshots that live on as changelogs.
async fn delete_snapshots(
    table: &Table,
    ids_to_delete: &[i64],
    changelogs: &[Arc<Snapshot>],
    oldest_kept: &Snapshot,
    marker: &DeletionMarker,
) -> Result<usize> {
    let conflicts = |other: &DeletionMarker| {
        let is_rolled_back = matches!(other.deletion, Deletion::RollbackTo(target) if target < oldest_kept.id);
        other.is_active() && (is_rolled_back || other.deletion == Deletion::Postponed)
    };
    if table.snapshots().await?.markers.iter().any(conflicts) || !table.has_snapshot(oldest_kept).await? {
        return Ok(0);
    }
    // A stream must find the changelog as soon as it misses the snapshot.
    for changelog in changelogs {
        if !marker.allows_another_request() {
            return Ok(0);
        }
        table.write_changelog(changelog).await?;
    }
    if let Some(newest) = changelogs.last() {
        table.changelog_folder()?.child(LATEST_HINT)?.write(newest.id.to_string()).await?;
    }
    // The hint goes first, because it is what tells an expired snapshot from one that was rolled back.
    table.write_hint(EARLIEST_HINT, oldest_kept.id).await?;
    let mut deleted = 0;
    let at_once = if table.root.capabilities().low_latency { DELETIONS_PER_SYNC } else { 1 };
    for ids in ids_to_delete.chunks(at_once).take_while(|_| marker.allows_another_request()) {
        delete_in_order(&ids.iter().map(|id| table.snapshot_file(*id)).collect::<Result<Vec<_>>>()?).await?;
        deleted += ids.len();
    }
    Ok(deleted)
}
