//! Expiry, tags, branches, rollback and orphan removal.
//!
//! Whatever deletes follows one order: note the files of what is to go, remove its snapshot or tag
//! files, update every Iceberg publication, and only then delete the noted files that nothing else
//! refers to. A crash in between leaves orphans, never a dangling reference.

mod expire;
mod orphans;
mod reach;
mod references;

pub(crate) use expire::{Retention, expire_snapshots};
pub(crate) use orphans::remove_orphan_files;
pub(crate) use references::{create_branch, create_tag, delete_branch, delete_tag, rollback_to};
