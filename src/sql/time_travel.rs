//! Resolves `VERSION AS OF` and `TIMESTAMP AS OF` before `query` plans a statement.
//! Most of `sqlparser`'s dialects reject these clauses, and DataFusion's planner ignores them. So `tokens` turns a
//! clause into an argument of its table before parsing, and here that table becomes a call of a function that exists
//! for this statement only and returns the past version.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr as LogicalExpr, LogicalPlanBuilder};
use datafusion::prelude::DataFrame;
use datafusion::sql::parser::Statement as DFStatement;
use datafusion::sql::sqlparser::ast::{
    self, Expr, FunctionArg, FunctionArgExpr, Ident, ObjectName, TableAlias, TableFactor,
};

use super::ast_clone::clone_expr;
use super::ast_visitor::for_each_table_factor;
use super::statement::StatementContext;
use super::tokens::{BY_TIMESTAMP, BY_VERSION};
use crate::catalog::{IcebergTable, PaimonTable, SystemTable};
use crate::error::{bail, error};
use crate::view::Version;

struct TimeTravelRequest {
    table: ObjectName,
    is_by_timestamp: bool,
    value: Expr,
}

fn function_name(index: usize) -> String {
    format!("past_version_{index}")
}

/// Replaces each marked table by a call of a function that is named after its request's index, and returns the
/// requests.
fn extract_requests(statement: &mut DFStatement) -> Vec<TimeTravelRequest> {
    let mut requests = Vec::new();
    for_each_table_factor(statement, &mut |factor: &mut TableFactor| {
        use {FunctionArg::Unnamed, FunctionArgExpr::Expr as Argument};
        if let TableFactor::Table { name, alias, args: Some(ast::TableFunctionArgs { args, .. }), .. } = factor
            && let [Unnamed(Argument(Expr::Identifier(marker))), Unnamed(Argument(value))] = &args[..]
            && [BY_VERSION, BY_TIMESTAMP].contains(&marker.value.as_str())
            && let Some(last) = name.0.last().and_then(|part| part.as_ident()).cloned()
        {
            let table = std::mem::replace(name, Ident::new(function_name(requests.len())).into());
            requests.push(TimeTravelRequest {
                table,
                is_by_timestamp: marker.value == BY_TIMESTAMP,
                value: clone_expr(value),
            });
            alias.get_or_insert(TableAlias { explicit: true, name: last, columns: Vec::new(), at: None });
            args.clear();
        }
    });
    requests
}

/// A table function that returns one fixed table.
#[derive(Debug)]
pub(super) struct FixedTableFunction(pub Arc<dyn TableProvider>);

impl TableFunctionImpl for FixedTableFunction {
    fn call_with_args(&self, _: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::clone(&self.0))
    }
}

impl StatementContext<'_> {
    /// Opens the past versions that the syntax tree asks for, and returns a state that can plan it.
    pub(super) async fn resolve_time_travel(&self, statement: &mut DFStatement) -> Result<SessionState> {
        let mut state = self.state.clone();
        for (index, request) in extract_requests(statement).into_iter().enumerate() {
            let name = self.resolve(&request.table)?;
            let table = self.table(&name).await?;
            let version = self.requested_version(request).await?;
            let past: Arc<dyn TableProvider> = if let Some(table) = table.downcast_ref::<PaimonTable>() {
                Arc::new(table.at(version).await?)
            } else if let Some(table) = table.downcast_ref::<SystemTable>() {
                Arc::new(table.at(version).await?)
            } else if let Some(table) = table.downcast_ref::<IcebergTable>() {
                Arc::new(table.at(version).await?)
            } else {
                bail!(Invalid, "{name} is not a Paimon table, so it has no past versions");
            };
            state.register_udtf(&function_name(index), Arc::new(FixedTableFunction(past)));
        }
        Ok(state)
    }

    async fn requested_version(&self, request: TimeTravelRequest) -> Result<Version> {
        let text = request.value.to_string();
        let value = self.evaluate_constant(request.value).await?;
        if request.is_by_timestamp {
            let millis = instant_millis(&value, self.state.config_options().execution.time_zone.as_deref());
            let invalid = || {
                error!(Invalid, "TIMESTAMP AS OF needs a timestamp such as '2026-01-31 12:00:00', not {text}").into()
            };
            return millis.map(Version::TimestampMillis).ok_or_else(invalid);
        }
        match (value.try_as_str(), value.cast_to(&DataType::Int64)) {
            (Some(Some(tag)), _) => Ok(Version::Tag(tag.to_owned())),
            (_, Ok(ScalarValue::Int64(Some(id)))) if value.data_type().is_integer() => Ok(Version::Snapshot(id)),
            _ => bail!(Invalid, "VERSION AS OF needs a snapshot id or a tag's name in single quotes, not {text}"),
        }
    }

    /// Evaluates an expression that reads no column.
    pub(super) async fn evaluate_constant(&self, expr: Expr) -> Result<ScalarValue> {
        if let Expr::Identifier(name) = &expr {
            bail!(Invalid, "expected a constant, found the name {name}; put text in single quotes");
        }
        let expr: LogicalExpr = self
            .state
            .create_logical_expr_from_sql_expr(ast::ExprWithAlias { expr, alias: None }, &DFSchema::empty())?;
        let batches = DataFrame::new(self.state.clone(), LogicalPlanBuilder::empty(true).project([expr])?.build()?)
            .collect()
            .await?;
        match batches.first() {
            Some(batch) => ScalarValue::try_from_array(batch.column(0), 0),
            None => Ok(ScalarValue::Null),
        }
    }
}

/// Returns a timestamp as milliseconds since 1970. A value without an offset is in the session's time zone, which is
/// UTC by default.
pub(super) fn instant_millis(value: &ScalarValue, time_zone: Option<&str>) -> Option<i64> {
    // Through microseconds, because casting text to milliseconds would round.
    match value.cast_to(&DataType::Timestamp(TimeUnit::Microsecond, Some(time_zone.unwrap_or("UTC").into()))) {
        Ok(ScalarValue::TimestampMicrosecond(micros, _)) if !value.data_type().is_numeric() => {
            Some(micros?.div_euclid(1000))
        }
        _ => None,
    }
}
