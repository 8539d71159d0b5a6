//! Works out which files a table still needs, from the snapshots and tags of all its branches. Expiry, rollback, orphan
//! removal and the deletion of tags and branches all ask [`FileSet::live`] before they delete a file.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::paimon::manifest::ManifestEntry;
use crate::paimon::manifest_list::ManifestMeta;
use crate::paimon::paths::Paths;
use crate::paimon::snapshot::Snapshot;
use crate::paimon::snapshots::Snapshots;
use crate::paimon::table::{MAIN_BRANCH, Table};
use crate::storage::{Location, delete_all, if_found, if_readable};
use crate::tasks::concurrently;
use crate::write::WriteContext;

/// Why the caller asks, which decides how many snapshots have to be read.
#[derive(Debug, Clone, Copy)]
pub(super) enum Purpose<'a> {
    /// To delete any file.
    Delete,
    /// To delete files of snapshots that have just expired from this branch. A file that the branch's oldest
    /// snapshot lacks has left that branch for good, so its later ones need not be read. Other branches are read
    /// whole, since files are shared in both directions.
    Expire(&'a Table),
    /// To list files, and change nothing.
    DryRun,
}

/// Files by name. Names hold a UUID, so they are unique within a table.
pub(super) struct FileSet {
    table: Table,
    paths: Paths,
    metadata: HashMap<String, Location>,
    /// Data and changelog files, and their side files.
    data: HashMap<String, Arc<ManifestEntry>>,
    /// Manifests whose additions are all in `data`.
    read_manifests: HashSet<String>,
}

impl FileSet {
    /// Returns the files that these snapshots of one branch refer to.
    pub(super) async fn of(table: &Table, snapshots: &[Arc<Snapshot>]) -> Result<Self> {
        let paths = Paths::new(&table.root, &table.schemas().await?.latest)?;
        let mut files = Self {
            table: table.clone(),
            paths,
            metadata: HashMap::new(),
            data: HashMap::new(),
            read_manifests: HashSet::new(),
        };
        files.add(snapshots).await?;
        Ok(files)
    }

    /// Returns the files of snapshots and tags that are about to be deleted. What cannot be read is left to orphan
    /// removal: damage, or an expiry that died here or in Java, must not block the deletion.
    pub(super) async fn of_snapshots_to_delete(
        table: &Table,
        listed: &Snapshots,
        ids: &[i64],
        tags: Vec<Arc<Snapshot>>,
    ) -> Result<Self> {
        let read = async {
            Self::of(table, &[concurrently(ids.iter().map(|id| listed.get(*id))).await?, tags].concat()).await
        };
        match read.await {
            Err(error) if error.is_unreadable() => Self::of(table, &[]).await,
            other => other,
        }
    }

    /// Returns every file that a snapshot or a tag of any branch needs.
    ///
    /// That covers consumers, because expiry keeps the snapshots that they have yet to read. It covers the Iceberg
    /// publications too, which are first brought up to date so that they show no other snapshots.
    pub(super) async fn live(table: &Table, purpose: Purpose<'_>, context: &WriteContext) -> Result<Self> {
        let main = table.on_branch(MAIN_BRANCH)?;
        if !matches!(purpose, Purpose::DryRun) {
            context.callback.before_deleting_files(&main).await.map_err(|error| {
                error.context("no file was removed, because the table's Iceberg metadata could not be updated first")
            })?;
        }
        // A snapshot may expire while it is read.
        for _ in 0..3 {
            if let Some(live) = if_found(Self::try_live(&main, purpose).await)? {
                return Ok(live);
            }
        }
        Self::try_live(&main, purpose).await
    }

    /// Makes one attempt at [`Self::live`]. It fails with `NotFound` if a snapshot expires while it is read.
    async fn try_live(main: &Table, purpose: Purpose<'_>) -> Result<Self> {
        let mut live = Self::of(main, &[]).await?;
        live.add_branch(main, purpose).await?;
        // Branches are made from each other, so a file could slip through by moving to one that is new.
        let mut seen = HashSet::new();
        loop {
            let new: Vec<_> = main.branches().await?.into_iter().filter(|name| seen.insert(name.clone())).collect();
            if new.is_empty() {
                return Ok(live);
            }
            for name in new {
                live.add_branch(&main.on_branch(&name)?, purpose).await?;
            }
        }
    }

    /// Adds the files of the branch's snapshots and tags.
    async fn add_branch(&mut self, branch: &Table, purpose: Purpose<'_>) -> Result<()> {
        if !branch.branch_root.child("changelog")?.list().await?.numbered("changelog-", "").is_empty() {
            bail!(
                Unsupported,
                "it keeps changelogs beyond their snapshots, which this crate cannot clean up after; maintain it with Java Paimon"
            );
        }
        // Snapshots may expire while they are read. Were the newest among them, files in use would count as unused.
        let (listed, latest) = branch.current_snapshots().await?;
        let ids: Vec<_> = listed.ids().collect();
        // The first two are always read, because a stalled writer's void snapshot can stand there for a moment.
        let is_inner =
            |index: usize| index >= 2 && ids[index - 2] + 2 == ids[index] && ids[index] + 1 == ids[index + 1];
        let is_expiring = matches!(purpose, Purpose::Expire(expiring) if expiring.branch_root == branch.branch_root);
        let to_read = (0..ids.len().saturating_sub(1)).filter(|index| !(is_expiring && is_inner(*index)));
        let older = concurrently(to_read.map(|index| listed.get(ids[index]))).await?;
        self.add(&older.into_iter().chain(latest).collect::<Vec<_>>()).await?;
        for tag in branch.tags().await?.into_values() {
            self.add(&[tag]).await?;
        }
        Ok(())
    }

    /// Adds snapshots of one branch, in rising order.
    async fn add(&mut self, snapshots: &[Arc<Snapshot>]) -> Result<()> {
        let table = self.table.clone();
        let mut previous: Option<Vec<ManifestMeta>> = None;
        for snapshot in snapshots {
            let manifests = table.manifests(snapshot).await?;
            let delta = table.delta_manifests(snapshot).await?;
            // Ids prove nothing here: a void snapshot's neighbour does not build on it.
            let base = manifests[..manifests.len().saturating_sub(delta.len())].iter();
            let builds_on = |previous: Vec<ManifestMeta>| {
                previous.iter().map(|manifest| &manifest.file_name).eq(base.map(|manifest| &manifest.file_name))
            };
            if previous.replace(manifests.clone()).is_some_and(builds_on) {
                self.add_additions(&delta).await?;
            } else {
                for entry in table.live_entries(&manifests).await?.iter() {
                    self.add_entry(entry);
                }
            }
            let mut changelog = Arc::default();
            // A tag outlives its snapshot's changelog in Java.
            if let Some(list) = &snapshot.changelog_manifest_list {
                changelog = if_found(table.manifest_list(list, snapshot.changelog_manifest_list_size).await)?
                    .unwrap_or_default();
                if_found(self.add_additions(&changelog).await)?;
            }
            let lists = [&snapshot.base_manifest_list, &snapshot.delta_manifest_list]
                .into_iter()
                .chain(&snapshot.changelog_manifest_list)
                .chain(&snapshot.index_manifest);
            let is_new_index = snapshot.index_manifest.as_ref().is_some_and(|name| !self.metadata.contains_key(name));
            let own_files = |manifest: &'_ ManifestMeta| {
                [manifest.file_name.clone()].into_iter().chain(manifest.extra_files.clone().unwrap_or_default())
            };
            for name in lists.cloned().chain(manifests.iter().chain(changelog.iter()).flat_map(own_files)) {
                if let std::collections::hash_map::Entry::Vacant(slot) = self.metadata.entry(name) {
                    let file = table.manifest_file(slot.key())?;
                    slot.insert(file);
                }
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

    /// Adds what a drop of the branch would leave unused. Like [`Self::of_snapshots_to_delete`], it passes over what it cannot read.
    pub(super) async fn add_branch_to_delete(&mut self, branch: &Table) -> Result<()> {
        if_readable(self.add_branch(branch, Purpose::Delete).await).map(drop)
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.metadata.contains_key(name) || self.data.contains_key(name)
    }

    /// Deletes the files of this set that are no longer live. Call it once the snapshots or tags that they belonged to
    /// are gone.
    pub(super) async fn delete_unused(self, purpose: Purpose<'_>, context: &WriteContext) -> Result<()> {
        let main = self.table.on_branch(MAIN_BRANCH)?;
        let in_use = match Self::live(&main, purpose, context).await {
            Ok(live) => live,
            // A file that vanishes meanwhile means that another clean-up is at work. What both leave are orphans.
            Err(error)
                if error.kind() == ErrorKind::NotFound
                    && context.callback.before_deleting_files(&main).await.is_ok() =>
            {
                return Ok(());
            }
            Err(error) => return Err(cleanup_error(error)),
        };
        let mut files = Vec::new();
        for (name, entry) in self.data.iter().filter(|(name, _)| !in_use.contains(name)) {
            let folder = match &entry.external_path {
                Some(uri) => main.root.resolve(uri).ok().and_then(|file| file.parent()),
                None => Some(self.paths.bucket_folder(&self.paths.partition_values(&entry.partition)?, entry.bucket)?),
            };
            files.extend(folder.and_then(|folder| folder.child(name).ok()));
        }
        files.extend(self.metadata.into_iter().filter(|(name, _)| !in_use.contains(name)).map(|(_, file)| file));
        // A manifest can name any path. Only the table's own files are ours to delete.
        files.retain(|file| is_in_a_data_folder(&main.root, file) && !in_use.contains(file.name()));
        delete_all(&files).await.map_err(cleanup_error)
    }
}

fn cleanup_error(cause: Error) -> Error {
    error!(
        Committed,
        source: cause,
        "the change is made, but its files stay: {cause}; CALL sys.remove_orphan_files deletes them later"
    )
}

/// Returns whether the file is in one of the folders that hold files which manifests name.
pub(super) fn is_in_a_data_folder(root: &Location, file: &Location) -> bool {
    file.parent().filter(|folder| root.contains(folder) && folder != root).is_some_and(|folder| {
        let is_bucket = folder
            .name()
            .strip_prefix("bucket-")
            .is_some_and(|number| number == "postpone" || number.parse::<u32>().is_ok());
        is_bucket
            || (["manifest", "index", "statistics"].contains(&folder.name()) && folder.parent().as_ref() == Some(root))
    })
}
