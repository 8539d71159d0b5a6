//! Defines how something that follows a table, such as its Iceberg metadata, is kept in step with the table's changes.
//! `publish` implements it, and commits, DDL and maintenance call it.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;

use crate::error::Result;
use crate::paimon::schema::TableSchema;
use crate::paimon::table::Table;
use crate::view::TableState;

#[async_trait]
pub(crate) trait CommitCallback: Debug + Send + Sync {
    /// Refuses a new schema, the last of `history`. `new_keys` are the options that the statement sets.
    fn check_schema(&self, history: &[Arc<TableSchema>], new_keys: &[String]) -> Result<()>;

    /// Refuses a new schema, the last of `history`, because of what the table stores.
    async fn check_alteration(&self, state: &TableState, history: &[Arc<TableSchema>]) -> Result<()>;

    /// Returns whether [`Self::after_commit`] has any work to do for a table with this schema.
    fn applies_to(&self, schema: &Arc<TableSchema>) -> bool;

    /// Follows a new snapshot, schema or tag. Its errors are of kind `Committed`.
    async fn after_commit(&self, table: &Table) -> Result<()>;

    /// Lets go of everything that the table no longer has. If this fails, no file is deleted.
    async fn before_deleting_files(&self, table: &Table) -> Result<()>;
}
