//! Names a table and its branch, and computes where its metadata files lie. A `Catalog` takes and returns these
//! locations.

use std::fmt;
use std::sync::Arc;

use crate::error::{Error, Result, bail, error};
use crate::storage::{ListedFile, Location, delete_all};

pub(crate) const MAIN_BRANCH: &str = "main";
pub(crate) const LATEST_HINT: &str = "LATEST";
pub(crate) const EARLIEST_HINT: &str = "EARLIEST";
const DROP_MARKER: &str = "DROPPED";

/// Refuses a name that a tag or a branch cannot have.
pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    if name.trim().is_empty() || name.contains(['/', '\\']) || name.contains(char::is_control) || name == MAIN_BRANCH {
        bail!(
            Invalid,
            "'{name}' cannot name a {what}: a name is not blank or '{MAIN_BRANCH}', and has no slash or control character"
        );
    }
    Ok(())
}

/// A table's name in its catalog.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Identifier {
    pub database: String,
    pub table: String,
}

impl fmt::Display for Identifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct TableLocation {
    /// The name in messages: the identifier, or the path of a table that was opened by its path.
    pub name: Arc<str>,
    pub root: Location,
    /// Holds `schema`, `snapshot` and `tag`. For the main branch it is the root.
    pub branch_root: Location,
}

impl TableLocation {
    /// Returns the location of the main branch.
    pub(crate) fn new(name: &str, root: Location) -> Self {
        Self { name: name.into(), branch_root: root.clone(), root }
    }

    /// Makes the error name this table, unless it does.
    pub(crate) fn name_in(&self, error: Error) -> Error {
        error.in_table(&self.name)
    }

    pub(crate) fn is_main(&self) -> bool {
        self.root == self.branch_root
    }

    pub(super) fn of_branch(&self, branch: &str) -> Result<Self> {
        let table = self.name.split("$branch_").next().unwrap_or_default();
        if branch == MAIN_BRANCH {
            return Ok(Self::new(table, self.root.clone()));
        }
        let branch_root = self.root.child("branch")?.child(&format!("branch-{branch}"))?;
        Ok(Self { name: format!("{table}$branch_{branch}").into(), root: self.root.clone(), branch_root })
    }

    /// Returns the names of all branches but the main one.
    pub(crate) async fn branches(&self) -> Result<Vec<String>> {
        let folders = self.root.child("branch")?.list().await?.folders;
        let mut names: Vec<_> =
            folders.iter().filter_map(|folder| folder.strip_prefix("branch-")).map(str::to_owned).collect();
        names.sort();
        Ok(names)
    }

    pub(crate) fn schema_file(&self, id: i64) -> Result<Location> {
        self.branch_root.descend(&format!("schema/schema-{id}"))
    }

    pub(crate) fn snapshot_file(&self, id: i64) -> Result<Location> {
        self.branch_root.descend(&format!("snapshot/snapshot-{id}"))
    }

    pub(crate) fn tag_file(&self, name: &str) -> Result<Location> {
        self.branch_root.child("tag")?.child(&format!("tag-{name}"))
    }

    /// Java starts its search for snapshots at the `LATEST` and `EARLIEST` hints, and parses them untrimmed.
    pub(crate) async fn write_hint(&self, name: &str, snapshot_id: i64) -> Result<()> {
        self.hint_file(name)?.write(snapshot_id.to_string()).await
    }

    pub(crate) fn hint_file(&self, name: &str) -> Result<Location> {
        self.branch_root.child("snapshot")?.child(name)
    }

    pub(crate) async fn exists(&self) -> Result<bool> {
        Ok(!self.schema_files().await?.is_empty())
    }

    pub(super) async fn schema_files(&self) -> Result<Vec<(i64, ListedFile)>> {
        let listing = self.branch_root.child("schema")?.list().await?;
        let is_dropped = listing.files.iter().any(|listed| listed.file.name() == DROP_MARKER);
        Ok(if is_dropped { Vec::new() } else { listing.numbered("schema-", "") })
    }

    /// Where a folder cannot be moved, writing this file is what drops the table. It is deleted last.
    pub(crate) fn drop_marker(&self) -> Result<Location> {
        self.branch_root.child("schema")?.child(DROP_MARKER)
    }

    /// Returns whether a drop has begun to delete the table's files, and has not finished.
    pub(crate) async fn is_being_dropped(&self) -> Result<bool> {
        Ok(self.drop_marker()?.head().await?.is_some())
    }

    /// Removes the folder of the table or the branch, so that others find it either whole or gone.
    pub(crate) async fn remove_folder(&self) -> Result<()> {
        let folder = &self.branch_root;
        if folder.delete_folder_atomically().await? {
            return Ok(());
        }
        let marker = self.drop_marker()?;
        marker
            .write(Vec::new())
            .await
            .map_err(|cause| error!(InDoubt, source: cause, "{cause}; run the statement again"))?;
        let delete = async {
            let listed = folder.list_recursively().await?.into_iter().map(|file| folder.with_path(file.location));
            delete_all(&listed.filter(|file| *file != marker).collect::<Vec<_>>()).await?;
            marker.delete().await?;
            folder.delete_folder_if_empty().await
        };
        delete.await.map_err(|cause| {
        error!(Committed, source: cause, "{} is dropped, but files are left: {cause}; run the statement again", self.name)
    })
    }
}
