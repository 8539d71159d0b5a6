//! Collects the files that snapshots, changelogs and tags refer to. `liveness` builds one such set of what is to go and
//! one of what stays.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::TryStreamExt;
use futures::stream::BoxStream;

use crate::error::Result;
use crate::paimon::changelogs::StreamSource;
use crate::paimon::manifest::ManifestEntry;
use crate::paimon::manifest_list::ManifestMeta;
use crate::paimon::paths::Paths;
use crate::paimon::snapshot::Snapshot;
use crate::paimon::table::Table;
use crate::storage::{Location, if_found};
use crate::tasks::read_many;

/// The `_FILE_SOURCE` of a file that a compaction wrote.
const COMPACTION_SOURCE: i32 = 1;

/// Files by name. Names hold a UUID, so they are unique within a table.
pub(super) struct FileSet {
    pub table: Table,
    pub paths: Paths,
    pub cleans_empty_folders: bool,
    pub metadata: HashMap<String, Location>,
    /// Data and changelog files, and their side files.
    pub data: HashMap<String, Arc<ManifestEntry>>,
    /// Manifests whose additions are all in `data`.
    read_manifests: HashSet<String>,
    /// The manifests of the changelog that was added last. The next one mostly builds on them.
    last_changelog_manifests: Option<Vec<String>>,
}

impl FileSet {
    /// Returns the files that these snapshots of one branch refer to.
    pub(super) async fn of(table: &Table, snapshots: &[Arc<Snapshot>]) -> Result<Self> {
        let schema = table.schemas().await?.latest;
        let mut files = Self {
            table: table.clone(),
            paths: Paths::new(&table.root, &schema)?,
            cleans_empty_folders: table.root.capabilities().real_folders
                && schema.config().expiry()?.cleans_empty_folders,
            metadata: HashMap::new(),
            data: HashMap::new(),
            read_manifests: HashSet::new(),
            last_changelog_manifests: None,
        };
        files.add(snapshots).await?;
        Ok(files)
    }

    /// Adds snapshots of one branch, in rising order.
    pub(super) async fn add(&mut self, snapshots: &[Arc<Snapshot>]) -> Result<()> {
        let table = self.table.clone();
        let mut previous: Option<Vec<ManifestMeta>> = None;
        let mut lists = read_lists(&table, snapshots);
        for snapshot in snapshots {
            let manifests = lists.try_next().await?.unwrap_or_default();
            let delta = table.delta_manifests(snapshot).await?;
            // Ids prove nothing here: a void snapshot's neighbour does not build on it.
            let base = manifests[..manifests.len().saturating_sub(delta.len())].iter();
            let builds_on = |previous: &Vec<ManifestMeta>| {
                previous.iter().map(|manifest| &manifest.file_name).eq(base.map(|manifest| &manifest.file_name))
            };
            if previous.as_ref().is_some_and(builds_on) {
                self.add_additions(&delta).await?;
                self.add_manifest_names(&delta)?;
            } else {
                for entry in table.live_entries(&manifests).await?.iter() {
                    self.add_entry(entry);
                }
                self.add_manifest_names(&manifests)?;
            }
            previous = Some(manifests);
            // A tag outlives its snapshot's changelog in Java, so that may be gone.
            self.add_changelog_files(snapshot).await?;
            let is_new_index = snapshot.index_manifest.as_ref().is_some_and(|name| !self.metadata.contains_key(name));
            for name in [&snapshot.base_manifest_list, &snapshot.delta_manifest_list]
                .into_iter()
                .chain(&snapshot.index_manifest)
            {
                self.metadata.insert(name.clone(), table.manifest_file(name)?);
            }
            let snapshot_with_new_index = if is_new_index { Some(&**snapshot) } else { None };
            for entry in table.index_entries(snapshot_with_new_index).await?.iter() {
                self.metadata.insert(entry.file_name.clone(), self.paths.index_file(entry)?);
            }
            if let Some(name) = &snapshot.statistics {
                self.metadata.insert(name.clone(), table.root.child("statistics")?.child(name)?);
            }
        }
        Ok(())
    }

    /// Adds what a stream reads of a snapshot that has expired. Returns whether all of its manifests are still there.
    pub(super) async fn add_changelog(&mut self, changelog: &Snapshot, source: StreamSource) -> Result<bool> {
        let has_changelog_files = self.add_changelog_files(changelog).await?;
        if source == StreamSource::ChangelogFiles {
            return Ok(has_changelog_files);
        }
        let table = self.table.clone();
        for name in [&changelog.base_manifest_list, &changelog.delta_manifest_list] {
            self.metadata.insert(name.clone(), table.manifest_file(name)?);
        }
        // As in Java, a written file stays until the changelog that removes it expires. No stream reads a compacted one.
        let Some(delta) = if_found(table.delta_manifests(changelog).await)? else { return Ok(false) };
        self.add_manifest_names(&delta)?;
        let Some(changes) = if_found(table.entries(&delta).await)? else { return Ok(false) };
        self.add_written_files(&changes);
        let Some(manifests) = if_found(table.manifests(changelog).await)? else { return Ok(false) };
        self.add_manifest_names(&manifests)?;
        let base = &manifests[..manifests.len().saturating_sub(delta.len())];
        let base_names: Vec<_> = base.iter().map(|manifest| manifest.file_name.clone()).collect();
        if self.last_changelog_manifests.as_ref() != Some(&base_names) {
            let Some(earlier) = if_found(table.live_entries(base).await)? else { return Ok(false) };
            self.add_written_files(&earlier);
        }
        self.last_changelog_manifests = Some(manifests.into_iter().map(|manifest| manifest.file_name).collect());
        Ok(has_changelog_files)
    }

    /// Adds the snapshot's changelog files and their manifests. Returns whether those manifests are still there.
    async fn add_changelog_files(&mut self, snapshot: &Snapshot) -> Result<bool> {
        let Some(list) = &snapshot.changelog_manifest_list else { return Ok(true) };
        self.metadata.insert(list.clone(), self.table.manifest_file(list)?);
        let read = self.table.manifest_list(list, snapshot.changelog_manifest_list_size).await;
        let Some(manifests) = if_found(read)? else { return Ok(false) };
        self.add_manifest_names(&manifests)?;
        Ok(if_found(self.add_additions(&manifests).await)?.is_some())
    }

    fn add_manifest_names(&mut self, manifests: &[ManifestMeta]) -> Result<()> {
        for manifest in manifests {
            for name in [&manifest.file_name].into_iter().chain(manifest.extra_files.iter().flatten()) {
                if !self.metadata.contains_key(name) {
                    self.metadata.insert(name.clone(), self.table.manifest_file(name)?);
                }
            }
        }
        Ok(())
    }

    fn add_written_files(&mut self, entries: &[Arc<ManifestEntry>]) {
        for entry in entries.iter().filter(|entry| entry.file_source != Some(COMPACTION_SOURCE)) {
            self.add_entry(entry);
        }
    }

    /// Adds the files that these manifests add, skipping manifests that were read before.
    async fn add_additions(&mut self, manifests: &[ManifestMeta]) -> Result<()> {
        let new: Vec<_> = manifests
            .iter()
            .filter(|manifest| self.read_manifests.insert(manifest.file_name.clone()))
            .cloned()
            .collect();
        let entries = self.table.entries(&new).await?;
        for entry in entries.iter().filter(|entry| entry.is_add) {
            self.add_entry(entry);
        }
        Ok(())
    }

    fn add_entry(&mut self, entry: &Arc<ManifestEntry>) {
        self.data.extend(
            [&entry.file_name].into_iter().chain(&entry.extra_files).map(|name| (name.clone(), Arc::clone(entry))),
        );
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.metadata.contains_key(name) || self.data.contains_key(name)
    }
}

/// Streams each snapshot's manifests, and reads ahead. Its own commit's manifests are left in the cache.
fn read_lists(table: &Table, snapshots: &[Arc<Snapshot>]) -> BoxStream<'static, Result<Vec<ManifestMeta>>> {
    let are_local = table.root.capabilities().low_latency;
    let table = Arc::new(table.clone());
    let read = move |snapshot: Arc<Snapshot>| {
        let table = Arc::clone(&table);
        async move {
            let manifests = table.manifests(&snapshot).await?;
            table.decoded_manifest_files(&table.delta_manifests(&snapshot).await?).await?;
            Ok(manifests)
        }
    };
    read_many(are_local, Vec::from(snapshots).into_iter().map(read))
}
