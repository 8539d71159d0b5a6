//! Clients of the catalogs through which Iceberg readers find tables: REST, Hive and Glue.
//!
//! A client makes one attempt at a call. Its caller looks again before it retries, because a call
//! without an answer may have taken effect.

mod fault;
mod glue;
mod hive;
mod http;
mod metastore;
mod rest;
mod sigv4;

use std::fmt;
use std::time::Duration;

pub(crate) use fault::{Answer, Fault, Patience};
pub(crate) use glue::Glue;
pub(crate) use hive::{Hive, read_hive_site};
pub(crate) use metastore::{Metastore, Pointer};
pub(crate) use rest::RestClient;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

/// A table's name in a catalog.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct EntryName {
    pub database: String,
    pub table: String,
}

impl fmt::Display for EntryName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}
