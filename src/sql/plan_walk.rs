//! Walks logical plans and expressions for the rewrites in `dml` and `spatial`.
//!
//! DataFusion's `TreeNode` methods are compiled again for each closure type, so these functions are not generic.

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};

/// Rewrites one expression, given the schema of the columns that it can read.
type ExprRule = fn(Expr, &DFSchema) -> Result<Transformed<Expr>>;

/// Rewrites each node of the plan and of its subqueries, inputs first.
pub(super) fn transform_plan_up(
    plan: LogicalPlan,
    rewrite: &mut dyn FnMut(LogicalPlan) -> Result<Transformed<LogicalPlan>>,
) -> Result<LogicalPlan> {
    Ok(plan.transform_up_with_subqueries(rewrite)?.data)
}

/// Applies `rule` to `expr` and to each expression in it, operands first.
pub(super) fn rewrite_expr(expr: Expr, schema: &DFSchema, rule: ExprRule) -> Result<Transformed<Expr>> {
    expr.transform_up(|expr| rule(expr, schema))
}

/// Applies `rule` throughout the expressions of one node, and keeps the names of the node's columns.
pub(super) fn rewrite_node_expressions(node: LogicalPlan, rule: ExprRule) -> Result<Transformed<LogicalPlan>> {
    let schema = merge_schema(&node.inputs());
    let names = NamePreserver::new(&node);
    node.map_expressions(|expr| {
        let name = names.save(&expr);
        let rewritten = rewrite_expr(expr, &schema, rule)?;
        Ok(if rewritten.transformed { rewritten.update_data(|expr| name.restore(expr)) } else { rewritten })
    })
}

/// Returns whether the plan or one of its inputs, at any depth, passes the test. Subqueries are not searched.
pub(super) fn any_input_node(plan: &LogicalPlan, test: &mut dyn FnMut(&LogicalPlan) -> bool) -> Result<bool> {
    plan.exists(|node| Ok(test(node)))
}

/// Calls `visit` on each node of the plan and of its subqueries.
#[cfg(feature = "spatial")]
pub(super) fn for_each_node(plan: &LogicalPlan, visit: &mut dyn FnMut(&LogicalPlan)) -> Result<()> {
    plan.apply_with_subqueries(|node| {
        visit(node);
        Ok(datafusion::common::tree_node::TreeNodeRecursion::Continue)
    })?;
    Ok(())
}
