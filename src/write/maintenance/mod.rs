//! Expiry, tags, branches, rollback, orphan removal, and the removal of a whole table.
//!
//! Whatever deletes follows one order: note the files of what is to go, remove its snapshot or tag
//! files, and only then delete the noted files that `liveness` finds unused. A crash in between leaves
//! orphans, never a dangling reference.

mod expire;
mod liveness;
mod orphans;
mod references;
mod removal;
mod rollback;

pub(crate) use expire::{Retention, expire_snapshots};
pub(crate) use orphans::remove_orphan_files;
pub(crate) use references::{create_branch, create_tag, delete_branch, delete_tag};
pub(super) use removal::check_not_being_dropped;
pub(crate) use removal::wait_for_deletions_on_all_branches;
pub(crate) use rollback::rollback_to;
