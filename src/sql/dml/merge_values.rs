//! Prepares the expressions of `MERGE`'s clauses for the join that `merge` plans: it says which side an unqualified
//! column is from, and moves subqueries to where DataFusion can plan them.

use std::collections::HashSet;

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, MergeAction, MergeClause, MergeClauseKind, MergeInsertKind, SelectItem,
};

use crate::sql::ast_visitor::for_each_outer_expr;
use crate::sql::column_case::{is_in_any_case, other_case, respell};
use crate::sql::statement::StatementContext;

/// The table or the source.
pub(super) struct Side {
    pub alias: Ident,
    pub columns: Vec<String>,
    lowercase_columns: HashSet<String>,
}

impl Side {
    pub(super) fn new(alias: Ident, columns: Vec<String>) -> Self {
        Self { alias, lowercase_columns: columns.iter().map(|column| column.to_lowercase()).collect(), columns }
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.lowercase_columns.contains(&name.to_lowercase())
    }
}

impl StatementContext<'_> {
    /// A clause for rows without a match sees only one side, as in Spark, so its columns need no qualifier.
    pub(super) fn qualify_columns(&self, clause: &mut MergeClause, table: &Side, source: &Side) {
        let side = match clause.clause_kind {
            MergeClauseKind::Matched => return,
            MergeClauseKind::NotMatched | MergeClauseKind::NotMatchedByTarget => source,
            MergeClauseKind::NotMatchedBySource => table,
        };
        let is_alias =
            |name: &Ident| [table, source].iter().any(|side| self.normalize(&side.alias) == self.normalize(name));
        let mut qualify = |expr: &mut Expr| {
            let path = match expr {
                Expr::Identifier(name) => vec![name.clone()],
                Expr::CompoundIdentifier(path) if !is_alias(&path[0]) => path.clone(),
                _ => return,
            };
            if table.has(&path[0].value) && source.has(&path[0].value) {
                *expr = Expr::CompoundIdentifier([vec![side.alias.clone()], path].concat());
            }
        };
        let values: Vec<&mut Expr> = match &mut clause.action {
            MergeAction::Update(update) => update.assignments.iter_mut().map(|set| &mut set.value).collect(),
            MergeAction::Insert(insert) => match &mut insert.kind {
                MergeInsertKind::Values(values) => values.rows.iter_mut().flat_map(|row| &mut row.content).collect(),
                _ => Vec::new(),
            },
            MergeAction::Delete { .. } => Vec::new(),
        };
        for expr in values.into_iter().chain(&mut clause.predicate) {
            for_each_outer_expr(expr, &mut qualify);
        }
    }

    /// Spells the value's columns as their side does. A value is planned by itself, where no other code does that.
    pub(super) fn respell_columns(&self, value: &mut Expr, sides: [&Side; 2]) {
        for_each_outer_expr(value, &mut |expr: &mut Expr| {
            let path = match expr {
                Expr::Identifier(name) => std::slice::from_mut(name),
                Expr::CompoundIdentifier(path) => path,
                _ => return,
            };
            let named =
                sides.iter().find(|side| path.len() > 1 && self.normalize(&side.alias) == self.normalize(&path[0]));
            let name = &mut path[usize::from(named.is_some())];
            let columns = named.map_or(&sides[..], std::slice::from_ref).iter().flat_map(|side| &side.columns);
            if is_in_any_case(name)
                && let Some(stored) = other_case(&self.normalize(name), columns)
            {
                respell(name, stored);
            }
        });
    }
}

/// Makes each subquery of the value one of the join's `items`, and leaves that column's name in its place.
pub(super) fn extract_subqueries(value: &mut Expr, items: &mut Vec<SelectItem>) {
    for_each_outer_expr(value, &mut |expr: &mut Expr| {
        let has_query = match expr {
            Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. } => true,
            Expr::AnyOp { right, .. } | Expr::AllOp { right, .. } => matches!(**right, Expr::Subquery(_)),
            _ => false,
        };
        if has_query {
            let alias = Ident::new(format!("__paimon_subquery_{}", items.len()));
            let expr = std::mem::replace(expr, Expr::Identifier(alias.clone()));
            items.push(SelectItem::ExprWithAlias { expr, alias });
        }
    });
}
