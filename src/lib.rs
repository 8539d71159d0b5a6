//! Paimon for DataFusion.

#![warn(missing_docs, unreachable_pub)]
#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod avro;
mod cache;
mod catalog;
mod error;
mod files;
mod geo;
mod iceberg;
mod merge;
mod paimon;
mod publish;
mod scan;
mod sql;
mod storage;
mod tasks;
mod view;
mod write;

pub use catalog::{OpenOptions, PaimonCatalog, PaimonTable, PaimonTableFactory};
pub use error::{Error, ErrorKind, Result};
pub use publish::Publication;
pub use sql::PaimonSession;
pub use view::Version;
