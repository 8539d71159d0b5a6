//! Points an entry in Hive or Glue at the newest metadata.

use super::files::Files;
use super::{belongs_to, taken, unsettled};
use crate::error::Result;
use crate::services::{EntryName, Metastore, Patience, Pointer};
use crate::storage::Location;

/// Returns whether the entry had to change, and notes the file that it points at.
pub(super) async fn sync<M: Metastore>(
    store: &M,
    name: &EntryName,
    files: &Files<'_>,
    in_use: &mut Vec<Location>,
) -> Result<bool> {
    let (mut patience, mut changed, mut last_change) = (Patience::default(), false, None);
    // The look after a change also repairs a race on a metastore that cannot compare and swap.
    loop {
        let entry = match store.load(name).await {
            Ok(entry) => entry,
            Err(fault) => {
                patience.after(fault).await?;
                continue;
            }
        };
        if entry.as_ref().is_some_and(|entry| !is_of::<M>(entry, &files.table.root)) {
            return Err(taken(store, name));
        }
        let metadata = files.newest().await?;
        let copy = files.copy_of(&metadata)?;
        let (from, to) = (entry.as_ref().and_then(M::metadata_location), copy.file.to_string());
        if from == Some(&to) && copy.file.head().await?.is_some() {
            in_use.push(copy.file);
            return Ok(changed);
        }
        let change = (from.map(str::to_owned), to.clone());
        if last_change.as_ref() == Some(&change) {
            return Err(unsettled(store, name));
        }
        copy.write().await?;
        let pointer = Pointer {
            table_location: files.folder.0.parent().as_ref().unwrap_or(&files.folder.0).to_string(),
            metadata_location: to,
            columns: metadata.fields(metadata.current_schema_id)?,
        };
        let answer = match &entry {
            Some(entry) => store.update(name, entry, &pointer).await,
            None => store.create(name, &pointer).await,
        };
        changed = true;
        match answer {
            Ok(()) => last_change = Some(change),
            Err(fault) => patience.after(fault).await?,
        }
    }
}

pub(super) async fn withdraw<M: Metastore>(store: &M, name: &EntryName, root: &Location) -> Result<()> {
    Patience::retrying(|| async {
        match store.load(name).await? {
            Some(entry) if is_of::<M>(&entry, root) => store.remove(name).await,
            _ => Ok(()),
        }
    })
    .await
}

fn is_of<M: Metastore>(entry: &M::Entry, root: &Location) -> bool {
    M::metadata_location(entry).is_some_and(|location| belongs_to(root, location))
}
