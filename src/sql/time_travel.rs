//! `VERSION AS OF` and `TIMESTAMP AS OF`.
//!
//! Most of `sqlparser`'s dialects reject these clauses, and DataFusion's planner ignores them. So a
//! clause becomes an argument of its table before parsing, and afterwards that table becomes a call
//! of a function that exists for this statement only and returns the past version.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr as LogicalExpr, LogicalPlanBuilder};
use datafusion::prelude::DataFrame;
use datafusion::sql::sqlparser::ast::{
    self, Expr, FunctionArg, FunctionArgExpr, Ident, ObjectName, TableAlias, TableFactor, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::Dialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::statement::Statement;
use super::syntax::is_word;
use crate::catalog::{IcebergTable, PaimonTable, SystemTable};
use crate::error::{bail, error};
use crate::view::Version;

const BY_VERSION: &str = "__version_as_of";
const BY_TIMESTAMP: &str = "__timestamp_as_of";

/// Rewrites `t VERSION AS OF x` to `t(__version_as_of, x)`, and the other clauses likewise.
pub(super) fn as_table_arguments(dialect: &dyn Dialect, mut tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    let clauses = [
        ("FOR SYSTEM_TIME AS OF", BY_TIMESTAMP),
        ("FOR TIMESTAMP AS OF", BY_TIMESTAMP),
        ("FOR VERSION AS OF", BY_VERSION),
        ("TIMESTAMP AS OF", BY_TIMESTAMP),
        ("VERSION AS OF", BY_VERSION),
    ];

    for start in 1.. {
        let Some(rest) = tokens.get(start..) else { break };
        let starts_with = |words: &str| {
            words
                .split(' ')
                .enumerate()
                .all(|(ahead, word)| rest.get(ahead).is_some_and(|token| is_word(&token.token, word)))
        };
        // `SELECT version AS of` names a column.
        let follows_a_name = matches!(tokens[start - 1].token, Token::Word(_))
            && !["SELECT", "DISTINCT"].iter().any(|word| is_word(&tokens[start - 1].token, word));
        let Some((words, marker)) = clauses.iter().find(|(words, _)| follows_a_name && starts_with(words)) else {
            continue;
        };
        let value = start + words.split(' ').count();
        let mut parser = Parser::new(dialect).with_tokens_with_locations(tokens[value..].to_vec());
        parser.parse_expr()?;
        tokens.insert(value + parser.index(), TokenWithSpan::wrap(Token::RParen));
        tokens.splice(
            start..value,
            [Token::LParen, Token::make_word(marker, None), Token::Comma].map(TokenWithSpan::wrap),
        );
    }
    Ok(tokens)
}

struct Request {
    table: ObjectName,
    is_by_timestamp: bool,
    value: Expr,
}

/// Replaces each marked table by a call of a function that is named after its request's index.
#[derive(Default)]
struct Requests(Vec<Request>);

fn function_name(index: usize) -> String {
    format!("past_version_{index}")
}

impl VisitorMut for Requests {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        use {FunctionArg::Unnamed, FunctionArgExpr::Expr as Argument};
        if let TableFactor::Table { name, alias, args: Some(ast::TableFunctionArgs { args, .. }), .. } = factor
            && let [Unnamed(Argument(Expr::Identifier(marker))), Unnamed(Argument(value))] = &args[..]
            && [BY_VERSION, BY_TIMESTAMP].contains(&marker.value.as_str())
            && let Some(last) = name.0.last().and_then(|part| part.as_ident()).cloned()
        {
            let table = std::mem::replace(name, Ident::new(function_name(self.0.len())).into());
            self.0.push(Request { table, is_by_timestamp: marker.value == BY_TIMESTAMP, value: value.clone() });
            alias.get_or_insert(TableAlias { explicit: true, name: last, columns: Vec::new(), at: None });
            args.clear();
        }
        ControlFlow::Continue(())
    }
}

/// A table function that returns one fixed table.
#[derive(Debug)]
pub(super) struct Constant(pub Arc<dyn TableProvider>);

impl TableFunctionImpl for Constant {
    fn call_with_args(&self, _: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::clone(&self.0))
    }
}

impl Statement<'_> {
    /// Opens the past versions that the syntax tree asks for, and returns a state that can plan it.
    pub(super) async fn resolve_time_travel(&self, tree: &mut (impl VisitMut + Send)) -> Result<SessionState> {
        let (mut requests, mut state) = (Requests::default(), self.state.clone());
        let _ = tree.visit(&mut requests);
        for (index, request) in requests.0.into_iter().enumerate() {
            let name = self.resolve(&request.table)?;
            let (table, version) = (self.table(&name).await?, self.version(request).await?);
            let past: Arc<dyn TableProvider> = if let Some(table) = table.downcast_ref::<PaimonTable>() {
                Arc::new(table.at(version).await?)
            } else if let Some(table) = table.downcast_ref::<SystemTable>() {
                Arc::new(table.at(version).await?)
            } else if let Some(table) = table.downcast_ref::<IcebergTable>() {
                Arc::new(table.at(version).await?)
            } else {
                bail!(Invalid, "{name} is not a Paimon table, so it has no past versions");
            };
            state.register_udtf(&function_name(index), Arc::new(Constant(past)));
        }
        Ok(state)
    }

    async fn version(&self, request: Request) -> Result<Version> {
        let text = request.value.to_string();
        let value = self.constant(request.value).await?;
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
    pub(super) async fn constant(&self, expr: Expr) -> Result<ScalarValue> {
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

/// Milliseconds since 1970. A value without an offset is in the session's time zone, which is UTC by default.
pub(super) fn instant_millis(value: &ScalarValue, time_zone: Option<&str>) -> Option<i64> {
    // Through microseconds, because casting text to milliseconds would round.
    match value.cast_to(&DataType::Timestamp(TimeUnit::Microsecond, Some(time_zone.unwrap_or("UTC").into()))) {
        Ok(ScalarValue::TimestampMicrosecond(micros, _)) if !value.data_type().is_numeric() => {
            Some(micros?.div_euclid(1000))
        }
        _ => None,
    }
}
