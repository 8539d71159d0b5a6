//! Provides the system tables such as `t$snapshots`, with Java's column names. `database` creates one for a table
//! name that has such a suffix.

mod definition;
mod files;
mod history;
mod provider;

pub(crate) use provider::SystemTable;
