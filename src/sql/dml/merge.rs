//! Plans `MERGE INTO` as a join of table and source, in which each row gets the first clause that applies. It builds
//! the query with the helpers of `update_delete`.

use datafusion::common::{Column, DFSchema, ScalarValue, TableReference};
use datafusion::error::Result;
use datafusion::logical_expr::{Case, Expr as LogicalExpr, LogicalPlan, LogicalPlanBuilder, Projection, ident, lit};
use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    Assignment, AssignmentTarget, BinaryOperator, CaseWhen, Expr, ExprWithAlias, Ident, Join, JoinConstraint,
    JoinOperator, Merge, MergeAction, MergeClause, MergeClauseKind, MergeInsertKind, Query, SelectItem, TableAlias,
    TableFactor, TableWithJoins, Value, WildcardAdditionalOptions, With,
};

use super::attempts::PlannedWrite;
use super::derived::Rows;
use super::merge_values::{Side, extract_subqueries};
use super::update_delete::{
    check_can_delete, check_can_update, clear_stale_derived, column, no_values, target_as_function,
};
use super::{assign, derived};
use crate::error::bail;
use crate::merge::{Intent, MergeRules};
use crate::paimon::schema::row_kind::{DELETE, INSERT, UPDATE_AFTER};
use crate::scan;
use crate::sql::ast_clone::{clone_expr, clone_query};
use crate::sql::statement::StatementContext;
use crate::sql::tokens::EVERY_COLUMN;
use crate::view::TableState;
use crate::write::{ACTION, Operation, derivations, unchangeable_columns};

const IN_TABLE: &str = "__paimon_in_table";
const IN_SOURCE: &str = "__paimon_in_source";
const CLAUSE: &str = "__paimon_clause";

/// A clause's row kind, and the value that it gives each column, if any.
type ClauseOutput = (i8, Vec<Option<Expr>>);

impl StatementContext<'_> {
    pub(super) async fn plan_merge(
        &self,
        state: &TableState,
        mut merge: Merge,
        with: Option<With>,
    ) -> Result<PlannedWrite> {
        let schema = &state.schema;
        if merge.output.is_some() || merge.clauses.is_empty() {
            bail!(Unsupported, "MERGE needs at least one WHEN clause, and takes no OUTPUT or RETURNING");
        }
        let (table, alias) = target_as_function(merge.table)?;
        let source_alias = source_name(&merge.source);
        let mut source_rows = self.with_marker_column(merge.source, IN_SOURCE)?;
        source_rows.with = with;
        let probe = clone_query(&source_rows);
        let with = source_rows.with.take();
        let source_side = Side::new(source_alias.clone(), self.result_names(probe).await?);
        let table_side = Side::new(alias.clone(), schema.fields.iter().map(|field| field.name.clone()).collect());
        for clause in &mut merge.clauses {
            self.qualify_columns(clause, &table_side, &source_side);
            clause.predicate.iter_mut().try_for_each(|condition| self.count_for_membership(condition))?;
        }
        let has_clause =
            |wanted: fn(&MergeClauseKind) -> bool| merge.clauses.iter().any(|clause| wanted(&clause.clause_kind));
        let inserts =
            has_clause(|kind| matches!(kind, MergeClauseKind::NotMatched | MergeClauseKind::NotMatchedByTarget));
        let join = match (inserts, has_clause(|kind| *kind == MergeClauseKind::NotMatchedBySource)) {
            (false, false) => JoinOperator::Inner,
            (true, false) => JoinOperator::RightOuter,
            (false, true) => JoinOperator::LeftOuter,
            (true, true) => JoinOperator::FullOuter,
        };
        let source = Join {
            relation: aliased(source_rows, &source_alias),
            global: false,
            join_operator: join(JoinConstraint::On(*merge.on)),
        };
        let from = TableWithJoins {
            relation: aliased(self.with_marker_column(table, IN_TABLE)?, &alias),
            joins: vec![source],
        };
        let mut items = vec![
            SelectItem::Wildcard(WildcardAdditionalOptions::default()),
            SelectItem::ExprWithAlias { expr: first_matching_clause(&merge.clauses), alias: CLAUSE.into() },
        ];

        // Source rows that may be late or partial are left to the merge engine, as those of an `INSERT` are.
        let takes_whole_rows = merge.clauses.iter().any(
            |clause| matches!(&clause.action, MergeAction::Update(update) if sets_every_column(&update.assignments)),
        );
        let orders_rows = schema.is_keyed() && MergeRules::new(schema)?.has_sequences();
        let intent = if takes_whole_rows || orders_rows { Intent::Merge } else { Intent::Replace };
        let mut outputs = merge
            .clauses
            .into_iter()
            .map(|clause| self.clause_output(state, clause.action, &alias, &source_side))
            .collect::<Result<Vec<_>>>()?;
        for (value, field) in outputs.iter_mut().flat_map(|(_, values)| values.iter_mut().zip(&schema.fields)) {
            if let Some(value) = value {
                assign::read_numbers_as_decimals(value, field);
                self.count_for_membership(value)?;
                extract_subqueries(value, &mut items);
                self.respell_columns(value, [&table_side, &source_side]);
            }
        }
        let mut query = self.build_select(items, from, None)?;
        query.with = with;
        let joined = self.plan_with_target(state, query).await?;

        let derivations = derivations(schema)?;
        let target_column =
            |name: &str| LogicalExpr::Column(Column::new(Some(TableReference::bare(self.normalize(&alias))), name));
        let mut columns = Vec::new();
        for (index, field) in schema.fields.iter().enumerate() {
            let mut values = Vec::new();
            for (clause, (kind, assigned)) in outputs.iter().enumerate() {
                let value = assigned[index]
                    .as_ref()
                    .map(|value| self.plan_value(assign::sql_call(clone_expr(value), field), joined.schema()));
                match value.transpose()? {
                    value if *kind == INSERT && field.default_value.is_some() && derivations[index].is_none() => values
                        .push((
                            clause,
                            assign::or_default(value.unwrap_or_else(|| target_column(&field.name)), field)?,
                        )),
                    value => values.extend(value.map(|value| (clause, value))),
                }
            }
            columns.push(case_by_clause(values, target_column(&field.name)).alias(&field.name));
        }
        columns.push(
            case_by_clause(
                outputs.iter().map(|(kind, _)| lit(*kind)).enumerate().collect(),
                lit(ScalarValue::Int8(None)),
            )
            .alias(ACTION),
        );
        let identity = if schema.is_keyed() {
            unchangeable_columns(schema, intent)?
        } else {
            scan::row_address_fields().map(|field| field.name().clone()).into()
        };
        columns.extend(
            identity.iter().enumerate().map(|(index, name)| target_column(name).alias(format!("__paimon_old_{index}"))),
        );
        let width = columns.len();
        columns.push(ident(CLAUSE));
        let plan = LogicalPlanBuilder::from(joined).filter(ident(CLAUSE).is_not_null())?.project(columns)?.build()?;
        let rows = |column: usize, source: usize| {
            let computes =
                |(kind, values): &ClauseOutput| *kind == INSERT || values[column].is_some() || values[source].is_some();
            let clauses = outputs.iter().zip(0_i64..).filter(|(output, _)| computes(output));
            clauses
                .map(|(_, clause)| ident(CLAUSE).eq(lit(clause)))
                .reduce(LogicalExpr::or)
                .map_or(Rows::None, Rows::Where)
        };
        let plan = derived::compute(plan, schema, &rows)?;
        // The builder's `select` would search all columns for each of these.
        let columns = plan.schema().columns().into_iter().take(width).map(LogicalExpr::Column).collect();
        let mut plan = LogicalPlanBuilder::from(LogicalPlan::Projection(Projection::try_new(columns, plan.into())?));
        if schema.is_keyed() && inserts && outputs.iter().any(|(kind, _)| *kind == DELETE) {
            // The later record of a key wins, and an inserted row may have the key of a deleted one.
            plan = plan.sort([ident(ACTION).sort(false, false)])?;
        }
        Ok((plan.build()?, Operation::Modify { depends_on_absence: inserts, intent }))
    }

    /// Returns `SELECT *, true AS marker FROM factor`, whose marker is NULL where the join found no row.
    fn with_marker_column(&self, factor: TableFactor, marker: &str) -> Result<Query> {
        let items = vec![
            SelectItem::Wildcard(WildcardAdditionalOptions::default()),
            SelectItem::ExprWithAlias { expr: Expr::value(Value::Boolean(true)), alias: marker.into() },
        ];
        self.build_select(items, TableWithJoins { relation: factor, joins: Vec::new() }, None)
    }

    /// Plans the value that a clause assigns, over the columns of the join.
    fn plan_value(&self, expr: Expr, row: &DFSchema) -> Result<LogicalExpr> {
        let value = self.state.create_logical_expr_from_sql_expr(ExprWithAlias { expr, alias: None }, row);
        #[cfg(feature = "spatial")]
        let value = crate::sql::spatial::restore_types_in(value?, row).map(|restored| restored.data);
        value
    }

    /// Returns the row kind and the values that a `WHEN` clause writes.
    fn clause_output(
        &self,
        state: &TableState,
        action: MergeAction,
        alias: &Ident,
        source: &Side,
    ) -> Result<ClauseOutput> {
        let schema = &state.schema;
        let derivations = derivations(schema)?;
        let from_source = || {
            let columns = schema.fields.iter().zip(&derivations).map(|(field, derivation)| {
                (derivation.is_none() || source.has(&field.name)).then(|| column(&source.alias, &field.name))
            });
            columns.collect::<Vec<_>>()
        };
        match action {
            MergeAction::Delete { .. } => {
                check_can_delete(schema)?;
                Ok((DELETE, no_values(schema)))
            }
            MergeAction::Update(update) if update.update_predicate.is_none() && update.delete_predicate.is_none() => {
                check_can_update(schema)?;
                let takes_all = sets_every_column(&update.assignments);
                let mut values =
                    if takes_all { from_source() } else { self.assigned_values(schema, alias, update.assignments)? };
                clear_stale_derived(schema, &mut values)?;
                Ok((UPDATE_AFTER, values))
            }
            MergeAction::Insert(insert) if insert.insert_predicate.is_none() => {
                let MergeInsertKind::Values(given) = insert.kind else { return Ok((INSERT, from_source())) };
                let named = insert
                    .columns
                    .iter()
                    .filter_map(|name| name.0.last()?.as_ident())
                    .map(|name| schema.position(&self.normalize(name)));
                let positions: Vec<_> = if insert.columns.is_empty() {
                    let has_derived = given.rows.iter().all(|row| row.content.len() >= schema.fields.len());
                    (0..schema.fields.len()).filter(|index| has_derived || derivations[*index].is_none()).collect()
                } else {
                    named.collect::<crate::Result<_>>()?
                };
                let mut values = no_values(schema);
                let is_one_row = given.rows.len() == 1 && given.rows[0].content.len() == positions.len();
                if !is_one_row
                    || positions
                        .iter()
                        .zip(&given.rows[0].content)
                        .any(|(position, value)| values[*position].replace(clone_expr(value)).is_some())
                {
                    bail!(
                        Invalid,
                        "INSERT in MERGE takes one row, with one value for each of {} distinct columns",
                        positions.len()
                    );
                }
                Ok((INSERT, values))
            }
            _ => {
                bail!(Unsupported, "a WHERE after a MERGE action is not supported; write WHEN ... AND <condition> THEN")
            }
        }
    }
}

fn aliased(query: Query, alias: &Ident) -> TableFactor {
    TableFactor::Derived {
        lateral: false,
        subquery: Box::new(query),
        alias: Some(TableAlias { explicit: true, name: alias.clone(), columns: Vec::new(), at: None }),
        sample: None,
    }
}

/// Returns whether the assignments are `SET *`.
fn sets_every_column(assignments: &[Assignment]) -> bool {
    matches!(assignments, [Assignment { target: AssignmentTarget::ColumnName(name), .. }] if name.to_string() == EVERY_COLUMN)
}

/// Returns the name that the source's columns go by.
fn source_name(source: &TableFactor) -> Ident {
    let name = match source {
        TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. }
        | TableFactor::NestedJoin { alias: Some(alias), .. } => Some(&alias.name),
        TableFactor::Table { name, .. } => name.0.last().and_then(|part| part.as_ident()),
        _ => None,
    };
    name.cloned().unwrap_or_else(|| "source".into())
}

/// Returns an expression for the number of the first clause that applies to a joined row, or NULL.
fn first_matching_clause(clauses: &[MergeClause]) -> Expr {
    let and = |left, right| Expr::BinaryOp {
        left: Box::new(left),
        op: BinaryOperator::And,
        right: Box::new(Expr::Nested(Box::new(right))),
    };
    let marker = |name: &str| Box::new(Expr::Identifier(name.into()));
    let when = |(index, clause): (usize, &MergeClause)| {
        let side = match clause.clause_kind {
            MergeClauseKind::Matched => and(Expr::IsNotNull(marker(IN_TABLE)), Expr::IsNotNull(marker(IN_SOURCE))),
            MergeClauseKind::NotMatched | MergeClauseKind::NotMatchedByTarget => Expr::IsNull(marker(IN_TABLE)),
            MergeClauseKind::NotMatchedBySource => Expr::IsNull(marker(IN_SOURCE)),
        };
        CaseWhen {
            condition: match &clause.predicate {
                Some(predicate) => and(side, clone_expr(predicate)),
                None => side,
            },
            result: Expr::value(Value::Number(index.to_string(), false)),
        }
    };
    let conditions = clauses.iter().enumerate().map(when).collect();
    Expr::Case {
        case_token: AttachedToken::empty(),
        end_token: AttachedToken::empty(),
        operand: None,
        conditions,
        else_result: None,
    }
}

/// Returns a `CASE` on the clause's number, so that each value is computed only for the rows of its own clause.
fn case_by_clause(values: Vec<(usize, LogicalExpr)>, otherwise: LogicalExpr) -> LogicalExpr {
    if values.is_empty() {
        return otherwise;
    }
    let branches =
        values.into_iter().map(|(clause, value)| (Box::new(ident(CLAUSE).eq(lit(clause as i64))), Box::new(value)));
    LogicalExpr::Case(Case::new(None, branches.collect(), Some(Box::new(otherwise))))
}
