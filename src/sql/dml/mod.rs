//! `INSERT`, `UPDATE`, `DELETE`, `MERGE` and `TRUNCATE`.
//!
//! Each becomes an ordinary query for the rows to write or remove, so subqueries, limits and constant
//! conditions mean what they mean in a `SELECT`. DataFusion's own DML hooks would lose them.

pub(crate) mod assign;
pub(crate) mod checked;
mod insert;
mod merge;
mod modify;

use std::sync::Arc;

use datafusion::common::ResolvedTableReference;
use datafusion::error::Result;
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream_partitioned;
use datafusion::sql::sqlparser::ast::{self, FromTable, ObjectName, Statement as Tree, TableFactor, TableObject};
use futures::{StreamExt, TryStreamExt};

use super::statement::{Answer, Statement};
use crate::catalog::{PaimonTable, WriteTarget};
use crate::error::{Error, ErrorKind, bail};
use crate::tasks::on_heap;
use crate::view::TableState;
use crate::write::{Change, Delegate, Input, Operation, Retries, check_writable, latest_of_same_table};

/// A statement's input, and what to do with it.
type Planned = (LogicalPlan, Operation);

/// The one table that the statement changes.
fn target_name(tree: &Tree) -> Option<&ObjectName> {
    let factor = match tree {
        Tree::Insert(ast::Insert { table: TableObject::TableName(name), .. }) => return Some(name),
        Tree::Update(update) => &update.table.relation,
        Tree::Delete(ast::Delete {
            from: FromTable::WithFromKeyword(tables) | FromTable::WithoutKeyword(tables),
            ..
        }) => &tables.first()?.relation,
        Tree::Merge(merge) => &merge.table,
        _ => return None,
    };
    if let TableFactor::Table { name, .. } = factor { Some(name) } else { None }
}

impl Statement<'_> {
    pub(super) async fn change_rows(&self, tree: &Tree) -> Answer {
        let Some(name) = target_name(tree).map(|name| self.resolve(name)).transpose()? else { return Ok(None) };
        let Some(table) = self.table_to_change(&name).await? else { return Ok(None) };
        let plan = async |statement: &Statement<'_>, state: &TableState| match tree {
            Tree::Insert(insert) => statement.plan_insert(state, insert.clone()).await,
            Tree::Update(update) => statement.plan_update(state, update.clone()).await,
            Tree::Delete(delete) => statement.plan_delete(state, delete.clone()).await,
            Tree::Merge(merge) => statement.plan_merge(state, merge.clone()).await,
            _ => bail!(Engine, "this statement changes no rows"),
        };
        let mut attempts = Attempts::new(self, &table)?;
        loop {
            let (statement, state) = attempts.start().await?;
            let planned = on_heap(|| plan(&statement, &state)).await?;
            if let Some(rows) = attempts.finish(&statement, state, planned).await? {
                return self.count(rows);
            }
        }
    }

    /// Makes this the state of a statement that writes the table.
    pub(super) fn prepare_to_write(&mut self, target: &TableState) -> Result<()> {
        self.state.config_mut().set_extension(Arc::new(WriteTarget(target.clone())));
        self.state.add_analyzer_rule(Arc::new(checked::CheckedArithmetic));
        let mut fields = target.schema.fields.iter();
        fields.try_for_each(|field| self.state.register_udf(assign::function(field).into()).map(drop))
    }

    /// `None` for a table that is not Paimon's.
    pub(super) async fn table_to_change(&self, name: &ResolvedTableReference) -> Result<Option<PaimonTable>> {
        self.warehouse_to_change(&name.catalog).await?;
        match self.table(name).await?.downcast_ref::<PaimonTable>() {
            Some(table) => Ok(Some(table.writable()?.clone())),
            None if name.table.contains('$') => bail!(Invalid, "{} is a system table, which is read-only", name.table),
            None => Ok(None),
        }
    }
}

/// Runs a statement again, on the newest snapshot, when another writer has made its input stale.
struct Attempts<'a> {
    first: &'a Statement<'a>,
    table: &'a PaimonTable,
    retries: Retries,
    /// What the last attempt read.
    previous: Option<TableState>,
}

impl<'a> Attempts<'a> {
    fn new(first: &'a Statement<'a>, table: &'a PaimonTable) -> Result<Self> {
        Ok(Self { first, table, retries: Retries::new(&table.schema.options)?, previous: None })
    }

    /// Every scan of the table in the returned statement reads the returned state.
    async fn start(&mut self) -> Result<(Statement<'a>, TableState)> {
        let mut statement =
            Statement { session: self.first.session, state: self.first.session.context().state(), tokens: Vec::new() };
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

    /// `None` asks for another attempt.
    async fn finish(&mut self, statement: &Statement<'_>, state: TableState, planned: Planned) -> Result<Option<u64>> {
        let error = match on_heap(|| self.apply(statement, state.clone(), planned)).await {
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

    async fn apply(&self, statement: &Statement<'_>, state: TableState, (plan, operation): Planned) -> Result<u64> {
        let (plan, task) = (statement.state.create_physical_plan(&plan).await?, statement.state.task_ctx());
        let delegate = statement.state.config().get_extension::<Box<dyn Delegate>>();
        let delegate = delegate.filter(|_| matches!(operation, Operation::Insert | Operation::Overwrite(_)));
        let input = match delegate.and_then(|delegate| delegate.writers(&plan, &task)) {
            Some(writers) => Input::Delegated(writers),
            None => {
                let partitions = execute_stream_partitioned(plan, task)?;
                Input::Rows(partitions.into_iter().map(|batches| batches.map_err(Error::from).boxed()).collect())
            }
        };
        let change = Change { state, operation, commit_id: self.table.commit_id.clone() };
        Ok(change.apply(input, &statement.write_context()).await.map_err(|error| self.table.name_in(error))?.rows)
    }
}
