//! Defines the trait that finds, creates, alters, renames and drops a warehouse's tables, and commits their snapshots.
//!
//! Everything else about a table is in its files. `filesystem_catalog` is the implementation for a plain folder.

use std::fmt::Debug;

use async_trait::async_trait;

use super::schema::TableSchema;
use super::snapshot::Snapshot;
use super::table_location::{Identifier, TableLocation};
use crate::error::Result;
use crate::storage::Location;

#[async_trait]
pub(crate) trait Catalog: Debug + Send + Sync {
    /// Returns the folder in which new tables are made.
    fn warehouse(&self) -> &Location;

    async fn list_databases(&self) -> Result<Vec<String>>;

    /// Does nothing if the database exists.
    async fn create_database(&self, database: &str) -> Result<()>;

    /// Its tables have been dropped before.
    async fn drop_database(&self, database: &str) -> Result<()>;

    /// Returns the names in a database, sorted. [`TableLocation::exists`] tells whether one is a whole table.
    async fn list_tables(&self, database: &str) -> Result<Vec<String>>;

    /// Returns where the table is, or where it would be created.
    async fn locate_table(&self, identifier: &Identifier) -> Result<TableLocation>;

    /// Creates a table with its first schema. Returns `false` if the table exists.
    async fn create_table(&self, table: &TableLocation, schema: &TableSchema) -> Result<bool>;

    /// Adds a later schema. Returns `false` if another statement has taken its id.
    async fn alter_table(&self, table: &TableLocation, schema: &TableSchema) -> Result<bool>;

    /// Refuses a rename that cannot be made, before anything is prepared for it.
    async fn check_rename(&self, table: &TableLocation, target: &TableLocation) -> Result<()>;

    async fn rename_table(&self, table: &TableLocation, target: &TableLocation) -> Result<()>;

    /// Removes the table with its files. It also finishes a drop that was interrupted.
    async fn drop_table(&self, table: &TableLocation) -> Result<()>;

    /// Makes the snapshot the branch's one with its id, atomically. Returns `false` if another writer has taken
    /// that id. Only after an error of kind `InDoubt` may the snapshot be committed nevertheless.
    async fn commit_snapshot(&self, table: &TableLocation, snapshot: &Snapshot) -> Result<bool>;
}
