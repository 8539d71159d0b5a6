//! Tells a table's own catalog entry from another table's, and has the errors that `rest` and `metastore` share.

use crate::error::{Error, error};
use crate::publish::settings::{PREFIX, StorageLocation};
use crate::services::EntryName;
use crate::storage::Location;

/// Returns whether a path lies in the table's folder, or in its metadata folder beside the databases.
pub(super) fn belongs_to(root: &Location, path: &str) -> bool {
    let is_beside = |file: &Location| StorageLocation::Catalog.folder(root).is_ok_and(|folder| folder.0.contains(file));
    root.resolve(path).is_ok_and(|file| root.contains(&file) || is_beside(&file))
}

pub(super) fn name_taken_error(service: &dyn std::fmt::Display, name: &EntryName) -> Error {
    error!(
        AlreadyExists,
        "{service} has another table named {name}, which is left alone; remove that entry, or choose another name with '{PREFIX}database' or '{PREFIX}table'"
    )
}

pub(super) fn changes_ignored_error(service: &dyn std::fmt::Display, name: &EntryName) -> Error {
    error!(
        Storage,
        "{service} accepts changes to {name}, but does not show them; remove that entry without purging it, and publish again"
    )
}
