//! Reading and writing the files of a table's `manifest` folder.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;

use super::index_manifest::IndexEntry;
use super::manifest::{Bounds, ManifestEntry, Stats};
use super::manifest_list::ManifestMeta;
use super::paths::Paths;
use super::schema::TableSchema;
use super::snapshot::Snapshot;
use super::table::Table;
use crate::avro::{Codec, Container, ContainerWriter, Decoded, Value};
use crate::cache::{Fingerprint, Weigh};
use crate::error::{Result, bail};
use crate::storage::Location;
use crate::tasks::{REQUESTS_IN_FLIGHT, in_parallel};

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

    /// The manifests of the snapshot's own commit.
    pub(crate) async fn delta_manifests(&self, snapshot: &Snapshot) -> Result<Arc<Vec<ManifestMeta>>> {
        self.manifest_list(&snapshot.delta_manifest_list, snapshot.delta_manifest_list_size).await
    }

    /// All manifests of the snapshot, oldest first.
    pub(crate) async fn manifests(&self, snapshot: &Snapshot) -> Result<Vec<ManifestMeta>> {
        let base = self.manifest_list(&snapshot.base_manifest_list, snapshot.base_manifest_list_size);
        let (base, delta) = futures::try_join!(base, self.delta_manifests(snapshot))?;
        // Older writers record no sizes, so a list that is cut off after its header shows only in the row counts.
        let (total, added) = (snapshot.total_record_count.unwrap_or_default(), snapshot.delta_record_count);
        let lists = [
            (
                &snapshot.base_manifest_list,
                snapshot.base_manifest_list_size,
                base.is_empty() && added.is_some_and(|added| added != total),
            ),
            (
                &snapshot.delta_manifest_list,
                snapshot.delta_manifest_list_size,
                delta.is_empty() && added.is_some_and(|added| added != 0),
            ),
        ];
        if let Some((name, ..)) = lists.into_iter().find(|(_, size, lacks_rows)| size.is_none() && *lacks_rows) {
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

    /// The additions and removals in these manifests, in order.
    pub(crate) async fn entries(&self, manifests: &[ManifestMeta]) -> Result<Entries> {
        let reads = manifests.iter().cloned().map(|meta| {
            let table = self.clone();
            async move {
                let entries = table
                    .read_avro(&meta.file_name, Some(meta.file_size), |value| {
                        ManifestEntry::decode(value).map(Arc::new)
                    })
                    .await?;
                if meta.added_files.checked_add(meta.deleted_files) != Some(entries.len() as i64) {
                    return Err(table
                        .manifest_file(&meta.file_name)?
                        .damaged("it does not hold as many entries as its manifest list says"));
                }
                Ok(entries)
            }
        });
        Ok(in_parallel(REQUESTS_IN_FLIGHT, reads).await?.iter().flat_map(|entries| entries.iter().cloned()).collect())
    }

    /// The files that remain after all additions and removals in these manifests, oldest first.
    pub(crate) async fn live_entries(&self, manifests: &[ManifestMeta]) -> Result<Entries> {
        let mut entries = self.net_changes(&self.entries(manifests).await?)?;
        entries.retain(|entry| entry.is_add);
        Ok(entries)
    }

    /// Drops each addition together with the removal that follows it.
    pub(crate) fn net_changes(&self, entries: &[Arc<ManifestEntry>]) -> Result<Entries> {
        let mut added = HashMap::with_capacity(entries.len());
        let mut kept = vec![true; entries.len()];
        for (index, entry) in entries.iter().enumerate() {
            if !entry.is_add {
                if let Some(addition) = added.remove(&entry.identity()) {
                    (kept[addition], kept[index]) = (false, false);
                }
            } else if added.insert(entry.identity(), index).is_some() {
                bail!(
                    Damaged,
                    "the manifests under {}/manifest add {} twice; read an earlier snapshot",
                    self.root,
                    entry.file_name
                );
            }
        }
        Ok(entries.iter().zip(kept).filter(|(_, kept)| *kept).map(|(entry, _)| Arc::clone(entry)).collect())
    }
}

/// Writes manifests under fresh names, and remembers them so that a failed commit can remove them.
pub(crate) struct ManifestWriter {
    table: Table,
    paths: Paths,
    schema_id: i64,
    codec: Codec,
    pub target_size: usize,
    pub written: Vec<Location>,
}

impl ManifestWriter {
    pub(crate) fn new(table: &Table, schema: &TableSchema) -> Result<Self> {
        let options = &schema.options;
        let codec = Codec::from_name(options.get("manifest.compression").unwrap_or("zstd"));
        Ok(Self {
            table: table.clone(),
            paths: Paths::new(&table.root, schema)?,
            schema_id: schema.id,
            codec: codec.ok_or_else(|| options.invalid("manifest.compression", "zstd, snappy, deflate or null"))?,
            target_size: options.bytes("manifest.target-file-size")?.unwrap_or(8 << 20),
            written: Vec::new(),
        })
    }

    async fn finish(&mut self, prefix: &str, container: ContainerWriter) -> Result<(String, i64)> {
        let (name, bytes) = (format!("{prefix}-{}-0", uuid::Uuid::new_v4()), container.finish()?);
        let (file, size) = (self.table.manifest_file(&name)?, bytes.len() as i64);
        self.written.push(file.clone());
        file.write(bytes).await?;
        Ok((name, size))
    }

    pub(crate) async fn write_entries(&mut self, mut entries: &[Arc<ManifestEntry>]) -> Result<Vec<ManifestMeta>> {
        let mut manifests = Vec::new();
        while !entries.is_empty() {
            let mut container = ContainerWriter::new(&ManifestEntry::schema(), self.codec, &[]);
            let mut count = 0;
            while let Some(entry) = entries.get(count).filter(|_| count == 0 || container.size() < self.target_size) {
                container.append(|out| entry.encode(out))?;
                count += 1;
            }
            let (file_name, file_size) = self.finish("manifest", container).await?;
            manifests.push(ManifestMeta { file_name, file_size, ..self.summarize(&entries[..count])? });
            entries = &entries[count..];
        }
        Ok(manifests)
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
        let (buckets, levels) = (entries.iter().map(|entry| entry.bucket), entries.iter().map(|entry| entry.level));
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
        let mut container = ContainerWriter::new(&ManifestMeta::schema(), self.codec, &[]);
        manifests.iter().try_for_each(|meta| container.append(|out| meta.encode(out)))?;
        self.finish("manifest-list", container).await
    }

    pub(crate) async fn write_index(&mut self, entries: &[IndexEntry]) -> Result<String> {
        let mut container = ContainerWriter::new(IndexEntry::SCHEMA, self.codec, &[]);
        entries.iter().try_for_each(|entry| container.append(|out| entry.encode(out)))?;
        Ok(self.finish("index-manifest", container).await?.0)
    }
}
