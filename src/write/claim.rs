//! Creating a snapshot's file, if it is absent, is the commit.

use std::collections::HashSet;

use crate::error::{Error, ErrorKind, Result, error};
use crate::paimon::snapshot::Snapshot;
use crate::paimon::table::{EARLIEST_HINT, LATEST_HINT, Table};
use crate::storage::if_found;

const ATTEMPTS: usize = 3;

/// Whether the snapshot now follows `previous` in the table. Only after [`ErrorKind::InDoubt`] is that unknown.
pub(super) async fn claim(table: &Table, snapshot: &Snapshot, previous: Option<&Snapshot>) -> Result<bool> {
    let in_doubt = |cause: Error| {
        let user = &snapshot.commit_user;
        error!(
            InDoubt,
            "{cause}; the commit may or may not have happened: look for user {user} in the table's $snapshots before repeating it"
        )
    };
    let file = table.snapshot_file(snapshot.id)?;
    match file.create(snapshot.to_json()?).await {
        Ok(true) => {}
        Err(error) if error.kind() == ErrorKind::InDoubt => return Err(in_doubt(error)),
        other => return other,
    }
    let mut is_ours = is_in_the_chain(table, snapshot, previous).await;
    for _ in 1..ATTEMPTS {
        if is_ours.is_err() {
            is_ours = is_in_the_chain(table, snapshot, previous).await;
        }
    }
    if !is_ours.map_err(in_doubt)? {
        return file.delete().await.map(|()| false).map_err(in_doubt);
    }
    for hint in [LATEST_HINT].into_iter().chain((snapshot.id == 1).then_some(EARLIEST_HINT)) {
        if let Err(error) = table.write_hint(hint, snapshot.id).await {
            log::warn!("the {hint} hint is stale, which readers tolerate: {error}");
        }
    }
    Ok(true)
}

/// A writer that stalled can create a snapshot whose id was used and has expired since. Expiry goes
/// from the oldest on, so then its predecessor is gone, and the snapshots after it do not build on it.
async fn is_in_the_chain(table: &Table, snapshot: &Snapshot, previous: Option<&Snapshot>) -> Result<bool> {
    if let Some(previous) = previous
        && table.find_snapshot(previous.id).await?.is_some_and(|found| found == *previous)
    {
        return Ok(true);
    }
    let (listed, _) = table.current_snapshots().await?;
    let Some(next) = listed.ids().find(|id| *id > snapshot.id) else { return Ok(true) };
    if next > snapshot.id + 1 && table.find_snapshot(snapshot.id).await?.is_some_and(|found| found == *snapshot) {
        return Ok(false);
    }
    let compare = async {
        let next = listed.get(snapshot.id + 1).await?;
        let inherited = table.manifest_list(&next.base_manifest_list, next.base_manifest_list_size).await?;
        let manifests = table.manifests(snapshot).await?;
        let (theirs, ours) = (table.live_entries(&inherited).await?, table.live_entries(&manifests).await?);
        let theirs: HashSet<_> = theirs.iter().map(|entry| entry.identity()).collect();
        if theirs != ours.iter().map(|entry| entry.identity()).collect() {
            return Ok(Some(false));
        }
        // A commit of deletion vectors alone leaves the files as they were.
        let is_told_by_files = !table.delta_manifests(snapshot).await?.is_empty();
        Ok((is_told_by_files || next.index_manifest == snapshot.index_manifest).then_some(true))
    };
    if_found(compare.await)?.flatten().ok_or_else(|| {
        error!(
            InDoubt,
            "the snapshots around {} expired while it was being committed; retain more of them", snapshot.id
        )
    })
}
