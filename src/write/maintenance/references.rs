//! Tags, branches and rollback.

use std::time::Duration;

use chrono::{Datelike, Timelike, Utc};
use serde_json::json;

use super::reach::{Keepers, Reach};
use crate::error::{ErrorKind, Result, bail, error};
use crate::paimon::snapshot::Snapshot;
use crate::paimon::table::{EARLIEST_HINT, LATEST_HINT, MAIN_BRANCH, Table};
use crate::publish::catch_up;
use crate::view::{TableState, Version};
use crate::write::{WriteContext, upkeep};

fn check_name(what: &str, name: &str) -> Result<()> {
    if name.trim().is_empty() || name.contains(['/', '\\']) || name.contains(char::is_control) || name == MAIN_BRANCH {
        bail!(
            Invalid,
            "'{name}' cannot name a {what}: a name is not blank or '{MAIN_BRANCH}', and has no slash or control character"
        );
    }
    Ok(())
}

/// The snapshot that a tag holds, without the tag's own keys.
fn untagged(tag: &Snapshot) -> Snapshot {
    let mut snapshot = tag.clone();
    snapshot.other.retain(|key, _| !key.starts_with("tag"));
    snapshot
}

/// Tags the given snapshot, or else the newest. Returns its id.
pub(crate) async fn create_tag(
    table: &Table,
    name: &str,
    snapshot_id: Option<i64>,
    retained_for: Option<Duration>,
    context: &WriteContext,
) -> Result<i64> {
    check_name("tag", name)?;
    let listed = table.snapshots().await?;
    let id = snapshot_id
        .or(listed.ids().next_back())
        .ok_or_else(|| error!(Invalid, "it has no snapshot to tag; write to it first"))?;
    let mut tag = (*listed.get(id).await?).clone();
    if let Some(duration) = retained_for {
        let now = Utc::now();
        let created =
            json!([now.year(), now.month(), now.day(), now.hour(), now.minute(), now.second(), now.nanosecond()]);
        tag.other.extend([
            ("tagCreateTime".to_owned(), created),
            ("tagTimeRetained".to_owned(), json!(duration.as_secs_f64())),
        ]);
    }
    let file = table.tag_file(name)?;
    if file.head().await?.is_some() || !file.create(tag.to_json()?).await? {
        bail!(AlreadyExists, "tag '{name}' exists already; delete it first with CALL sys.delete_tag");
    }
    // An expiry looks for tags after it has removed the snapshot's file. If the file is still there, it will see this one.
    if table.snapshot_file(id)?.head().await?.is_none() {
        file.delete().await?;
        bail!(Conflict, "snapshot {id} expired while it was being tagged; tag a newer one");
    }
    upkeep::publish(table, context).await.map(|()| id)
}

pub(crate) async fn delete_tag(table: &Table, name: &str, context: &WriteContext) -> Result<()> {
    let files = Reach::of(table, &[table.tag(name).await?]).await?;
    table.tag_file(name)?.delete().await?;
    files.delete_unused(Keepers::All, context).await
}

/// Without a tag, the branch starts empty.
pub(crate) async fn create_branch(table: &Table, name: &str, tag_name: Option<&str>) -> Result<()> {
    check_name("branch", name)?;
    if name.contains('$') || name.chars().all(|c| c.is_ascii_digit()) {
        bail!(Invalid, "'{name}' cannot name a branch: a name has no $ and is not a number");
    }
    let (branch, schemas) = (table.on_branch(name)?, table.schemas().await?);
    if branch.exists().await? || branch.snapshots().await?.ids().len() > 0 {
        bail!(AlreadyExists, "branch '{name}' exists already; delete it first with CALL sys.delete_branch");
    }
    let mut last_schema = schemas.latest.id;
    if let Some(tag_name) = tag_name {
        let tag = table.tag(tag_name).await?;
        last_schema = tag.schema_id;
        branch.tag_file(tag_name)?.write(tag.to_json()?).await?;
        branch.snapshot_file(tag.id)?.write(untagged(&tag).to_json()?).await?;
    }
    // A branch exists once it has a schema, so those come last, the newest first.
    for schema in schemas.all().await?.iter().rev().filter(|schema| schema.id <= last_schema) {
        branch.schema_file(schema.id)?.write(table.schema_file(schema.id)?.read().await?).await?;
    }
    Ok(())
}

pub(crate) async fn delete_branch(table: &Table, name: &str, context: &WriteContext) -> Result<()> {
    check_name("branch to delete", name)?;
    let (main, branch) = (table.on_branch(MAIN_BRANCH)?, table.on_branch(name)?);
    if !main.branches().await?.iter().any(|known| known == name) {
        bail!(NotFound, "it has no branch '{name}'; its $branches table lists them");
    }
    let mut files = Reach::of(&main, &[]).await?;
    files.add_branch(&branch, Keepers::All).await?;
    branch.branch_root.child("schema")?.delete_folder().await?;
    branch.branch_root.delete_folder().await?;
    files.delete_unused(Keepers::All, context).await
}

/// Drops every snapshot and tag after the version. Returns the newest snapshot's id before and after.
pub(crate) async fn rollback_to(table: &Table, version: &Version, context: &WriteContext) -> Result<(i64, i64)> {
    let target =
        TableState::at(table, version).await?.snapshot.ok_or_else(|| error!(NotFound, "it has no snapshot"))?;
    match catch_up(table, context.pool()).await {
        // A rollback is the way out of a damaged snapshot.
        Err(error) if !error.is_unreadable() => {
            return Err(error
                .context("nothing was rolled back, because the table's Iceberg metadata could not be updated first"));
        }
        _ => {}
    }
    let (listed, mut tags) = (table.snapshots().await?, table.tags().await?);
    let doomed: Vec<_> = listed.ids().filter(|id| *id > target.id).collect();
    let newest = doomed.last().copied().unwrap_or(target.id);
    tags.retain(|_, tag| tag.id > target.id);
    let files = Reach::of_doomed(table, &listed, &doomed, tags.values().cloned().collect()).await?;

    // Only a tag may still hold the target.
    let file = table.snapshot_file(target.id)?;
    if file.head().await?.is_none() && file.create(untagged(&target).to_json()?).await? {
        table.write_hint(EARLIEST_HINT, target.id).await?;
    }
    for name in tags.keys() {
        table.tag_file(name)?.delete().await?;
    }
    // The newest snapshot goes last, so readers see no version in between. Java lists where it has no hint.
    let roll_back = async {
        table.hint_file(LATEST_HINT)?.delete().await?;
        for id in &doomed {
            table.snapshot_file(*id)?.delete().await?;
        }
        table.write_hint(LATEST_HINT, target.id).await?;
        files.delete_unused(Keepers::All, context).await
    };
    roll_back.await.map(|()| (newest, target.id)).map_err(|cause| match cause.kind() {
        ErrorKind::Committed => cause,
        _ => error!(InDoubt, "{cause}; the rollback may not be complete: run it again before any write"),
    })
}
