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
mod schema_change;
mod spill;
mod statement;
mod statistics;
mod stored_rows;
mod support;
mod upkeep;
mod vectors;
mod writer;

pub(crate) use coerce::{check_source, coerce, coerce_in_zone};
pub(crate) use commit::CommitId;
pub(crate) use conflicts::latest_of_same_table;
pub(crate) use context::{RowsWritten, WriteContext};
pub(crate) use delegated::Delegate;
pub(crate) use modifier::unchangeable_columns;
pub(crate) use retries::Retries;
pub(crate) use rows::{check_values, default_value, with_default};
pub(crate) use statement::{ACTION, Applied, Change, Input, Operation, Overwrite};
pub(crate) use support::check_writable;
#[cfg(feature = "cluster")]
pub(crate) use {
    commit::IndexChanges,
    delegated::{Assignment, Writers},
    writer::Written,
};
