//! Executes and commits the plan of a DML statement through `write`, and decides whether a failed attempt is
//! repeated.

use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream_partitioned;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};

use crate::catalog::PaimonTable;
use crate::error::{Error, ErrorKind};
use crate::sql::statement::StatementContext;
use crate::view::TableState;
use crate::write::{Change, Delegate, Input, Operation, Retries, check_writable, latest_of_same_table};

/// A statement's input, and what to do with it.
pub(super) type PlannedWrite = (LogicalPlan, Operation);

/// Runs a statement again, on the newest snapshot, when another writer has made its input stale.
pub(super) struct Attempts<'a> {
    first: &'a StatementContext<'a>,
    table: &'a PaimonTable,
    retries: Retries,
    /// What the last attempt read.
    previous: Option<TableState>,
}

impl<'a> Attempts<'a> {
    pub(super) fn new(first: &'a StatementContext<'a>, table: &'a PaimonTable) -> Result<Self> {
        Ok(Self { first, table, retries: Retries::new(&table.schema.options)?, previous: None })
    }

    /// Begins an attempt. Every scan of the table in the returned statement reads the returned state.
    pub(super) async fn start(&mut self) -> Result<(StatementContext<'a>, TableState)> {
        let mut statement = self.first.with_fresh_state();
        let state = async {
            let state = match &self.previous {
                Some(previous) => latest_of_same_table(previous).await?,
                None => TableState::latest(&self.table.handle).await?,
            };
            check_writable(&state.schema).map(|()| state)
        };
        let state = state.await.map_err(|error| self.table.name_in(error))?;
        statement.prepare_to_write(&state)?;
        Ok((statement, state))
    }

    /// Executes and commits the plan. Returns the count of rows, or `None` to ask for another attempt.
    pub(super) async fn finish(
        &mut self,
        statement: &StatementContext<'_>,
        state: TableState,
        planned: PlannedWrite,
    ) -> Result<Option<u64>> {
        let error = match self.apply(statement, state.clone(), planned).await {
            Ok(rows) => return Ok(Some(rows)),
            Err(error) => error,
        };
        let is_stale = match Error::find_in(&error).map(Error::kind) {
            Some(ErrorKind::Conflict) => true,
            // A file of this table or of a source has expired, unless it is missing again with nothing changed.
            Some(ErrorKind::NotFound) => {
                self.previous.as_ref().is_none_or(|previous| previous.snapshot != state.snapshot)
            }
            _ => false,
        };
        self.previous = Some(state);
        if is_stale && self.retries.wait().await { Ok(None) } else { Err(error) }
    }

    fn apply<'f>(
        &'f self,
        statement: &'f StatementContext<'f>,
        state: TableState,
        planned: PlannedWrite,
    ) -> BoxFuture<'f, Result<u64>> {
        Box::pin(async move {
            let (plan, operation) = planned;
            let plan = statement.state.create_physical_plan(&plan).await?;
            let task = statement.state.task_ctx();
            let delegate = match operation {
                Operation::Insert | Operation::Overwrite(_) => {
                    statement.state.config().get_extension::<Box<dyn Delegate>>()
                }
                _ => None,
            };
            let input = match delegate.and_then(|delegate| delegate.writers(&plan, &task)) {
                Some(writers) => Input::Delegated(writers),
                None => {
                    let partitions = execute_stream_partitioned(plan, task)?;
                    Input::Rows(partitions.into_iter().map(|batches| batches.map_err(Error::from).boxed()).collect())
                }
            };
            let change = Change { state, operation, commit_id: self.table.commit_id.clone() };
            Ok(change.apply(input, &statement.write_context()).await.map_err(|error| self.table.name_in(error))?.rows)
        })
    }
}
