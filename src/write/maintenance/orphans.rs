//! Finds and deletes files that no snapshot, tag or branch refers to, such as a killed writer leaves.
//! `sys.remove_orphan_files` calls it, and `liveness` tells it which files are in use.

use super::file_set::FileSet;
use super::liveness::{Purpose, is_in_a_data_folder};
use crate::error::{Result, bail};
use crate::paimon::deletion_marker::DeletionMarker;
use crate::paimon::table::Table;
use crate::storage::{Location, delete_all};
use crate::write::WriteContext;

/// What to do with the orphan files that are found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum OrphanAction {
    Delete,
    DryRun,
}

/// Returns the orphan files from before `older_than` (milliseconds since 1970) with their sizes, and deletes them
/// unless this is a dry run. Younger files may belong to a write in progress.
pub(crate) async fn remove_orphan_files(
    table: &Table,
    older_than: i64,
    action: OrphanAction,
    context: &WriteContext,
) -> Result<Vec<(Location, u64)>> {
    if older_than > chrono::Utc::now().timestamp_millis() {
        bail!(
            Invalid,
            "older_than lies in the future, so files of a write in progress would be deleted; times are in UTC"
        );
    }
    let root = &table.root;
    // The listing comes first, so that a file which is committed meanwhile counts as in use.
    let old =
        root.list_recursively().await?.into_iter().filter(|file| file.last_modified.timestamp_millis() < older_than);
    let old: Vec<_> = old.map(|file| (root.with_path(file.location), file.size)).collect();
    let purpose = match action {
        OrphanAction::Delete => Purpose::Delete,
        OrphanAction::DryRun => Purpose::DryRun,
    };
    let in_use = FileSet::live(table, purpose, context).await?;
    let void = table.snapshots().await?.void;
    let is_orphan = |file: &Location| {
        let is_abandoned = (file.name().starts_with('.') && file.name().ends_with(".tmp"))
            || DeletionMarker::parse(file).is_some_and(|marker| !marker.is_active())
            || void.iter().any(|snapshot| snapshot.file == *file);
        // Hadoop keeps a checksum file beside each local file.
        let name = file.name().strip_prefix('.').and_then(|name| name.strip_suffix(".crc")).unwrap_or(file.name());
        is_abandoned || (is_in_a_data_folder(root, file) && !in_use.contains(name))
    };
    let mut orphans: Vec<_> = old.into_iter().filter(|(file, _)| is_orphan(file)).collect();
    orphans.sort_by(|(left, _), (right, _)| left.path().cmp(right.path()));
    if action == OrphanAction::Delete {
        delete_all(&orphans.iter().map(|(file, _)| file.clone()).collect::<Vec<_>>()).await?;
    }
    Ok(orphans)
}
