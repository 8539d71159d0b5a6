//! Changes to tables: rows, schemas, compaction and maintenance.
//!
//! ```text
//! rows -> check -> route to buckets -> buffer, spill -> data files
//!      -> commit (conflicts, retry) -> compact -> publish -> expire
//! ```

mod buffer;
mod claim;
mod coerce;
mod commit;
pub(crate) mod compaction;
mod conflicts;
mod context;
mod data_files;
pub(crate) mod ddl;
mod delegated;
mod lanes;
pub(crate) mod maintenance;
mod manifest_merge;
mod modifier;
mod removal;
mod retries;
mod routing;
mod rows;
mod spill;
mod statement;
mod statistics;
mod support;
mod upkeep;
mod vectors;
mod writer;

pub(crate) use coerce::{check_source, coerce};
pub(crate) use commit::CommitId;
pub(crate) use context::{RowsWritten, WriteContext};
pub(crate) use delegated::Delegate;
pub(crate) use retries::Retries;
pub(crate) use rows::check_values;
pub(crate) use statement::{ACTION, Change, Input, Operation, Overwrite};
pub(crate) use support::check_writable;
#[cfg(feature = "cluster")]
pub(crate) use {
    commit::IndexChanges,
    delegated::{Assignment, Writers},
    writer::Written,
};
