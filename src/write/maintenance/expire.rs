//! Drops old snapshots, and the files that only they need.

use std::time::Duration;

use serde_json::Value as Json;

use super::liveness::{FileSet, Purpose};
use crate::error::{Result, bail};
use crate::paimon::notice::{Deletion, Notice};
use crate::paimon::options::Options;
use crate::paimon::snapshot::Snapshot;
use crate::paimon::table::{EARLIEST_HINT, Table};
use crate::publish::catch_up;
use crate::storage::if_found;
use crate::tasks::concurrently;
use crate::write::WriteContext;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Retention {
    pub at_least: usize,
    pub at_most: usize,
    /// A snapshot that was superseded before this instant may go. In milliseconds since 1970.
    pub older_than: i64,
    /// How many snapshots one run drops at most.
    pub limit: usize,
}

impl Retention {
    pub(crate) fn of_table(options: &Options) -> Result<Self> {
        let kept_for = options.duration("snapshot.time-retained")?.unwrap_or(Duration::from_secs(3600));
        Ok(Self {
            at_least: options.number("snapshot.num-retained.min")?.unwrap_or(10),
            at_most: options.number("snapshot.num-retained.max")?.unwrap_or(usize::MAX),
            older_than: chrono::Utc::now()
                .timestamp_millis()
                .saturating_sub(kept_for.as_millis().try_into().unwrap_or(i64::MAX)),
            limit: options.number("snapshot.expire.limit")?.unwrap_or(50),
        })
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.at_least < 1 || self.at_most < self.at_least {
            let (least, most) = (self.at_least, self.at_most);
            bail!(
                Invalid,
                "the fewest snapshots to retain ({least}) must be at least 1 and not above the most ({most}); set 'snapshot.num-retained.min' or retain_min"
            );
        }
        Ok(())
    }
}

/// Returns how many snapshots were dropped.
pub(crate) async fn expire_snapshots(table: &Table, retention: Retention, context: &WriteContext) -> Result<usize> {
    retention.check()?;
    let listed = table.snapshots().await?;
    let ids: Vec<_> = listed.ids().collect();
    let mut doomed = Vec::new();
    for (index, id) in ids.iter().enumerate().take(ids.len().saturating_sub(retention.at_least).min(retention.limit)) {
        // Nothing is skipped: commits rely on snapshots going strictly from the oldest on.
        if ids.len() - index <= retention.at_most
            && if_found(listed.get(ids[index + 1]).await)?.is_some_and(|next| next.time_millis >= retention.older_than)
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
    catch_up(table, context.pool()).await.map_err(|error| {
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
