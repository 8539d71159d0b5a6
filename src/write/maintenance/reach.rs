//! The files that snapshots refer to.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::error::{Result, bail};
use crate::paimon::manifest::ManifestEntry;
use crate::paimon::manifest_list::ManifestMeta;
use crate::paimon::paths::Paths;
use crate::paimon::snapshot::Snapshot;
use crate::paimon::table::{MAIN_BRANCH, Snapshots, Table};
use crate::publish::catch_up;
use crate::storage::{Location, delete_all, if_found};
use crate::tasks::concurrently;
use crate::write::WriteContext;
use crate::write::upkeep::unpublished;

/// Which of a branch's snapshots are asked what they need.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Keepers {
    All,
    /// Those at the ends of each unbroken run. A file of an older snapshot that they lack has been removed
    /// for good, so an expiry need not read the rest.
    Ends,
}

/// Files by name. Names hold a UUID, so they are unique within a table.
pub(super) struct Reach {
    table: Table,
    paths: Paths,
    metadata: HashMap<String, Location>,
    /// Data and changelog files, and their side files.
    data: HashMap<String, Arc<ManifestEntry>>,
    /// Manifests whose additions are all in `data`.
    expanded: HashSet<String>,
}

impl Reach {
    pub(super) async fn of(table: &Table, snapshots: &[Arc<Snapshot>]) -> Result<Self> {
        let paths = Paths::new(&table.root, &table.schemas().await?.latest)?;
        let mut reach = Self {
            table: table.clone(),
            paths,
            metadata: HashMap::new(),
            data: HashMap::new(),
            expanded: HashSet::new(),
        };
        reach.add(snapshots).await?;
        Ok(reach)
    }

    /// The files of snapshots that are about to go. What cannot be read is left to orphan removal: damage, or
    /// an expiry that died here or in Java, must not bar the way.
    pub(super) async fn of_doomed(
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

    /// Everything that any snapshot, tag or branch of the table needs.
    pub(super) async fn in_use(table: &Table, keepers: Keepers) -> Result<Self> {
        // A snapshot may expire while it is read.
        for _ in 0..3 {
            if let Some(reach) = if_found(Self::in_use_now(table, keepers).await)? {
                return Ok(reach);
            }
        }
        Self::in_use_now(table, keepers).await
    }

    async fn in_use_now(table: &Table, keepers: Keepers) -> Result<Self> {
        let main = table.on_branch(MAIN_BRANCH)?;
        let mut reach = Self::of(&main, &[]).await?;
        // In the order in which one is made from another, so that nothing slips through by moving.
        reach.add_branch(&main, keepers).await?;
        for name in main.branches().await? {
            reach.add_branch(&main.on_branch(&name)?, keepers).await?;
        }
        Ok(reach)
    }

    pub(super) async fn add_branch(&mut self, branch: &Table, keepers: Keepers) -> Result<()> {
        if !branch.branch_root.child("changelog")?.list().await?.numbered("changelog-", "").is_empty() {
            bail!(
                Unsupported,
                "it keeps changelogs beyond their snapshots, which this crate cannot clean up after; maintain it with Java Paimon"
            );
        }
        // Snapshots may expire while they are read. Were the newest among them, files in use would count as unused.
        let (listed, latest) = branch.current_snapshots().await?;
        let ids: Vec<_> = listed.ids().collect();
        // Two are asked at the start, because a stalled writer's void snapshot can stand there for a moment.
        let is_inner =
            |index: usize| index >= 2 && ids[index - 2] + 2 == ids[index] && ids[index] + 1 == ids[index + 1];
        let asked = (0..ids.len().saturating_sub(1)).filter(|index| keepers == Keepers::All || !is_inner(*index));
        let older = concurrently(asked.map(|index| listed.get(ids[index]))).await?;
        self.add(&older.into_iter().chain(latest).collect::<Vec<_>>()).await?;
        for tag in branch.tags().await?.into_values() {
            self.add(&[tag]).await?;
        }
        Ok(())
    }

    /// Adds snapshots of one branch, in rising order.
    async fn add(&mut self, snapshots: &[Arc<Snapshot>]) -> Result<()> {
        let (table, mut previous) = (self.table.clone(), None);
        for snapshot in snapshots {
            let manifests = table.manifests(snapshot).await?;
            if previous.replace(snapshot.id) == Some(snapshot.id - 1) {
                self.add_additions(&table.delta_manifests(snapshot).await?).await?;
            } else {
                table.live_entries(&manifests).await?.iter().for_each(|entry| self.add_entry(entry));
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
            for entry in table.index_entries(Some(&**snapshot).filter(|_| is_new_index)).await?.iter() {
                self.metadata.insert(entry.file_name.clone(), self.paths.index_file(entry)?);
            }
            if let Some(name) = &snapshot.statistics {
                self.metadata.insert(name.clone(), table.root.child("statistics")?.child(name)?);
            }
        }
        Ok(())
    }

    async fn add_additions(&mut self, manifests: &[ManifestMeta]) -> Result<()> {
        let new: Vec<_> =
            manifests.iter().filter(|manifest| self.expanded.insert(manifest.file_name.clone())).cloned().collect();
        self.table.entries(&new).await?.iter().filter(|entry| entry.is_add).for_each(|entry| self.add_entry(entry));
        Ok(())
    }

    fn add_entry(&mut self, entry: &Arc<ManifestEntry>) {
        self.data.extend(
            [&entry.file_name].into_iter().chain(&entry.extra_files).map(|name| (name.clone(), Arc::clone(entry))),
        );
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.metadata.contains_key(name) || self.data.contains_key(name)
    }

    /// Call this once the snapshots or tags that these files belonged to are gone.
    pub(super) async fn delete_unused(self, keepers: Keepers, context: &WriteContext) -> Result<()> {
        let main = self.table.on_branch(MAIN_BRANCH)?;
        catch_up(&main, context.pool()).await.map_err(|cause| unpublished(&main, &cause))?;
        // A file that vanishes meanwhile means that another clean-up is at work. What both leave are orphans.
        let Some(in_use) = if_found(Self::in_use(&main, keepers).await)? else { return Ok(()) };
        let mut files = Vec::new();
        for (name, entry) in self.data.iter().filter(|(name, _)| !in_use.has(name)) {
            let folder = match &entry.external_path {
                Some(uri) => main.root.resolve(uri).ok().and_then(|file| file.parent()),
                None => Some(self.paths.bucket_folder(&self.paths.partition_values(&entry.partition)?, entry.bucket)?),
            };
            files.extend(folder.and_then(|folder| folder.child(name).ok()));
        }
        files.extend(self.metadata.into_iter().filter(|(name, _)| !in_use.has(name)).map(|(_, file)| file));
        // A manifest can name any path. Only the table's own files are ours to delete.
        files.retain(|file| is_in_a_data_folder(&main.root, file) && !in_use.has(file.name()));
        delete_all(&files).await
    }
}

/// Whether the file is in one of the folders that hold files which manifests name.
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
