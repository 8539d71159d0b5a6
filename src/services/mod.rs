//! Clients of the catalogs through which Iceberg readers find tables: REST, Hive and Glue. `publish::external` changes
//! entries through them, and `catalog` reads published tables. A client makes one attempt at a call. Its caller loads
//! the entry again before it retries, because a call without an answer may have taken effect.

mod entry_name;
mod error;
mod glue;
mod hive;
mod http;
mod metastore;
mod rest;
mod retry;
mod sigv4;
mod timeouts;

pub(crate) use entry_name::EntryName;
pub(crate) use error::{ServiceError, ServiceResult};
pub(crate) use glue::Glue;
pub(crate) use hive::{Hive, read_hive_site};
pub(crate) use metastore::{MetadataPointer, Metastore};
pub(crate) use rest::{IfExists, RestClient};
pub(crate) use retry::RetryBudget;
