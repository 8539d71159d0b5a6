//! Drops old snapshots, and the files that only they need.

use serde_json::Value as Json;

use super::liveness::{FileSet, Purpose};
use crate::error::Result;
use crate::paimon::config::RetentionConfig;
use crate::paimon::notice::{Deletion, Notice};
use crate::paimon::snapshot::Snapshot;
use crate::paimon::table::{EARLIEST_HINT, Table};
use crate::storage::if_found;
use crate::tasks::concurrently;
use crate::write::WriteContext;

/// Which snapshots one run of expiry drops.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Retention {
    pub config: RetentionConfig,
    /// A snapshot that was superseded before this instant may go. In milliseconds since 1970.
    pub older_than: i64,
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
    let listed = table.snapshots().await?;
    let ids: Vec<_> = listed.ids().collect();
    let mut doomed = Vec::new();
    for (index, id) in
        ids.iter().enumerate().take(ids.len().saturating_sub(config.min_snapshots).min(config.expire_limit))
    {
        // Nothing is skipped: commits rely on snapshots going strictly from the oldest on.
        if ids.len() - index <= config.max_snapshots
            && if_found(listed.get(ids[index + 1]).await)?.is_some_and(|next| next.time_millis >= older_than)
        {
            break;
        }
        doomed.push(*id);
    }
    if !doomed.is_empty() {
        let unread = first_unread(table).await?;
        doomed.retain(|id| *id < unread);
    }
    let Some(last) = doomed.last() else { return Ok(0) };
    context.callback.before_deleting_files(table).await.map_err(|error| {
        error.context("no snapshot was expired, because the table's Iceberg metadata could not be updated first")
    })?;
    // Another expiry has gone further.
    let Some(oldest_kept) = if_found(listed.get(ids[doomed.len()]).await)? else { return Ok(0) };
    let files = FileSet::of_doomed(table, &listed, &doomed, Vec::new()).await?;
    let notice = Notice::post(&table.branch_root, Deletion::ExpiryThrough(*last)).await?;
    let deleted = delete_snapshots(table, &doomed, &oldest_kept, &notice).await;
    notice.withdraw().await;
    let deleted = deleted?;
    if deleted > 0 {
        files.delete_unused(Purpose::Expire(table), context).await?;
    }
    Ok(deleted)
}

/// Returns how many it deleted: none if the table has been rolled back or replaced, or is being rolled back.
async fn delete_snapshots(table: &Table, doomed: &[i64], oldest_kept: &Snapshot, notice: &Notice) -> Result<usize> {
    let is_in_the_way = |other: &Notice| {
        other.is_in_force() && matches!(other.deletion, Deletion::RollbackTo(target) if target < oldest_kept.id)
    };
    if table.snapshots().await?.notices.iter().any(is_in_the_way) || !table.has_snapshot(oldest_kept).await? {
        return Ok(0);
    }
    // The hint goes first, because it is what tells an expired snapshot from one that was rolled back.
    table.write_hint(EARLIEST_HINT, oldest_kept.id).await?;
    let mut deleted = 0;
    while deleted < doomed.len() && notice.covers_another_request() {
        table.snapshot_file(doomed[deleted])?.delete().await?;
        deleted += 1;
    }
    Ok(deleted)
}

/// The oldest snapshot that a streaming consumer has yet to read.
async fn first_unread(table: &Table) -> Result<i64> {
    let files = table.branch_root.child("consumer")?.list().await?.files;
    let consumers = files.into_iter().map(|listed| listed.file).filter(|file| file.name().starts_with("consumer-"));
    let next = consumers.map(|file| async move {
        let Some(bytes) = file.read_if_exists().await? else { return Ok(i64::MAX) };
        serde_json::from_slice::<Json>(&bytes)
            .ok()
            .and_then(|json| json["nextSnapshot"].as_i64())
            .ok_or_else(|| file.damaged("it has no nextSnapshot"))
    });
    Ok(concurrently(next).await?.into_iter().min().unwrap_or(i64::MAX))
}
