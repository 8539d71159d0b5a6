//! Works out which files a table still needs, from the snapshots, changelogs and tags of all its branches. Expiry,
//! rollback, orphan removal and the deletion of tags and branches all ask [`FileSet::live`] before they delete a file.

use std::collections::HashSet;
use std::sync::Arc;

use super::file_set::FileSet;
use crate::error::{Error, ErrorKind, Result, error};
use crate::paimon::changelogs::{ListedChangelog, StreamSource};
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
    /// To delete files of snapshots or changelogs that have just expired from this branch. A file that the branch's
    /// oldest snapshot and changelog lack has left that branch for good, so its later ones need not be read. Other
    /// branches are read whole, since files are shared in both directions.
    Expire(&'a Table),
    /// To list files, and change nothing.
    DryRun,
}

impl Purpose<'_> {
    fn is_expiring(self, branch: &Table) -> bool {
        matches!(self, Self::Expire(expiring) if expiring.branch_root == branch.branch_root)
    }
}

/// Returns whether the id is neither the last nor one of the first two of a run without gaps. The second one counts,
/// because a stalled writer's void snapshot can stand before it for a moment.
fn is_inner(ids: &[i64], index: usize) -> bool {
    index >= 2 && ids[index - 2] + 2 == ids[index] && ids.get(index + 1) == Some(&(ids[index] + 1))
}

impl FileSet {
    /// Returns the files of snapshots and tags that are about to be deleted. What cannot be read is left to orphan
    /// removal: damage, or an expiry that died here or in Java, must not block the deletion.
    pub(super) async fn of_snapshots_to_delete(
        table: &Table,
        listed: &Arc<Snapshots>,
        ids: &[i64],
        tags: Vec<Arc<Snapshot>>,
    ) -> Result<Self> {
        let read = async { Self::of(table, &[listed.get_all(ids).await?, tags].concat()).await };
        match read.await {
            Err(error) if error.is_unreadable() => Self::of(table, &[]).await,
            other => other,
        }
    }

    /// Returns every file that a snapshot, a changelog or a tag of any branch needs.
    ///
    /// That covers consumers, because expiry keeps what they have yet to read. It covers the Iceberg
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
        let newest = live.add_branch(main, purpose).await?;
        // Branches are made from each other, so a file could slip through by moving to one that is new.
        let mut seen = HashSet::new();
        loop {
            let new: Vec<_> = main.branches().await?.into_iter().filter(|name| seen.insert(name.clone())).collect();
            if new.is_empty() {
                break;
            }
            for name in new {
                live.add_branch(&main.on_branch(&name)?, purpose).await?;
            }
        }
        // Main may have been fast-forwarded to a branch that was deleted before it could be read.
        if main.latest_snapshot().await? != newest {
            live.add_branch(main, purpose).await?;
        }
        Ok(live)
    }

    /// Adds the files of the branch's snapshots, changelogs and tags. Returns the newest of those snapshots.
    async fn add_branch(&mut self, branch: &Table, purpose: Purpose<'_>) -> Result<Option<Arc<Snapshot>>> {
        // Snapshots may expire while they are read. Were the newest among them, files in use would count as unused.
        let (listed, latest) = branch.current_snapshots().await?;
        let ids: Vec<_> = listed.ids().collect();
        let is_expiring = purpose.is_expiring(branch);
        let to_read = (0..ids.len().saturating_sub(1)).filter(|index| !(is_expiring && is_inner(&ids, *index)));
        let older = concurrently(to_read.map(|index| listed.get(ids[index]))).await?;
        self.add(&older.into_iter().chain(latest.clone()).collect::<Vec<_>>()).await?;
        // A snapshot becomes a changelog before it is deleted, so in this order none is missed.
        self.add_stored_changelogs(branch, &branch.changelogs().await?, purpose).await?;
        // A tag that is being renamed or replaced can slip through one listing.
        let mut seen = HashSet::new();
        for _ in 0..2 {
            for tag in branch.tags().await?.into_values().filter(|tag| seen.insert(tag.identity())) {
                self.add(&[tag]).await?;
            }
        }
        Ok(latest)
    }

    async fn add_stored_changelogs(
        &mut self,
        branch: &Table,
        listed: &[ListedChangelog],
        purpose: Purpose<'_>,
    ) -> Result<()> {
        if listed.is_empty() {
            return Ok(());
        }
        let source = StreamSource::of(&branch.schemas().await?.latest)?;
        let ids: Vec<_> = listed.iter().map(|changelog| changelog.id).collect();
        let mut is_previous_whole = false;
        for (index, changelog) in listed.iter().enumerate() {
            if purpose.is_expiring(branch) && is_previous_whole && is_inner(&ids, index) {
                continue;
            }
            // Another expiry may be deleting it, and then a later one has to stand for the rest.
            let add = async { self.add_changelog(&*branch.read_changelog(changelog).await?, source).await };
            is_previous_whole = if_found(add.await)? == Some(true);
        }
        Ok(())
    }

    /// Adds what a drop of the branch would leave unused. Like [`Self::of_snapshots_to_delete`], it passes over what it cannot read.
    pub(super) async fn add_branch_to_delete(&mut self, branch: &Table) -> Result<()> {
        if_readable(self.add_branch(branch, Purpose::Delete).await).map(drop)
    }

    /// Adds the files of changelogs that are about to be deleted, and passes over what it cannot read.
    pub(super) async fn add_changelogs_to_delete(&mut self, listed: &[ListedChangelog]) -> Result<()> {
        let branch = self.table.clone();
        for changelog in listed {
            // They may have been kept under another changelog producer.
            let add =
                async { self.add_changelog(&*branch.read_changelog(changelog).await?, StreamSource::DataFiles).await };
            if_readable(add.await)?;
        }
        Ok(())
    }

    /// Takes out the files that these expiring snapshots still need as changelogs.
    pub(super) async fn spare_changelogs(&mut self, changelogs: &[Arc<Snapshot>]) -> Result<()> {
        let source = StreamSource::of(&self.table.schemas().await?.latest)?;
        let mut needed = Self::of(&self.table, &[]).await?;
        for changelog in changelogs {
            if_readable(needed.add_changelog(changelog, source).await)?;
        }
        self.metadata.retain(|name, _| !needed.contains(name));
        self.data.retain(|name, _| !needed.contains(name));
        Ok(())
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
        delete_all(&files).await.map_err(cleanup_error)?;
        if self.cleans_empty_folders {
            delete_empty_folders(&self.paths.data_root, &files).await.map_err(cleanup_error)?;
        }
        Ok(())
    }
}

/// Deletes the bucket and partition folders that the deletion of these files has left empty.
async fn delete_empty_folders(data_root: &Location, deleted: &[Location]) -> Result<()> {
    let parents: HashSet<_> = deleted.iter().filter_map(Location::parent).collect();
    for bucket in parents.into_iter().filter(|folder| folder.name().starts_with("bucket-")) {
        let folders = std::iter::successors(Some(bucket), Location::parent);
        for folder in folders.take_while(|folder| folder != data_root && data_root.contains(folder)).collect::<Vec<_>>()
        {
            let listing = folder.list().await?;
            if !listing.files.is_empty() || !listing.folders.is_empty() {
                break;
            }
            folder.delete_folder_if_empty().await?;
        }
    }
    Ok(())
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
