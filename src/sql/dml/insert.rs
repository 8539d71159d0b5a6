//! `INSERT`, the rows of `CREATE TABLE ... AS SELECT`, and `TRUNCATE`.

use std::collections::{HashMap, HashSet};

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, ScalarValue};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr as LogicalExpr, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Insert, Query, SelectItem, SetExpr, Value};

use super::{Attempts, Planned, assign};
use crate::catalog::PaimonTable;
use crate::error::{bail, error};
use crate::paimon::arrow_types::other_than_utc;
use crate::paimon::datum::Datum;
use crate::paimon::schema::TableSchema;
use crate::paimon::types::Field;
use crate::sql::statement::{Answer, Statement};
use crate::sql::syntax::normalize;
use crate::view::TableState;
use crate::write::{Operation, Overwrite, coerce_in_zone};

/// A partition column's position among the partition keys, and its value.
type Fixed = Vec<(usize, ScalarValue)>;

impl Statement<'_> {
    pub(super) async fn plan_insert(&self, state: &TableState, insert: Insert) -> Result<Planned> {
        let schema = &state.schema;
        let has_extras = insert.on.is_some()
            || insert.returning.is_some()
            || insert.or.is_some()
            || insert.ignore
            || insert.replace_into
            || insert.output.is_some();
        let Some(source) = insert.source.filter(|_| !has_extras) else {
            bail!(
                Unsupported,
                "INSERT takes a query or VALUES and no other clause; a table with a primary key replaces rows by itself, and MERGE INTO does the rest"
            );
        };
        let named = |expr: Expr| match expr {
            Expr::Identifier(name) => Ok((normalize(&name, self.normalizes_names()), None)),
            Expr::BinaryOp { ref left, op: BinaryOperator::Eq, ref right } if let Expr::Identifier(name) = &**left => {
                Ok((normalize(name, self.normalizes_names()), Some((**right).clone())))
            }
            other => Err(error!(Invalid, "expected column = value in PARTITION (...), found {other}")),
        };
        let partition = insert.partitioned.into_iter().flatten().map(named).collect::<crate::Result<Vec<_>>>()?;
        let is_static = partition.iter().all(|(_, value)| value.is_some());
        let fixed = self.partition_values(schema, partition).await?;
        let listed = insert.columns.iter().filter_map(|name| name.0.last()?.as_ident()).chain(&insert.after_columns);
        let columns = schema.fields_named(listed.map(|name| normalize(name, self.normalizes_names())))?;
        let names_one_partition = is_static && fixed.len() == schema.partition_keys.len();
        let operation = match insert.overwrite {
            false => Operation::Insert,
            true if !names_one_partition && schema.options.flag("dynamic-partition-overwrite", true)? => {
                Operation::Overwrite(Overwrite::Written)
            }
            true => Operation::Overwrite(matching(&fixed)?),
        };
        self.plan_rows(state, *source, columns, &fixed).await.map(|plan| (plan, operation))
    }

    /// Writes a new table's first rows.
    pub(in crate::sql) async fn fill(&self, table: &PaimonTable, source: Query) -> Result<u64> {
        let mut attempts = Attempts::new(self, table)?;
        loop {
            let (statement, state) = attempts.start().await?;
            let plan = statement.plan_rows(&state, source.clone(), Vec::new(), &Vec::new()).await?;
            if let Some(rows) = attempts.finish(&statement, state, (plan, Operation::Insert)).await? {
                return Ok(rows);
            }
        }
    }

    /// Removes the partitions with these values, or with no values everything.
    pub(in crate::sql) async fn truncate(&self, table: &PaimonTable, partition: Vec<(String, Option<Expr>)>) -> Answer {
        if let Some((name, _)) = partition.iter().find(|(_, value)| value.is_none()) {
            bail!(Invalid, "partition column \"{name}\" needs a value, as in PARTITION ({name} = ...)");
        }
        let mut attempts = Attempts::new(self, table)?;
        loop {
            let (statement, state) = attempts.start().await?;
            let operation =
                Operation::Overwrite(matching(&statement.partition_values(&state.schema, partition.clone()).await?)?);
            if attempts
                .finish(&statement, state, (LogicalPlanBuilder::empty(false).build()?, operation))
                .await?
                .is_some()
            {
                return self.done();
            }
        }
    }

    async fn partition_values(&self, schema: &TableSchema, given: Vec<(String, Option<Expr>)>) -> Result<Fixed> {
        let mut fixed = Fixed::new();
        for (name, value) in given {
            let Some(position) = schema.partition_keys.iter().position(|key| *key == name) else {
                bail!(
                    Invalid,
                    "\"{name}\" is not a partition column; the table is partitioned by ({})",
                    schema.partition_keys.join(", ")
                );
            };
            if let Some(mut value) = value {
                let field = schema.field(&name)?;
                assign::keep_digits(&mut value, field);
                let value = self.constant(value).await?.to_array()?;
                let value = coerce_in_zone(&value, field, other_than_utc(self.state.config_options()))?;
                fixed.push((position, ScalarValue::try_from_array(&value, 0)?));
            }
        }
        Ok(fixed)
    }

    /// The query's rows as the table's columns. Without `columns`, it has all that are not fixed.
    async fn plan_rows(
        &self,
        state: &TableState,
        mut source: Query,
        mut columns: Vec<Field>,
        fixed: &Fixed,
    ) -> Result<LogicalPlan> {
        let schema = &state.schema;
        let mut values: HashMap<_, _> =
            fixed.iter().map(|(position, value)| (&schema.partition_keys[*position], lit(value.clone()))).collect();
        if columns.is_empty() {
            columns = schema.fields.iter().filter(|field| !values.contains_key(&field.name)).cloned().collect();
        }
        type_literals(&mut source.body, &columns);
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
            let keeps_nulls = is_a_copy && value.is_some();
            let value = assign::logical(value.unwrap_or(lit(ScalarValue::Null)), field);
            Ok(if keeps_nulls { value } else { assign::or_default(value, field)? }.alias(&field.name))
        };
        let values = schema.fields.iter().map(value).collect::<Result<Vec<_>>>()?;
        LogicalPlanBuilder::from(plan).project(values)?.build()
    }
}

/// Returns whether the plan's rows come from the table, in some version. A subquery in an expression does not count.
fn reads_table(plan: &LogicalPlan, state: &TableState) -> Result<bool> {
    plan.exists(|node| {
        let LogicalPlan::TableScan(scan) = node else { return Ok(false) };
        let Ok(provider) = source_as_provider(&scan.source) else { return Ok(false) };
        Ok(provider.downcast_ref::<PaimonTable>().is_some_and(|table| table.handle.root == state.table.root))
    })
}

fn matching(fixed: &Fixed) -> Result<Overwrite> {
    let datum = |(position, value): &(usize, ScalarValue)| Ok((*position, Datum::from_array(&value.to_array()?, 0)?));
    Ok(Overwrite::Matching(fixed.iter().map(datum).collect::<Result<_>>()?))
}

/// Each cell of `VALUES` goes to its column's type on its own, not through a type common to all rows.
fn type_literals(body: &mut SetExpr, columns: &[Field]) {
    match body {
        SetExpr::Values(values) => {
            for (cell, field) in values.rows.iter_mut().flat_map(|row| row.content.iter_mut().zip(columns)) {
                // A NULL becomes its column's default.
                let is_default = matches!(cell, Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"));
                *cell = assign::call(if is_default { Expr::value(Value::Null) } else { cell.clone() }, field);
            }
        }
        SetExpr::Select(select) if select.projection.len() == columns.len() && select.from.is_empty() => {
            for (index, (item, field)) in select.projection.iter_mut().zip(columns).enumerate() {
                if let SelectItem::UnnamedExpr(expr) = item {
                    *item = SelectItem::ExprWithAlias {
                        expr: expr.clone(),
                        alias: format!("column{}", index + 1).as_str().into(),
                    };
                }
                if let SelectItem::ExprWithAlias { expr, .. } = item {
                    assign::keep_digits(expr, field);
                }
            }
        }
        SetExpr::Select(select) => name_repeats(&mut select.projection),
        SetExpr::SetOperation { left, right, .. } => {
            [left, right].into_iter().for_each(|side| type_literals(side, columns))
        }
        SetExpr::Query(query) => type_literals(&mut query.body, columns),
        _ => {}
    }
}

/// DataFusion refuses two results with one name, as in `SELECT a, 0, 0`. An insert goes by position.
fn name_repeats(items: &mut [SelectItem]) {
    let mut seen = HashSet::new();
    for (index, item) in items.iter_mut().enumerate() {
        let SelectItem::UnnamedExpr(expr) = item else { continue };
        let mut named = &*expr;
        while let Expr::Cast { expr: inner, .. } | Expr::Nested(inner) = named {
            named = inner;
        }
        if !seen.insert(named.clone()) {
            *item =
                SelectItem::ExprWithAlias { expr: expr.clone(), alias: format!("__repeat_{index}").as_str().into() };
        }
    }
}
