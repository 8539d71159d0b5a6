//! Merges manifests so that a snapshot has few of them. `commit` calls it for each new base manifest list.

use crate::error::Result;
use crate::paimon::manifest_io::{MAX_ENTRIES, ManifestWriter};
use crate::paimon::manifest_list::ManifestMeta;
use crate::view::TableState;

/// Merges the newest small manifests once there are many, and all of them once removals make up
/// much of them. Only a run at the end is merged, because a removal must stay after its addition.
pub(super) async fn merge_manifests(
    state: &TableState,
    mut manifests: Vec<ManifestMeta>,
    writer: &mut ManifestWriter,
) -> Result<Vec<ManifestMeta>> {
    let min_count = writer.config.merge_min_count;
    let is_small = |manifest: &&ManifestMeta| {
        let entries = manifest.added_files.saturating_add(manifest.deleted_files);
        (manifest.file_size as usize) < writer.config.target_size && (entries as usize) < MAX_ENTRIES / 2
    };
    let small = manifests.iter().rev().take_while(is_small).count();

    let total = |count: fn(&ManifestMeta) -> i64| manifests.iter().map(count).fold(0, i64::saturating_add);
    let is_mostly_stale = total(|manifest| manifest.deleted_files) > total(|manifest| manifest.added_files) / 4;
    if (if is_mostly_stale { manifests.len() } else { small }) < min_count {
        return Ok(manifests);
    }
    let merged = manifests.split_off(if is_mostly_stale { 0 } else { manifests.len() - small });
    let entries = state.table.net_changes(state.table.entries(&merged).await?)?;
    manifests.extend(writer.write_entries(&entries).await?);
    Ok(manifests)
}
