//! Keeps a Hive metastore's partitions in step with a table that has `metastore.partitioned-table`, and tells a REST catalog
//! what a commit changes in each partition.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;

use crate::error::{Result, bail};
use crate::paimon::catalog::PartitionStatistics;
use crate::paimon::options::keys;
use crate::paimon::schema::TableSchema;
use crate::paimon::snapshot::CommitKind;
use crate::paimon::table::{MAIN_BRANCH, Table};
use crate::storage::Location;
use crate::view::TableState;

/// Refuses to write past the metastore that lists the table's partitions.
pub(crate) fn check_partitions_can_be_listed(table: &Table, schema: &TableSchema) -> Result<()> {
    if schema.lists_partitions_in_metastore()? && table.identifier().is_err() {
        bail!(
            Unsupported,
            "option '{}' = 'true' is not supported for writing in a plain folder, since Hive would miss new partitions; open its catalog with 'metastore' = 'hive'",
            keys::METASTORE_PARTITIONED_TABLE.key
        );
    }
    Ok(())
}

fn describe<'a>(
    state: &TableState,
    partitions: impl IntoIterator<Item = &'a Bytes>,
) -> Result<HashMap<Vec<String>, Location>> {
    let paths = state.paths()?;
    let describe = |partition| {
        let values = paths.partition_values(partition)?;
        Ok((paths.partition_texts(&values), paths.partition_folder(&paths.data_root, &values)?))
    };
    partitions.into_iter().collect::<HashSet<_>>().into_iter().map(describe).collect()
}

/// Follows the commits since `before`, which wrote to these partitions. Without them, all partitions are compared.
pub(super) async fn follow(before: &TableState, state: &TableState, written: Option<Vec<&Bytes>>) -> Result<()> {
    let table = &state.table;
    let Some(registry) = table.catalog.partition_registry() else { return Ok(()) };
    if !state.schema.lists_partitions_in_metastore()? {
        return Ok(());
    }
    // Only an overwrite empties a partition. A repeated commit wrote nothing, and may have been cut short before this.
    let mut written = written.filter(|written| !written.is_empty());
    for id in before.snapshot_id().unwrap_or_default() + 1..=state.snapshot_id().unwrap_or_default() {
        if table.find_snapshot(id).await?.is_none_or(|snapshot| snapshot.commit_kind == CommitKind::Overwrite) {
            written = None;
        }
    }
    match written {
        Some(written) => registry.add_partitions(table, &Vec::from_iter(describe(state, written)?)).await,
        None => sync_partitions(table).await,
    }
}

/// Makes the metastore list exactly the partitions that have files on some branch.
pub(crate) async fn sync_partitions(table: &Table) -> Result<()> {
    let Some(registry) = table.catalog.partition_registry() else { return Ok(()) };
    if !table.schemas().await?.latest.lists_partitions_in_metastore()? {
        return Ok(());
    }
    let mut listed: HashSet<_> = registry.list_partitions(table).await?.into_iter().collect();
    let mut live = live_partitions(table).await?;
    let emptied: Vec<_> = listed.extract_if(|partition| !live.contains_key(partition)).collect();
    if !emptied.is_empty() {
        registry.drop_partitions(table, &emptied).await?;
        // A writer may have filled one again, and found it listed.
        live = live_partitions(table).await?;
    }
    live.retain(|partition, _| !listed.contains(partition));
    registry.add_partitions(table, &Vec::from_iter(live)).await
}

async fn live_partitions(table: &Table) -> Result<HashMap<Vec<String>, Location>> {
    let mut live = HashMap::new();
    for branch in table.branches().await?.into_iter().chain([MAIN_BRANCH.to_owned()]) {
        let branch = table.on_branch(&branch)?;
        if branch.exists().await? {
            let state = TableState::latest(&branch).await?;
            let files = branch.live_entries(&state.manifests().await?).await?;
            live.extend(describe(&state, files.iter().map(|file| &file.partition))?);
        }
    }
    Ok(live)
}

/// Returns what the state's own snapshot adds to each partition, less what it removes.
pub(super) async fn partition_statistics(state: &TableState) -> Result<Vec<PartitionStatistics>> {
    let paths = state.paths()?;
    let (added, removed) = state.committed_changes().await?;
    let mut partitions: HashMap<&Bytes, PartitionStatistics> = HashMap::new();
    for (file, sign) in removed.iter().map(|file| (file, -1)).chain(added.iter().map(|file| (file, 1))) {
        let statistics = partitions.entry(&file.partition).or_default();
        statistics.record_count += sign * file.row_count;
        statistics.file_size_in_bytes += sign * file.file_size;
        statistics.file_count += sign;
        statistics.total_buckets = file.total_buckets;
    }
    let complete = |(partition, statistics): (&Bytes, PartitionStatistics)| {
        let values = paths.partition_texts(&paths.partition_values(partition)?);
        Ok(PartitionStatistics {
            spec: state.schema.partition_keys.iter().cloned().zip(values).collect(),
            last_file_creation_time: state.snapshot.as_ref().map_or(0, |snapshot| snapshot.time_millis),
            ..statistics
        })
    };
    partitions.into_iter().map(complete).collect()
}
