//! Points a table's entry in Hive or Glue at the newest metadata, through the `Metastore` clients of `services`.

use super::entry::{belongs_to, changes_ignored_error, name_taken_error};
use super::files::CatalogFiles;
use crate::error::Result;
use crate::services::{EntryName, MetadataPointer, Metastore, RetryBudget};
use crate::storage::Location;

/// Returns whether the entry had to change, and adds the file that it points at to `in_use`.
pub(super) async fn sync<M: Metastore>(
    store: &M,
    name: &EntryName,
    files: &CatalogFiles<'_>,
    in_use: &mut Vec<Location>,
) -> Result<bool> {
    let mut retries = RetryBudget::default();
    let mut changed = false;
    let mut last_change = None;
    // The load after a change also repairs a race on a metastore that cannot compare and swap.
    loop {
        let entry = match store.load(name).await {
            Ok(entry) => entry,
            Err(error) => {
                retries.wait_after(error).await?;
                continue;
            }
        };
        if entry.as_ref().is_some_and(|entry| !is_own_entry::<M>(entry, &files.table.root)) {
            return Err(name_taken_error(store, name));
        }
        let metadata = files.newest().await?;
        let copy = files.copy_of(&metadata)?;
        let from = entry.as_ref().and_then(M::metadata_location);
        let to = copy.file.to_string();
        if from == Some(&to) && copy.file.head().await?.is_some() {
            in_use.push(copy.file);
            return Ok(changed);
        }
        let change = (from.map(str::to_owned), to.clone());
        if last_change.as_ref() == Some(&change) {
            return Err(changes_ignored_error(store, name));
        }
        copy.write().await?;
        let pointer = MetadataPointer {
            table_location: files.folder.0.parent().as_ref().unwrap_or(&files.folder.0).to_string(),
            metadata_location: to,
            columns: metadata.fields(metadata.current_schema_id)?,
        };
        let result = match &entry {
            Some(entry) => store.update(name, entry, &pointer).await,
            None => store.create(name, &pointer).await,
        };
        changed = true;
        match result {
            Ok(()) => last_change = Some(change),
            Err(error) => retries.wait_after(error).await?,
        }
    }
}

/// Removes the entry, unless it is another table's.
pub(super) async fn withdraw<M: Metastore>(store: &M, name: &EntryName, root: &Location) -> Result<()> {
    RetryBudget::retrying(|| async {
        match store.load(name).await? {
            Some(entry) if is_own_entry::<M>(&entry, root) => store.remove(name).await,
            _ => Ok(()),
        }
    })
    .await
}

fn is_own_entry<M: Metastore>(entry: &M::Entry, root: &Location) -> bool {
    M::metadata_location(entry).is_some_and(|location| belongs_to(root, location))
}
