//! Plans `INSERT`, and runs `TRUNCATE` and the insert of `CREATE TABLE ... AS SELECT`. `attempts` executes the plans.

use std::collections::{HashMap, HashSet};

use datafusion::common::{Column, ScalarValue};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr as LogicalExpr, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Insert, Query, SelectItem, SetExpr, Value, With};
use futures::future::BoxFuture;

use super::attempts::PlannedWrite;
use super::derived::Rows;
use super::{assign, derived};
use crate::catalog::PaimonTable;
use crate::error::{bail, error};
use crate::paimon::arrow_types::non_utc_time_zone;
use crate::paimon::datum::Datum;
use crate::paimon::schema::TableSchema;
use crate::paimon::types::Field;
use crate::sql::ast_clone::{clone_expr, clone_query};
use crate::sql::column_case::{column_named, other_case};
use crate::sql::plan_walk::any_input_node;
use crate::sql::statement::{StatementContext, StatementResult};
use crate::sql::tokens::BY_NAME;
use crate::view::TableState;
use crate::write::{Operation, Overwrite, coerce_in_zone, derivations};

/// The values given in `PARTITION (...)`, each with its column's position among the partition keys.
type StaticPartition = Vec<(usize, ScalarValue)>;

impl StatementContext<'_> {
    pub(super) async fn plan_insert(
        &self,
        state: &TableState,
        insert: Insert,
        with: Option<With>,
    ) -> Result<PlannedWrite> {
        let schema = &state.schema;
        let has_other_clauses = insert.on.is_some()
            || insert.returning.is_some()
            || insert.or.is_some()
            || insert.ignore
            || insert.replace_into
            || insert.output.is_some();
        let source = match insert.source {
            Some(source) if !has_other_clauses => under(with, *source),
            _ => bail!(
                Unsupported,
                "INSERT takes a query or VALUES and no other clause; a table with a primary key replaces rows by itself, and MERGE INTO does the rest"
            ),
        };
        let partition_value = |expr: Expr| match expr {
            Expr::Identifier(name) => Ok((self.normalize(&name), None)),
            Expr::BinaryOp { ref left, op: BinaryOperator::Eq, ref right } if let Expr::Identifier(name) = &**left => {
                Ok((self.normalize(name), Some(clone_expr(right))))
            }
            other => Err(error!(Invalid, "expected column = value in PARTITION (...), found {other}")),
        };
        let partition =
            insert.partitioned.into_iter().flatten().map(partition_value).collect::<crate::Result<Vec<_>>>()?;
        let is_static = partition.iter().all(|(_, value)| value.is_some());
        let static_partition = self.static_partition_values(schema, &partition).await?;
        let listed = insert.columns.iter().filter_map(|name| name.0.last()?.as_ident()).chain(&insert.after_columns);
        let listed: Vec<_> = listed.map(|name| self.normalize(name)).collect();
        let columns = match &listed[..] {
            [only] if only == BY_NAME => self.columns_by_name(schema, &source).await?,
            _ => schema.fields_named(listed)?,
        };
        let names_one_partition = is_static && static_partition.len() == schema.partition_keys.len();
        let operation = if !insert.overwrite {
            Operation::Insert
        } else if !names_one_partition && schema.config().write()?.dynamic_partition_overwrite {
            Operation::Overwrite(Overwrite::Written)
        } else {
            Operation::Overwrite(Overwrite::Matching(to_datums(&static_partition)?))
        };
        let plan = self.plan_rows(state, source, columns, &static_partition).await?;
        Ok((plan, operation))
    }

    /// Returns the names of the query's results.
    pub(super) async fn result_names(&self, query: Query) -> Result<Vec<String>> {
        Ok(self.plan_query(query, &[]).await?.schema().fields().iter().map(|field| field.name().clone()).collect())
    }

    /// Returns the column that each of the query's results names, in any case if that leaves no doubt.
    async fn columns_by_name(&self, schema: &TableSchema, source: &Query) -> Result<Vec<Field>> {
        let column = |name: &String| Ok(schema.field(&column_named(name.clone(), &schema.fields))?.clone());
        self.result_names(clone_query(source)).await?.iter().map(column).collect()
    }

    /// Returns how many values each of the query's rows has. Literals are counted unplanned, because they may have no
    /// common type until they get their columns'.
    async fn row_width(&self, source: &Query) -> Result<usize> {
        let is_single =
            |item: &SelectItem| matches!(item, SelectItem::UnnamedExpr(_) | SelectItem::ExprWithAlias { .. });
        let mut body = &*source.body;
        loop {
            body = match body {
                SetExpr::Query(query) => &query.body,
                SetExpr::SetOperation { left, .. } => left,
                SetExpr::Values(values) => return Ok(values.rows.first().map_or(0, |row| row.content.len())),
                SetExpr::Select(select) if select.projection.iter().all(is_single) => {
                    return Ok(select.projection.len());
                }
                _ => return Ok(self.result_names(clone_query(source)).await?.len()),
            }
        }
    }

    /// Writes a new table's first rows.
    pub(in crate::sql) fn insert_initial_rows<'f>(
        &'f self,
        table: &'f PaimonTable,
        source: Query,
    ) -> BoxFuture<'f, Result<u64>> {
        Box::pin(async move {
            self.run_write(table, &|statement, state| {
                let source = clone_query(&source);
                Box::pin(async move { Ok((statement.plan_all_columns(state, source).await?, Operation::Insert)) })
            })
            .await
        })
    }

    /// Plans the query of `AS SELECT` as the table's rows.
    pub(in crate::sql) async fn plan_all_columns(&self, state: &TableState, source: Query) -> Result<LogicalPlan> {
        self.plan_rows(state, source, Vec::new(), &Vec::new()).await
    }

    /// Removes the partitions with these values, or with no values everything.
    pub(in crate::sql) fn truncate<'f>(
        &'f self,
        table: &'f PaimonTable,
        partition: Vec<(String, Option<Expr>)>,
    ) -> BoxFuture<'f, StatementResult> {
        Box::pin(async move {
            if let Some((name, _)) = partition.iter().find(|(_, value)| value.is_none()) {
                bail!(Invalid, "partition column \"{name}\" needs a value, as in PARTITION ({name} = ...)");
            }
            let partition = std::sync::Arc::new(partition);
            self.run_write(table, &|statement, state| {
                let partition = std::sync::Arc::clone(&partition);
                Box::pin(async move {
                    let values = statement.partition_datums(&state.schema, &partition).await?;
                    Ok((LogicalPlanBuilder::empty(false).build()?, Operation::Overwrite(Overwrite::Matching(values))))
                })
            })
            .await?;
            self.empty_result()
        })
    }

    /// Returns the values of `PARTITION (...)`, each with its place among the partition keys.
    pub(in crate::sql) async fn partition_datums(
        &self,
        schema: &TableSchema,
        given: &[(String, Option<Expr>)],
    ) -> Result<Vec<(usize, Datum)>> {
        to_datums(&self.static_partition_values(schema, given).await?)
    }

    /// Evaluates the values of `PARTITION (...)`, and converts each to its column's type.
    async fn static_partition_values(
        &self,
        schema: &TableSchema,
        given: &[(String, Option<Expr>)],
    ) -> Result<StaticPartition> {
        let mut static_partition = StaticPartition::new();
        for (name, value) in given {
            let name = other_case(name, &schema.partition_keys).unwrap_or(name);
            let Some(position) = schema.partition_keys.iter().position(|key| key == name) else {
                bail!(
                    Invalid,
                    "\"{name}\" is not a partition column; the table is partitioned by ({})",
                    schema.partition_keys.join(", ")
                );
            };
            if let Some(value) = value {
                let field = schema.field(name)?;
                let mut value = clone_expr(value);
                assign::read_numbers_as_decimals(&mut value, field);
                let value = self.evaluate_constant(value).await?.to_array()?;
                let value = coerce_in_zone(&value, field, non_utc_time_zone(self.state.config_options()))?;
                static_partition.push((position, ScalarValue::try_from_array(&value, 0)?));
            }
        }
        Ok(static_partition)
    }

    /// Plans the query's rows as the table's columns. If `columns` is empty, the query has all that have no static
    /// value, with or without the derived ones.
    async fn plan_rows(
        &self,
        state: &TableState,
        mut source: Query,
        mut columns: Vec<Field>,
        static_partition: &StaticPartition,
    ) -> Result<LogicalPlan> {
        let schema = &state.schema;
        let mut values: HashMap<_, _> = static_partition
            .iter()
            .map(|(position, value)| (&schema.partition_keys[*position], lit(value.clone())))
            .collect();
        let derivations = schema.fields.iter().zip(derivations(schema)?);
        let derived_ids: Vec<_> = derivations.filter_map(|(field, derivation)| derivation.map(|_| field.id)).collect();
        if columns.is_empty() {
            columns = schema.fields.iter().filter(|field| !values.contains_key(&field.name)).cloned().collect();
            if !derived_ids.is_empty() && self.row_width(&source).await? < columns.len() {
                columns.retain(|field| !derived_ids.contains(&field.id));
            }
        }
        assign_literal_types(&mut source.body, &columns);
        let plan = self.plan_query(source, &[]).await?;
        if plan.schema().fields().len() != columns.len() {
            let names: Vec<_> = columns.iter().map(|field| field.name.as_str()).collect();
            bail!(
                Invalid,
                "the rows have {} values each, but there are {} columns to fill: {}",
                plan.schema().fields().len(),
                names.len(),
                names.join(", ")
            );
        }
        for (field, column) in columns.iter().zip(plan.schema().iter()) {
            if values.insert(&field.name, LogicalExpr::Column(Column::from(column))).is_some() {
                bail!(Invalid, "column \"{}\" is given twice", field.name);
            }
        }
        // Rows that are copied from the table itself have had their defaults, and a NULL among them is meant.
        let is_a_copy = reads_table(&plan, state)?;
        let value = |field: &Field| {
            let value = values.remove(&field.name);
            let keeps_nulls = (is_a_copy && value.is_some()) || derived_ids.contains(&field.id);
            let value = assign::logical_call(value.unwrap_or(lit(ScalarValue::Null)), field);
            Ok(if keeps_nulls { value } else { assign::or_default(value, field)? }.alias(&field.name))
        };
        let values = schema.fields.iter().map(value).collect::<Result<Vec<_>>>()?;
        derived::compute(LogicalPlanBuilder::from(plan).project(values)?.build()?, schema, &|_, _| Rows::All)
    }
}

/// Returns the query with these common table expressions around its own.
fn under(with: Option<With>, query: Query) -> Query {
    if with.is_none() {
        return query;
    }
    Query {
        with,
        body: Box::new(SetExpr::Query(Box::new(query))),
        order_by: None,
        limit_clause: None,
        fetch: None,
        locks: Vec::new(),
        for_clause: None,
        settings: None,
        format_clause: None,
        pipe_operators: Vec::new(),
    }
}

/// Returns whether the plan's rows come from the table, in some version. A subquery in an expression does not count.
fn reads_table(plan: &LogicalPlan, state: &TableState) -> Result<bool> {
    any_input_node(plan, &mut |node: &LogicalPlan| {
        let LogicalPlan::TableScan(scan) = node else { return false };
        let Ok(provider) = source_as_provider(&scan.source) else { return false };
        provider.downcast_ref::<PaimonTable>().is_some_and(|table| table.handle.root == state.table.root)
    })
}

fn to_datums(static_partition: &StaticPartition) -> Result<Vec<(usize, Datum)>> {
    let datum = |(position, value): &(usize, ScalarValue)| Ok((*position, Datum::from_array(&value.to_array()?, 0)?));
    static_partition.iter().map(datum).collect()
}

/// Converts each cell of `VALUES` to its column's type on its own, not through a type common to all rows.
fn assign_literal_types(body: &mut SetExpr, columns: &[Field]) {
    match body {
        SetExpr::Values(values) => {
            for (cell, field) in values.rows.iter_mut().flat_map(|row| row.content.iter_mut().zip(columns)) {
                // A NULL becomes its column's default.
                let is_default = matches!(cell, Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"));
                *cell = assign::sql_call(if is_default { Expr::value(Value::Null) } else { clone_expr(cell) }, field);
            }
        }
        SetExpr::Select(select) if select.projection.len() == columns.len() && select.from.is_empty() => {
            for (index, (item, field)) in select.projection.iter_mut().zip(columns).enumerate() {
                if let SelectItem::UnnamedExpr(expr) = item {
                    *item = SelectItem::ExprWithAlias {
                        expr: clone_expr(expr),
                        alias: format!("column{}", index + 1).as_str().into(),
                    };
                }
                if let SelectItem::ExprWithAlias { expr, .. } = item {
                    assign::read_numbers_as_decimals(expr, field);
                }
            }
        }
        SetExpr::Select(select) => alias_duplicates(&mut select.projection),
        SetExpr::SetOperation { left, right, .. } => {
            assign_literal_types(left, columns);
            assign_literal_types(right, columns);
        }
        SetExpr::Query(query) => assign_literal_types(&mut query.body, columns),
        _ => {}
    }
}

/// Gives each repeated result a name of its own, which is safe because an insert goes by position.
/// DataFusion refuses two results with one name, as in `SELECT a, 0, 0`.
fn alias_duplicates(items: &mut [SelectItem]) {
    let mut seen = HashSet::new();
    for (index, item) in items.iter_mut().enumerate() {
        let SelectItem::UnnamedExpr(expr) = item else { continue };
        let mut named = &*expr;
        while let Expr::Cast { expr: inner, .. } | Expr::Nested(inner) = named {
            named = inner;
        }
        // Comparing the text spares compiling `Hash` and `Eq` for the whole syntax tree.
        if !seen.insert(named.to_string()) {
            *item = SelectItem::ExprWithAlias {
                expr: clone_expr(expr),
                alias: format!("__repeat_{index}").as_str().into(),
            };
        }
    }
}
