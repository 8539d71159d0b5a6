//! DataFusion's catalog, schema and table providers.

mod changes;
mod database;
mod factory;
mod insert_input;
mod open;
mod published;
mod published_source;
mod rows;
mod system;
mod table;
mod warehouse;

pub(crate) use changes::{ChangedTable, WriteTarget};
pub(crate) use database::behind;
pub use factory::PaimonTableFactory;
pub use open::OpenOptions;
pub(crate) use published::{IcebergCatalog, IcebergTable};
pub(crate) use rows::{Cell, batch};
pub(crate) use system::SystemTable;
pub use table::PaimonTable;
pub(crate) use warehouse::DEFAULT_DATABASE;
pub use warehouse::PaimonCatalog;
