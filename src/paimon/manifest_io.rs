//! Reads and writes the files of a table's `manifest` folder. Views are built from what it reads, and commits use its
//! [`ManifestWriter`].

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;

use super::config::ManifestConfig;
use super::datum::compare_rows;
use super::index_manifest::IndexEntry;
use super::manifest::{Bounds, ManifestEntry, Stats};
use super::manifest_file::{Decoding, ManifestFile};
use super::manifest_list::ManifestMeta;
use super::paths::Paths;
use super::schema::TableSchema;
use super::snapshot::Snapshot;
use super::table::Table;
use crate::avro::{Container, ContainerWriter, Decoded, Value, write_container};
use crate::cache::{Fingerprint, Weigh};
use crate::error::{Result, bail};
use crate::storage::Location;
use crate::tasks::concurrently;

/// Work on one partition reads the manifests that may hold it, so they are kept short.
pub(crate) const MAX_ENTRIES: usize = 4096;

pub(crate) type Entries = Vec<Arc<ManifestEntry>>;

impl Table {
    pub(crate) fn manifest_file(&self, name: &str) -> Result<Location> {
        self.root.child("manifest")?.child(name)
    }

    async fn read_avro<T>(&self, name: &str, size: Option<i64>, decode: fn(Value) -> Decoded<T>) -> Result<Arc<Vec<T>>>
    where
        Vec<T>: Weigh,
    {
        let file = self.manifest_file(name)?;
        let load = async {
            Container::open(file.read_sized(size).await?)
                .and_then(|container| container.records(decode))
                .map_err(|cause| file.damaged(cause))
        };
        self.cache.get_or_load(Fingerprint::of(&file), load).await
    }

    pub(crate) async fn manifest_list(&self, name: &str, size: Option<i64>) -> Result<Arc<Vec<ManifestMeta>>> {
        self.read_avro(name, size, ManifestMeta::decode).await
    }

    /// Returns the manifests of the snapshot's own commit.
    pub(crate) async fn delta_manifests(&self, snapshot: &Snapshot) -> Result<Arc<Vec<ManifestMeta>>> {
        self.manifest_list(&snapshot.delta_manifest_list, snapshot.delta_manifest_list_size).await
    }

    /// Returns all manifests of the snapshot, oldest first.
    pub(crate) async fn manifests(&self, snapshot: &Snapshot) -> Result<Vec<ManifestMeta>> {
        let base = self.manifest_list(&snapshot.base_manifest_list, snapshot.base_manifest_list_size);
        let (base, delta) = futures::try_join!(base, self.delta_manifests(snapshot))?;
        // Older writers record no sizes, so a list that is cut off after its header shows only in the row counts.
        let total = snapshot.total_record_count.unwrap_or_default();
        let added = snapshot.delta_record_count;
        let base_lacks_rows = base.is_empty() && added.is_some_and(|added| added != total);
        let delta_lacks_rows = delta.is_empty() && added.is_some_and(|added| added != 0);
        let truncated_list = if snapshot.base_manifest_list_size.is_none() && base_lacks_rows {
            Some(&snapshot.base_manifest_list)
        } else if snapshot.delta_manifest_list_size.is_none() && delta_lacks_rows {
            Some(&snapshot.delta_manifest_list)
        } else {
            None
        };
        if let Some(name) = truncated_list {
            let file = self.manifest_file(name)?;
            self.cache.remove::<Vec<ManifestMeta>>(Fingerprint::of(&file));
            return Err(file.damaged("it lists no manifest, though its snapshot counts rows there"));
        }
        Ok([&base[..], &delta[..]].concat())
    }

    pub(crate) async fn index_entries(&self, snapshot: Option<&Snapshot>) -> Result<Arc<Vec<IndexEntry>>> {
        let Some(name) = snapshot.and_then(|snapshot| snapshot.index_manifest.as_ref()) else {
            return Ok(Arc::default());
        };
        self.read_avro(name, None, IndexEntry::decode).await
    }

    /// Reads manifests, and leaves each partition's entries to be decoded when they are first wanted.
    pub(crate) async fn manifest_files(&self, manifests: &[ManifestMeta]) -> Result<Vec<Arc<ManifestFile>>> {
        self.read_manifests(manifests, Decoding::Lazy).await
    }

    /// Reads manifests for a caller that is going to want all their entries.
    pub(crate) async fn decoded_manifest_files(&self, manifests: &[ManifestMeta]) -> Result<Vec<Arc<ManifestFile>>> {
        self.read_manifests(manifests, Decoding::Eager).await
    }

    async fn read_manifests(&self, manifests: &[ManifestMeta], decoding: Decoding) -> Result<Vec<Arc<ManifestFile>>> {
        let read = async |meta: &ManifestMeta| {
            let file = self.manifest_file(&meta.file_name)?;
            self.cache.get_or_load(Fingerprint::of(&file), ManifestFile::read(file.clone(), meta, decoding)).await
        };
        concurrently(manifests.iter().map(read)).await
    }

    /// Returns the additions and removals of the wanted partitions, in order.
    pub(crate) fn entries_in(
        &self,
        manifests: &[Arc<ManifestFile>],
        is_wanted: impl Fn(&Bytes) -> bool,
    ) -> Result<Entries> {
        let mut entries = Entries::new();
        for manifest in manifests {
            for run in manifest.runs.iter().filter(|run| is_wanted(&run.partition)) {
                entries.extend_from_slice(run.entries().map_err(|cause| {
                    // The file may be restored.
                    self.cache.remove::<ManifestFile>(Fingerprint::of(&manifest.file));
                    manifest.file.damaged(cause)
                })?);
            }
        }
        Ok(entries)
    }

    /// Returns the additions and removals in these manifests, in order.
    pub(crate) async fn entries(&self, manifests: &[ManifestMeta]) -> Result<Entries> {
        self.entries_in(&self.decoded_manifest_files(manifests).await?, |_| true)
    }

    /// Returns the files that remain after all additions and removals in these manifests, oldest first.
    pub(crate) async fn live_entries(&self, manifests: &[ManifestMeta]) -> Result<Entries> {
        self.still_live(self.entries(manifests).await?)
    }

    pub(crate) fn still_live(&self, entries: Entries) -> Result<Entries> {
        let mut entries = self.net_changes(entries)?;
        entries.retain(|entry| entry.is_add);
        Ok(entries)
    }

    /// Drops each addition together with the removal that follows it.
    pub(crate) fn net_changes(&self, entries: Entries) -> Result<Entries> {
        let mut added = foldhash::HashMap::with_capacity_and_hasher(entries.len(), Default::default());
        let mut kept = vec![true; entries.len()];
        for (index, entry) in entries.iter().enumerate() {
            if !entry.is_add {
                if let Some(addition) = added.remove(&entry.identity()) {
                    kept[addition] = false;
                    kept[index] = false;
                }
            } else if added.insert(entry.identity(), index).is_some() {
                bail!(
                    Damaged,
                    advice: "read an earlier snapshot", "the manifests under {}/manifest add {} twice",
                    self.root,
                    entry.file_name
                );
            }
        }
        drop(added);
        Ok(entries.into_iter().zip(kept).filter_map(|(entry, kept)| kept.then_some(entry)).collect())
    }
}

/// Writes manifests under fresh names, and remembers them so that a failed commit can remove them.
pub(crate) struct ManifestWriter {
    table: Table,
    paths: Paths,
    schema_id: i64,
    pub config: ManifestConfig,
    pub written: Vec<Location>,
}

impl ManifestWriter {
    pub(crate) fn new(table: &Table, schema: &Arc<TableSchema>) -> Result<Self> {
        Ok(Self {
            table: table.clone(),
            paths: Paths::new(&table.root, schema)?,
            schema_id: schema.id,
            config: *schema.config().manifests()?,
            written: Vec::new(),
        })
    }

    async fn finish(&mut self, prefix: &str, bytes: Vec<u8>) -> Result<(String, i64)> {
        let name = format!("{prefix}-{}-0", uuid::Uuid::new_v4());
        let file = self.table.manifest_file(&name)?;
        let size = bytes.len() as i64;
        self.written.push(file.clone());
        file.write(bytes).await?;
        Ok((name, size))
    }

    pub(crate) async fn write_entries(&mut self, entries: &[Arc<ManifestEntry>]) -> Result<Vec<ManifestMeta>> {
        let mut manifests = Vec::new();
        let sorted = self.sorted_by_partition(entries)?;
        let mut entries = &sorted[..];
        while !entries.is_empty() {
            // Equal parts, so that none is left small.
            let max_count = entries.len().div_ceil(entries.len().div_ceil(MAX_ENTRIES));
            let mut container = ContainerWriter::new(ManifestEntry::schema(), self.config.codec, &[])?;
            let mut count = 0;
            while let Some(entry) = entries.get(count)
                && (count == 0 || (count < max_count && container.size() < self.config.target_size))
            {
                container.append(&entry.to_record())?;
                count += 1;
            }
            let (file_name, file_size) = self.finish("manifest", container.finish()?).await?;
            manifests.push(ManifestMeta { file_name, file_size, ..self.summarize(&entries[..count])? });
            entries = &entries[count..];
        }
        Ok(manifests)
    }

    /// Within a partition the order stays, in which additions and removals cancel out.
    fn sorted_by_partition(&self, entries: &[Arc<ManifestEntry>]) -> Result<Entries> {
        let with_values =
            |entry: &Arc<ManifestEntry>| Ok((self.paths.partition_values(&entry.partition)?, Arc::clone(entry)));
        let mut entries = entries.iter().map(with_values).collect::<Result<Vec<_>>>()?;
        entries.sort_by(|(left, _), (right, _)| compare_rows(left, right));
        Ok(entries.into_iter().map(|(_, entry)| entry).collect())
    }

    fn summarize(&self, entries: &[Arc<ManifestEntry>]) -> Result<ManifestMeta> {
        let distinct: HashSet<&Bytes> = entries.iter().map(|entry| &entry.partition).collect();
        let partitions = distinct
            .into_iter()
            .map(|partition| Ok((partition, self.paths.partition_values(partition)?)))
            .collect::<Result<HashMap<_, _>>>()?;
        let fields = &self.paths.partition_fields;
        let bounds: Vec<_> = (0..fields.len())
            .map(|index| Bounds::of(entries.iter().map(|entry| &partitions[&entry.partition][index])))
            .collect();
        let added_files = entries.iter().filter(|entry| entry.is_add).count() as i64;
        let buckets = entries.iter().map(|entry| entry.bucket);
        let levels = entries.iter().map(|entry| entry.level);
        Ok(ManifestMeta {
            added_files,
            deleted_files: entries.len() as i64 - added_files,
            partition_stats: Stats::new(&bounds, fields),
            schema_id: entries.iter().map(|entry| entry.schema_id).max().unwrap_or(self.schema_id),
            min_bucket: buckets.clone().min(),
            max_bucket: buckets.max(),
            min_level: levels.clone().min(),
            max_level: levels.max(),
            ..ManifestMeta::default()
        })
    }

    /// Returns the list's name and size.
    pub(crate) async fn write_list(&mut self, manifests: &[ManifestMeta]) -> Result<(String, i64)> {
        let records = manifests.iter().map(ManifestMeta::to_record);
        let bytes = write_container(ManifestMeta::schema(), self.config.codec, &[], records)?;
        self.finish("manifest-list", bytes).await
    }

    pub(crate) async fn write_index(&mut self, entries: &[IndexEntry]) -> Result<String> {
        let records = entries.iter().map(IndexEntry::to_record).collect::<Result<Vec<_>>>()?;
        let bytes = write_container(IndexEntry::schema(), self.config.codec, &[], records)?;
        Ok(self.finish("index-manifest", bytes).await?.0)
    }
}
