//! Takes a branch back to one of its snapshots or tags, for `sys.rollback_to`. A deletion marker announces the rollback
//! to other processes, and `liveness` decides which files can be deleted afterwards.

use std::sync::Arc;

use super::changelogs::delete_changelogs_after;
use super::drop_checks::wait_for_deletions;
use super::file_set::FileSet;
use super::liveness::Purpose;
use crate::error::{Result, bail, error};
use crate::paimon::catalog::{RollbackTarget, VersionManagement};
use crate::paimon::deletion_marker::{Deletion, DeletionMarker};
use crate::paimon::snapshot::Snapshot;
use crate::paimon::table::{EARLIEST_HINT, LATEST_HINT, Table};
use crate::view::{TableState, Version};
use crate::write::WriteContext;
use crate::write::stored_rows::check_values_fit;

pub(crate) struct RolledBack {
    pub previous_snapshot_id: i64,
    pub current_snapshot_id: i64,
    pub deleted_tags: Vec<String>,
}

/// Drops every snapshot, changelog and tag after the version.
pub(crate) async fn rollback_to(table: &Table, version: &Version, context: &WriteContext) -> Result<RolledBack> {
    let past = TableState::at(table, version).await?;
    let target = past.snapshot.clone().ok_or_else(|| error!(NotFound, "it has no snapshot"))?;
    // The columns stay as they are now.
    let state = TableState { schema: Arc::clone(&past.schemas.latest), ..past.clone() };
    if state.schema.replaces(&past.schema) {
        bail!(
            Invalid,
            "snapshot {0} is from before CREATE OR REPLACE TABLE, and a rollback cannot bring its definition back; replace the table again, AS SELECT * FROM it VERSION AS OF {0}",
            target.id
        );
    }
    check_values_fit(&state, &past.schema, context).await.map_err(|error| error.context("nothing was rolled back"))?;
    match context.callback.before_deleting_files(table).await {
        // A rollback is the way out of a damaged snapshot.
        Err(error) if !error.is_unreadable() => {
            return Err(error
                .context("nothing was rolled back, because the table's Iceberg metadata could not be updated first"));
        }
        _ => {}
    }
    if let Some(versions) = table.catalog.version_management() {
        return ask_server(versions, table, version, &target).await;
    }
    let marker = DeletionMarker::create(&table.branch_root, Deletion::RollbackTo(target.id)).await?;
    let outcome = delete_after_target(table, version, &target, &marker).await;
    marker.remove().await;
    let (rolled_back, files) = outcome?;
    files.delete_unused(Purpose::Delete, context).await?;
    Ok(rolled_back)
}

/// The files that only the dropped snapshots used stay for `sys.remove_orphan_files`.
async fn ask_server(
    versions: &dyn VersionManagement,
    table: &Table,
    version: &Version,
    target: &Snapshot,
) -> Result<RolledBack> {
    let previous_snapshot_id = table.latest_snapshot().await?.map_or(target.id, |latest| latest.id);
    let deleted_tags =
        table.tags().await?.into_iter().filter(|(_, tag)| tag.id > target.id).map(|(name, _)| name).collect();
    let instant = match version {
        Version::Tag(tag) => RollbackTarget::Tag(tag),
        _ => RollbackTarget::Snapshot(target.id),
    };
    versions.rollback(table, instant, previous_snapshot_id).await?;
    Ok(RolledBack { previous_snapshot_id, current_snapshot_id: target.id, deleted_tags })
}

/// Deletes the snapshots and tags after the target. Returns the outcome, and the files that those referred to.
async fn delete_after_target(
    table: &Table,
    version: &Version,
    target: &Snapshot,
    marker: &DeletionMarker,
) -> Result<(RolledBack, FileSet)> {
    let conflicts = |deletion| match deletion {
        Deletion::ExpiryThrough(last) => last >= target.id,
        // The same rollback may have been interrupted.
        Deletion::RollbackTo(other) => other != target.id,
        Deletion::Postponed => true,
    };
    wait_for_deletions(table, conflicts).await?;
    let check_target_unchanged = async || {
        let found = TableState::at(table, version).await?.snapshot;
        if found.is_none_or(|found| found.identity() != target.identity()) {
            bail!(Conflict, "snapshot {} was replaced while this statement ran; nothing was rolled back", target.id);
        }
        Result::<_>::Ok(())
    };
    check_target_unchanged().await?;
    let listed = Arc::new(table.snapshots().await?);
    let ids_to_delete: Vec<_> = listed.ids().filter(|id| *id > target.id).collect();
    let mut tags = table.tags().await?;
    tags.retain(|_, tag| tag.id > target.id);
    let mut files =
        FileSet::of_snapshots_to_delete(table, &listed, &ids_to_delete, tags.into_values().collect()).await?;

    // Only a tag may still hold the target. Whoever deletes that looks at the snapshots afterwards.
    let file = table.snapshot_file(target.id)?;
    let mut is_restored = false;
    if file.head().await?.is_none() {
        is_restored = file.create(target.untagged().to_json()?).await?;
        if let Err(error) = check_target_unchanged().await {
            file.delete().await?;
            return Err(error);
        }
    }
    let delete = async {
        // Java lists where it has no hint.
        table.hint_file(LATEST_HINT)?.delete().await?;
        if is_restored || listed.ids().next() == Some(target.id) {
            table.write_hint(EARLIEST_HINT, target.id).await?;
        }
        let mut deleted_tags = Vec::new();
        for (name, _) in table.tags().await?.into_iter().filter(|(_, tag)| tag.id > target.id) {
            table.tag_file(&name)?.delete().await?;
            deleted_tags.push(name);
        }
        delete_changelogs_after(table, target.id, &mut files).await?;
        delete_later_snapshots(table, target, marker).await?;
        // A tag that was made meanwhile goes with its snapshot.
        for (name, tag) in table.tags().await? {
            if tag.id > target.id && !table.has_snapshot(&tag).await? {
                table.tag_file(&name)?.delete().await?;
                deleted_tags.push(name);
            }
        }
        for earlier in listed.markers.iter().filter(|other| other.deletion == marker.deletion) {
            earlier.remove().await;
        }
        Result::<_>::Ok(deleted_tags)
    };
    let deleted_tags = delete
        .await
        .map_err(|cause| error!(InDoubt, source: cause, "{cause}; the rollback may not be complete: run it again before any write"))?;
    let previous_snapshot_id = ids_to_delete.last().copied().unwrap_or(target.id);
    Ok((RolledBack { previous_snapshot_id, current_snapshot_id: target.id, deleted_tags }, files))
}

/// Deletes the snapshots after the target, also those that writers add on top of them meanwhile, and writes the
/// `LATEST` hint.
async fn delete_later_snapshots(table: &Table, target: &Snapshot, marker: &DeletionMarker) -> Result<()> {
    let mut ids_to_delete: Vec<_> = table.snapshots().await?.ids().filter(|id| *id > target.id).collect();
    loop {
        // The newest snapshot goes last, so readers see no version in between.
        for id in &ids_to_delete {
            if !marker.allows_another_request() {
                bail!(Storage, "deleting the snapshots takes too long");
            }
            table.snapshot_file(*id)?.delete().await?;
        }
        // A writer may have built on a snapshot before it went. One that builds on the target came after, and stays.
        let listed = table.snapshots().await?;
        let mut newest = target.clone();
        while let Some(next) = table.find_snapshot(newest.id + 1).await?
            && next.parent_identity.as_ref().is_none_or(|parent| *parent == newest.identity())
        {
            newest = next;
        }
        ids_to_delete = listed.ids().filter(|id| *id > newest.id).collect();
        if ids_to_delete.is_empty() {
            return table.write_hint(LATEST_HINT, newest.id).await;
        }
    }
}
