//! Plugs the publisher into a writer, which knows nothing of Iceberg.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::prelude::SessionConfig;

use super::checks::{check_publishable, check_transition};
use super::publisher::{catch_up, publish_commit};
use super::settings::Settings;
use crate::error::{Error, Result, error};
use crate::paimon::schema::TableSchema;
use crate::paimon::table::Table;
use crate::view::TableState;
use crate::write::{CommitCallback, WriteContext};

/// Returns the context for the writes of a session. They keep a table's Iceberg metadata up to date.
pub(crate) fn write_context(runtime: &Arc<RuntimeEnv>, config: &SessionConfig) -> WriteContext {
    WriteContext::new(runtime, config, Arc::new(IcebergCallback { pool: Arc::clone(&runtime.memory_pool) }))
}

#[derive(Debug)]
struct IcebergCallback {
    pool: Arc<dyn MemoryPool>,
}

#[async_trait]
impl CommitCallback for IcebergCallback {
    fn check_schema(&self, history: &[Arc<TableSchema>], new_keys: &[String]) -> Result<()> {
        Settings::check_keys(new_keys.iter().filter(|key| Settings::is_option(key)))?;
        let Some(schema) = history.last() else { return Ok(()) };
        Settings::of_table(schema)?.map_or(Ok(()), |settings| check_publishable(history, &settings))
    }

    async fn check_alteration(&self, state: &TableState, history: &[Arc<TableSchema>]) -> Result<()> {
        check_transition(state, history).await
    }

    fn applies_to(&self, schema: &Arc<TableSchema>) -> bool {
        !matches!(Settings::of_table(schema), Ok(None))
    }

    async fn after_commit(&self, table: &Table) -> Result<()> {
        publish_commit(table, &self.pool).await.map_err(|cause| committed_but_unpublished(table, cause))
    }

    async fn before_deleting_files(&self, table: &Table) -> Result<()> {
        catch_up(table, &self.pool).await
    }
}

pub(super) fn committed_but_unpublished(table: &Table, cause: Error) -> Error {
    let name = &table.name;
    error!(
        Committed,
        source: cause,
        table: name,
        "the change to table {name} is committed, but publishing it to Iceberg failed: {cause}; do not repeat the statement: the next commit catches up, and so does CALL sys.publish_iceberg('{name}')"
    )
}
