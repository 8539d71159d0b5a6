//! Expires snapshots, manages tags and branches, rolls back and removes orphan files, for procedures and writers. Every
//! deletion follows one order: collect the files of what is to go, remove its snapshot or tag files, and only then
//! delete the collected files that `liveness` finds unused. A crash in between leaves orphans, never a dangling
//! reference.

mod drop_checks;
mod expire;
mod liveness;
mod orphans;
mod rollback;
mod tags_and_branches;

pub(super) use drop_checks::check_not_being_dropped;
pub(crate) use drop_checks::wait_for_deletions_on_all_branches;
pub(crate) use expire::{Retention, expire_snapshots};
pub(crate) use orphans::{OrphanAction, remove_orphan_files};
pub(crate) use rollback::rollback_to;
pub(crate) use tags_and_branches::{create_branch, create_tag, delete_branch, delete_tag};
