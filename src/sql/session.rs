//! The entry point for SQL.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use datafusion::error::Result;
use datafusion::prelude::{DataFrame, SessionContext};

use super::command::Command;
use super::statement::Statement;
use crate::catalog::PaimonTableFactory;

/// A `SessionContext` with Paimon's statements added.
///
/// Reading needs none of this: a [`PaimonCatalog`](crate::PaimonCatalog) or a
/// [`PaimonTable`](crate::PaimonTable) works on any context. Clones share their context.
#[derive(Clone)]
pub struct PaimonSession {
    context: SessionContext,
    /// Set by `USE`, after which `SHOW TABLES` lists one database instead of all.
    pub(super) has_chosen_database: Arc<AtomicBool>,
}

impl PaimonSession {
    /// Wraps the context, and registers `STORED AS PAIMON` on it.
    pub fn new(context: SessionContext) -> Self {
        context.state_ref().write().table_factories_mut().insert("PAIMON".to_owned(), Arc::new(PaimonTableFactory));
        Self { context, has_chosen_database: Arc::default() }
    }

    /// The wrapped context, for the DataFrame API and for registering catalogs and functions.
    pub fn context(&self) -> &SessionContext {
        &self.context
    }

    /// Runs one statement, or plans one query.
    ///
    /// A statement that changes a Paimon table has been committed when this returns. A query runs when
    /// the `DataFrame` is collected.
    pub async fn sql(&self, sql: &str) -> Result<DataFrame> {
        let statement = Statement::new(self, sql)?;
        let answer = match statement.parse(Command::parse)? {
            Some(command) => Box::pin(statement.run(command)).await?,
            None => None,
        };
        match answer {
            Some(answer) => Ok(answer),
            None => Box::pin(statement.run_in_datafusion()).await,
        }
    }
}

impl fmt::Debug for PaimonSession {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PaimonSession").field("id", &self.context.session_id()).finish_non_exhaustive()
    }
}
