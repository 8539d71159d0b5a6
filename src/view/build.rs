//! Builds the view of a Paimon snapshot from its manifests and its index, for all partitions or only some.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use super::model::{Bucket, Origin, Overlap, View, ViewFile};
use super::needs_merge::needs_no_merge;
use super::state::TableState;
use super::vectors::Vectors;
use crate::cache::Fingerprint;
use crate::error::{Result, bail, error};
use crate::files::{Columns, DataFile, Naming};
use crate::merge::{MergeRules, Section, SortedFile};
use crate::paimon::binary_row;
use crate::paimon::bucket::{BucketHasher, POSTPONED_BUCKET};
use crate::paimon::config::MergeConfig;
use crate::paimon::data_format::DataFormat;
use crate::paimon::datum::Datum;
use crate::paimon::deletion_vector::StoredVector;
use crate::paimon::index_manifest::{IndexEntry, VectorRange};
use crate::paimon::manifest::ManifestEntry;
use crate::paimon::manifest_file::ManifestFile;
use crate::paimon::manifest_io::Entries;
use crate::paimon::manifest_list::ManifestMeta;
use crate::paimon::paths::Paths;
use crate::paimon::schema::TableSchema;
use crate::paimon::support::check_readable;
use crate::paimon::types::Field;
use crate::storage::Location;
use crate::tasks::concurrently;

/// Which levels of a keyed table a view has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Levels {
    /// What Paimon's readers see.
    Readable,
    /// The highest level alone, as in `$ro`.
    Top,
    /// Those above level 0, which the changelog of the `lookup` producer describes.
    Compacted,
    /// Also the files that wait for a compaction in level 0.
    All,
    /// Also those that wait for a bucket. They are not sorted, so such a view cannot be scanned or merged.
    Stored,
}

impl Levels {
    pub(crate) fn test(
        self,
        schema: &Arc<TableSchema>,
    ) -> Result<impl Fn(&ManifestEntry) -> bool + Send + Sync + use<>> {
        let lowest = match self {
            _ if !schema.is_keyed() => 0,
            Self::Readable => schema.config().merge()?.hides_level_zero().into(),
            Self::Top => schema.config().levels()?.top_level,
            Self::Compacted => 1,
            Self::All | Self::Stored => 0,
        };
        Ok(move |entry: &ManifestEntry| {
            entry.level >= lowest && (self == Self::Stored || entry.bucket != POSTPONED_BUCKET)
        })
    }
}

/// Chooses partitions.
pub(crate) trait PartitionFilter: Sync {
    /// Returns which manifests may hold a chosen one.
    fn manifests(&self, manifests: &[ManifestMeta], fields: &[Field]) -> Vec<bool>;

    fn partitions(&self, partitions: &[&Vec<Datum>], fields: &[Field]) -> Result<Vec<bool>>;
}

/// Some partitions, and the manifests that were read for them.
struct PartitionSubset {
    partitions: BTreeSet<Bytes>,
    manifests: Vec<Arc<ManifestFile>>,
}

impl TableState {
    pub(crate) async fn manifests(&self) -> Result<Vec<ManifestMeta>> {
        match &self.snapshot {
            Some(snapshot) => self.table.manifests(snapshot).await,
            None => Ok(Vec::new()),
        }
    }

    pub(crate) async fn view(&self, levels: Levels) -> Result<Arc<View>> {
        self.view_where(levels, None).await
    }

    /// A view that has at least the partitions that the filter accepts. The caller must ignore the others.
    pub(crate) async fn view_where(&self, levels: Levels, filter: Option<&dyn PartitionFilter>) -> Result<Arc<View>> {
        let lists = self.snapshot.as_ref().map(|snapshot| {
            (snapshot.id, &snapshot.base_manifest_list, &snapshot.delta_manifest_list, &snapshot.index_manifest)
        });
        let whole = Fingerprint::of((&self.table.name, &self.table.root, lists, &self.schema, levels));
        if let Some(view) = self.table.cache.get(whole) {
            return Ok(view);
        }
        let manifests = self.manifests().await?;
        let subset = match filter {
            Some(filter) => self.subset(&manifests, filter).await?,
            None => None,
        };
        let key = subset.as_ref().map_or(whole, |subset| {
            Fingerprint::of((
                whole,
                &subset.partitions,
                subset.manifests.iter().map(|manifest| &manifest.file).collect::<Vec<_>>(),
            ))
        });
        let load = async {
            let total = manifests
                .iter()
                .fold(0_i64, |total, manifest| total.saturating_add(manifest.added_files - manifest.deleted_files));
            let mut entries = match &subset {
                Some(PartitionSubset { manifests, partitions }) => self
                    .table
                    .still_live(self.table.entries_in(manifests, |partition| partitions.contains(partition))?)?,
                None => self.table.live_entries(&manifests).await?,
            };
            let is_visible = levels.test(&self.schema)?;
            entries.retain(|entry| is_visible(entry));
            self.check_not_replaced(&entries).await?;
            Ok(View { total_files: total.max(0) as usize, ..self.view_of_entries(entries).await? })
        };
        self.table.cache.get_or_load(key, load).await
    }

    /// Refuses files of a definition that was replaced. Java can bring them in: by a job that outlives the replacement, or
    /// by a rollback.
    async fn check_not_replaced(&self, entries: &Entries) -> Result<()> {
        if self.schema.was_replaced()
            && let Some(oldest) = entries.iter().min_by_key(|entry| entry.schema_id)
            && self.schema.replaces(&*self.schemas.get(oldest.schema_id).await?)
        {
            bail!(
                Invalid,
                "file {} was written for the table as it was before CREATE OR REPLACE TABLE; stop the job that wrote it, and replace the table again",
                oldest.file_name
            );
        }
        Ok(())
    }

    /// Returns `None` for the whole table.
    async fn subset(&self, all: &[ManifestMeta], filter: &dyn PartitionFilter) -> Result<Option<PartitionSubset>> {
        let paths = self.paths()?;
        let chosen = all.iter().zip(filter.manifests(all, &paths.partition_fields)).filter(|(_, chosen)| *chosen);
        let chosen: Vec<_> = chosen.map(|(manifest, _)| manifest.clone()).collect();
        let manifests = self.table.manifest_files(&chosen).await?;
        let found: BTreeSet<_> =
            manifests.iter().flat_map(|manifest| &manifest.runs).map(|run| &run.partition).collect();
        let values = found.iter().map(|partition| paths.partition_values(partition)).collect::<Result<Vec<_>>>()?;
        // A partition that is long gone must not fail the query, so the caller's own test decides then.
        let accepted = filter.partitions(&values.iter().collect::<Vec<_>>(), &paths.partition_fields);
        let accepted = accepted.unwrap_or_else(|_| vec![true; found.len()]);
        if chosen.len() == all.len() && !accepted.contains(&false) {
            return Ok(None);
        }
        let partitions =
            found.into_iter().zip(accepted).filter(|(_, accepted)| *accepted).map(|(found, _)| found.clone());
        Ok(Some(PartitionSubset { partitions: partitions.collect(), manifests }))
    }

    async fn view_builder(&self, entries: &Entries) -> Result<ViewBuilder<'_>> {
        check_readable(&self.schema)?;
        let runs = entries.chunk_by(|left, right| left.schema_id == right.schema_id);
        let schema_ids: BTreeSet<_> = runs.map(|run| run[0].schema_id).collect();
        let schemas =
            concurrently(schema_ids.into_iter().map(|id| async move { Ok((id, self.schemas.get(id).await?)) })).await?;
        let paths = self.paths()?;
        Ok(ViewBuilder {
            schemas: schemas.into_iter().collect(),
            vectors: Vectors::of(self).await?,
            listed: paths.list_if_folder_names_vary().await?,
            paths,
            state: self,
        })
    }

    /// Returns these files in their order, with the snapshot's deletion vectors.
    pub(crate) async fn files_of_entries(&self, entries: &Entries) -> Result<Vec<ViewFile>> {
        let builder = self.view_builder(entries).await?;
        let mut files = Vec::with_capacity(entries.len());
        for run in entries.chunk_by(|left, right| left.bucket == right.bucket && left.partition == right.partition) {
            let partition = builder.paths.partition_values(&run[0].partition)?;
            files.extend(builder.files(&partition, run[0].bucket, run)?);
        }
        Ok(files)
    }

    /// A view of exactly these files, with the snapshot's deletion vectors.
    pub(crate) async fn view_of_entries(&self, entries: Entries) -> Result<View> {
        let builder = self.view_builder(&entries).await?;
        let mut view = View {
            name: Arc::clone(&self.table.name),
            snapshot_id: self.snapshot_id(),
            columns: Columns::of_table(&self.schema)?,
            partition_fields: self.schema.partition_fields(),
            files: Vec::with_capacity(entries.len()),
            buckets: Vec::new(),
            total_files: entries.len(),
            rules: self.schema.is_keyed().then(|| MergeRules::new(&self.schema)).transpose()?,
            hasher: builder.hasher()?,
            cache: Arc::downgrade(&self.table.cache),
            column_bounds: self.schema.fields.iter().map(|_| OnceLock::new()).collect(),
        };
        let mut buckets: BTreeMap<(&Bytes, i32), Vec<&Arc<ManifestEntry>>> = BTreeMap::new();
        for run in entries.chunk_by(|left, right| left.bucket == right.bucket && left.partition == right.partition) {
            buckets.entry((&run[0].partition, run[0].bucket)).or_default().extend(run);
        }
        buckets.values().try_for_each(|entries| builder.add_bucket(&mut view, entries))?;
        Ok(view)
    }
}

struct ViewBuilder<'a> {
    state: &'a TableState,
    paths: Paths,
    schemas: BTreeMap<i64, Arc<TableSchema>>,
    vectors: Arc<Vectors>,
    /// Files by name, where their folders cannot be computed.
    listed: HashMap<String, Location>,
}

impl ViewBuilder<'_> {
    fn hasher(&self) -> Result<Option<BucketHasher>> {
        let schema = &self.state.schema;
        let buckets = schema.config().buckets()?;
        if !buckets.mode.hashes_keys() {
            return Ok(None);
        }
        let fields = schema.bucket_fields()?;
        // Equal floats can differ in their bits, and a changed type changes the hash.
        let hashes_alike = |key: &Field| {
            !key.kind().is_float()
                && self
                    .schemas
                    .values()
                    .all(|written| written.fields.iter().any(|field| field.id == key.id && field.kind() == key.kind()))
        };

        Ok(fields.iter().all(hashes_alike).then(|| BucketHasher::new(buckets.function, fields)).flatten())
    }

    fn add_bucket(&self, view: &mut View, entries: &[&Arc<ManifestEntry>]) -> Result<()> {
        let Some(first) = entries.first() else { return Ok(()) };
        let partition = self.paths.partition_values(&first.partition)?;
        let files = self.files(&partition, first.bucket, entries.iter().copied())?;
        let start = view.files.len();
        let schema = &self.state.schema;
        let is_sorted = schema.is_keyed() && first.bucket != POSTPONED_BUCKET;
        let overlaps = if is_sorted && !needs_no_merge(entries.iter().map(|entry| &***entry), schema.config().merge()?)
        {
            add_sections(view, files, schema.config().merge()?)?
        } else {
            view.files.extend(files);
            Vec::new()
        };
        // No hash leads to a bucket past the count, where an earlier release could put keys that span partitions.
        let follows_from_keys = (0..first.total_buckets).contains(&first.bucket)
            && entries.iter().all(|entry| entry.total_buckets == first.total_buckets);
        let total_buckets = if follows_from_keys { first.total_buckets } else { 0 };
        view.buckets.push(Bucket {
            partition,
            number: first.bucket,
            total_buckets,
            files: start..view.files.len(),
            overlaps,
        });
        Ok(())
    }

    fn files<'e>(
        &self,
        partition: &[Datum],
        bucket: i32,
        entries: impl IntoIterator<Item = &'e Arc<ManifestEntry>>,
    ) -> Result<Vec<ViewFile>> {
        let folder = self.paths.bucket_folder(partition, bucket)?;
        let values = Arc::from(partition);
        entries.into_iter().map(|entry| self.file(&folder, &values, entry)).collect()
    }

    fn file(&self, folder: &Location, partition: &Arc<[Datum]>, entry: &Arc<ManifestEntry>) -> Result<ViewFile> {
        let format = DataFormat::of_file_name(&entry.file_name)?;
        let location = entry.location(folder, &self.listed)?;
        let rows = u32::try_from(entry.row_count)
            .map_err(|_| error!(Unsupported, "file {location} has more than the limit of 2^32 - 1 rows"))?;
        let vector = self.vectors.get(&entry.file_name).map(|(index, range)| self.vector(index, range)).transpose()?;
        let naming = Naming::Schema(Arc::clone(&self.schemas[&entry.schema_id]));
        let partition = Arc::clone(partition);
        Ok(ViewFile {
            data: Arc::new(DataFile {
                location,
                format,
                size: entry.file_size as u64,
                rows,
                naming,
                partition,
                vector,
            }),
            origin: Origin::Paimon(Arc::clone(entry)),
        })
    }

    fn vector(&self, index: &IndexEntry, range: &VectorRange) -> Result<StoredVector> {
        let file = self.listed.get(&index.file_name).cloned().map_or_else(|| self.paths.index_file(index), Ok)?;
        Ok(StoredVector::in_index(file, index, range))
    }
}

/// Adds a bucket's files to the view: first those that stand alone, then each overlapping group.
fn add_sections(view: &mut View, files: Vec<ViewFile>, config: &MergeConfig) -> Result<Vec<Overlap>> {
    let sorted = files.iter().map(|file| view.sorted(file)).collect::<Result<Vec<_>>>()?;
    let mut files: foldhash::HashMap<_, _> = files.into_iter().map(|file| (Arc::as_ptr(&file.data), file)).collect();
    let mut overlapping = Vec::new();
    for section in Section::split(sorted) {
        let files: Vec<_> = section.files.iter().filter_map(|file| files.remove(&Arc::as_ptr(&file.data))).collect();
        if needs_no_merge(files.iter().filter_map(|file| file.entry().map(Arc::as_ref)), config) {
            view.files.extend(files);
        } else {
            overlapping.push((section, files));
        }
    }
    let mut overlaps = Vec::new();
    for (section, files) in overlapping {
        let start = view.files.len();
        view.files.extend(files);
        overlaps.push(Overlap { section: Arc::new(section), files: start..view.files.len() });
    }
    Ok(overlaps)
}

impl View {
    /// The files of a keyed table's bucket, with their key ranges.
    pub(crate) fn sorted_files(&self, bucket: &Bucket) -> Result<Vec<Arc<SortedFile>>> {
        self.files[bucket.files.clone()].iter().map(|file| self.sorted(file)).collect()
    }

    /// A file of a keyed table, with its key range.
    pub(crate) fn sorted(&self, file: &ViewFile) -> Result<Arc<SortedFile>> {
        let (Origin::Paimon(entry), Naming::Schema(written), Some(rules)) =
            (&file.origin, &file.data.naming, &self.rules)
        else {
            bail!(Engine, "file {} is not sorted by a key", file.data.location);
        };
        let stored_key = if written.id == rules.schema.id { &rules.key } else { &written.key_fields() };
        let key = |row: &Bytes| -> Result<Vec<Datum>> {
            let values = binary_row::decode(row, stored_key).filter(|values| values.len() == rules.key.len());
            let values = values.ok_or_else(|| {
                error!(
                    Damaged,
                    advice: "read an earlier snapshot", "the manifest entry of {} has no valid key range", file.data.location
                )
            })?;
            Ok(values
                .into_iter()
                .zip(stored_key.iter().zip(&rules.key))
                .map(|(value, (from, to))| value.widen(from.kind(), to.kind()))
                .collect())
        };
        Ok(Arc::new(SortedFile {
            data: Arc::clone(&file.data),
            min_key: key(&entry.min_key)?,
            max_key: key(&entry.max_key)?,
            has_retractions: entry.has_retractions(),
            level: entry.level,
        }))
    }
}
