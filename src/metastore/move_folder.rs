//! Moves a table's folder for a rename, while its lock keeps writers out. An object store cannot do that in one step, so
//! there the files are copied, and the old ones deleted once the catalog has the new name.

use std::collections::HashSet;

use crate::error::{Result, bail};
use crate::paimon::table_location::TableLocation;
use crate::storage::{Location, if_found};
use crate::tasks::concurrently;

pub(super) struct FolderMove<'a> {
    table: &'a TableLocation,
    target: TableLocation,
}

/// Refuses a target that holds anything but what an interrupted copy or drop has left.
pub(super) async fn check_vacant(source: &Location, target: &Location) -> Result<()> {
    if !source.is_in_store_of(target) {
        bail!(
            Unsupported,
            "cannot move {source} to another store, {target}; copy the table with CREATE TABLE ... AS SELECT"
        );
    }
    let is_leftover = TableLocation::new("", target.clone()).is_being_dropped().await?;
    if !is_leftover && target.list_recursively().await?.iter().any(|file| file.size > 0) {
        bail!(
            AlreadyExists,
            "{target} holds files, though the catalog has no table there; remove them, or choose another name"
        );
    }
    Ok(())
}

impl<'a> FolderMove<'a> {
    pub(super) async fn start(table: &'a TableLocation, target: &Location) -> Result<Self> {
        let moved = Self { table, target: TableLocation::new(&table.name, target.clone()) };
        if moved.is_atomic() {
            if let Some(database) = target.parent() {
                database.create_folder().await?;
            }
            table.root.rename_folder(target).await?;
        } else if let Err(failure) = moved.copy().await {
            return moved.undo().await.and(Err(failure));
        }
        Ok(moved)
    }

    fn is_atomic(&self) -> bool {
        self.table.root.capabilities().atomic_rename
    }

    async fn copy(&self) -> Result<()> {
        let source = &self.table.root;
        self.target.remove_folder().await?;
        // Until the copy is whole, it looks like a table that is being dropped.
        let marker = self.target.drop_marker()?;
        marker.write(Vec::new()).await?;
        let mut copied = HashSet::new();
        // Tags and hints are written without the lock, so a second listing can find more.
        for _ in 0..2 {
            let listed = source.list_recursively().await?.into_iter().map(|file| source.with_path(file.location));
            let copies = listed.filter(|file| copied.insert(file.clone())).map(|file| async move {
                // Expiry may have deleted it since.
                if_found(file.copy_to(&file.moved(source, &self.target.root)).await)
            });
            concurrently(copies).await?;
        }
        marker.delete().await
    }

    /// Follows the catalog's change.
    pub(super) async fn finish(self) -> Result<()> {
        if self.is_atomic() { Ok(()) } else { self.table.remove_folder().await }
    }

    pub(super) async fn undo(&self) -> Result<()> {
        if self.is_atomic() {
            self.target.root.rename_folder(&self.table.root).await
        } else {
            self.target.remove_folder().await
        }
    }
}
