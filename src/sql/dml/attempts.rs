//! Plans, executes and commits a DML statement, and does so again when another writer has made its input stale.

use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream_partitioned;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};

use crate::catalog::PaimonTable;
use crate::error::{Error, ErrorKind};
use crate::sql::statement::StatementContext;
use crate::view::TableState;
use crate::write::{Attempt, Change, Delegate, Input, Operation, Retryable, TableWriter, check_writable, retry};

/// A statement's input, and what to do with it.
pub(super) type PlannedWrite = (LogicalPlan, Operation);

/// Plans a statement for one state of its table. Every scan of the table in the given context reads that state.
type Planner<'a> =
    dyn for<'s> Fn(&'s StatementContext<'s>, &'s TableState) -> BoxFuture<'s, Result<PlannedWrite>> + Sync + 'a;

impl StatementContext<'_> {
    /// Returns the number of rows that the statement has written or removed.
    pub(super) async fn run_write(&self, table: &PaimonTable, plan: &Planner<'_>) -> Result<u64> {
        let mut action = WriteAction { statement: self, table, plan };
        let run = async {
            let state = TableState::latest(&table.handle).await?;
            let retries = *state.schema.config().retries()?;
            retry(&mut action, state, retries).await
        };
        run.await.map_err(|error| table.name_in(error))?
    }
}

struct WriteAction<'a> {
    statement: &'a StatementContext<'a>,
    table: &'a PaimonTable,
    plan: &'a Planner<'a>,
}

impl Retryable for WriteAction<'_> {
    /// An error that no other attempt can cure is passed on as DataFusion has made it.
    type Output = Result<u64>;

    fn attempt(&mut self, state: TableState) -> BoxFuture<'_, crate::Result<Attempt<Result<u64>>>> {
        Box::pin(async move {
            check_writable(&state.schema)?;
            let mut statement = self.statement.with_fresh_state();
            statement.prepare_to_write(&state)?;
            let planned = match (self.plan)(&statement, &state).await {
                Ok(planned) => planned,
                Err(error) => return Ok(Attempt::Done(Err(error))),
            };
            let outcome = self.execute(&statement, state, planned).await;
            match outcome.as_ref().err().and_then(Error::find_in) {
                Some(cause) if matches!(cause.kind(), ErrorKind::Conflict | ErrorKind::NotFound) => {
                    Attempt::stale_on_conflict(Err(cause.clone()))
                }
                _ => Ok(Attempt::Done(outcome)),
            }
        })
    }
}

impl WriteAction<'_> {
    async fn execute(&self, statement: &StatementContext<'_>, state: TableState, planned: PlannedWrite) -> Result<u64> {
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
        let change = Change { operation, commit_id: self.table.commit_id.clone() };
        let applied = TableWriter::new(state, &statement.write_context()).commit(&change, input).await;
        Ok(applied.map_err(|error| self.table.name_in(error))?.rows)
    }
}
