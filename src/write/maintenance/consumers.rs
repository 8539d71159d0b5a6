//! Reads and expires the files in which Java's streaming consumers record their progress. Expiry keeps what they have
//! yet to read.

use std::time::Duration;

use chrono::Utc;
use serde_json::Value as Json;

use crate::error::Result;
use crate::paimon::table::Table;
use crate::paimon::wall_clock::is_older_than;
use crate::storage::ListedFile;
use crate::tasks::concurrently;

async fn list_consumers(table: &Table) -> Result<Vec<ListedFile>> {
    let mut files = table.branch_root.child("consumer")?.list().await?.files;
    files.retain(|listed| listed.file.name().starts_with("consumer-"));
    Ok(files)
}

/// Returns the id of the oldest snapshot that a consumer has yet to read, or `i64::MAX` without consumers.
pub(super) async fn min_next_snapshot(table: &Table) -> Result<i64> {
    let next = list_consumers(table).await?.into_iter().map(|ListedFile { file, .. }| async move {
        let Some(bytes) = file.read_if_exists().await? else { return Ok(i64::MAX) };
        serde_json::from_slice::<Json>(&bytes)
            .ok()
            .and_then(|json| json["nextSnapshot"].as_i64())
            .ok_or_else(|| file.damaged("it has no nextSnapshot"))
    });
    Ok(concurrently(next).await?.into_iter().min().unwrap_or(i64::MAX))
}

/// Deletes the consumers that have recorded no progress for this long.
pub(in crate::write) async fn expire_consumers(table: &Table, lifetime: Duration) -> Result<()> {
    let now = Utc::now().naive_utc();
    for consumer in list_consumers(table).await? {
        if consumer.meta().await?.is_some_and(|meta| is_older_than(meta.last_modified.naive_utc(), lifetime, now)) {
            consumer.file.delete().await?;
        }
    }
    Ok(())
}
