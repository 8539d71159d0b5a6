//! Keeps shapes from turning into plain binary on their way through a query.
//!
//! A shape's type is metadata of its Arrow field. DataFusion drops that when it reads a Parquet file, and
//! in `CASE`, `coalesce`, `UNION` and others, so a plan gets it back here.

mod expressions;
mod geoparquet;

use std::sync::Arc;

use datafusion::arrow::datatypes::Field;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, Union, Unnest};

use self::geoparquet::SpatialFiles;
use crate::geo::System;
use crate::geo::functions::label;

pub(super) async fn keep_types(plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    let files = SpatialFiles::find(&plan, state).await?;
    let mut has_changed = false;
    let restore = |node: LogicalPlan| {
        let restored = match node {
            LogicalPlan::TableScan(ref scan) => match files.systems(scan) {
                Some(systems) => Transformed::yes(label_columns(node, &systems)?),
                None => Transformed::no(node),
            },
            LogicalPlan::Union(union) => restore_union(union)?,
            LogicalPlan::Unnest(unnest) => restore_unnest(unnest)?,
            node => restore_expressions(node)?,
        };
        has_changed |= restored.transformed;
        if has_changed { restored.map_data(LogicalPlan::recompute_schema) } else { Ok(restored) }
    };
    Ok(plan.transform_up_with_subqueries(restore)?.data)
}

pub(super) fn keep_types_in(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|expr| expressions::restore(expr, schema))
}

fn restore_expressions(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
    node.map_expressions(|expr| {
        let name = names.save(&expr);
        let restored = keep_types_in(expr, &schema)?;
        Ok(if restored.transformed { restored.update_data(|expr| name.restore(expr)) } else { restored })
    })
}

fn restore_union(union: Union) -> Result<Transformed<LogicalPlan>> {
    let of_column = |index| {
        let fields = union.inputs.iter().filter_map(|input| input.schema().fields().get(index));
        common_system(fields.map(AsRef::as_ref))
    };
    let systems = (0..union.schema.fields().len()).map(of_column).collect::<Result<Vec<_>>>()?;
    if systems.iter().all(Option::is_none) {
        return Ok(Transformed::no(LogicalPlan::Union(union)));
    }
    let inputs =
        union.inputs.into_iter().map(|input| label_columns(Arc::unwrap_or_clone(input), &systems).map(Arc::new));
    Ok(Transformed::yes(LogicalPlan::Union(Union::try_new_with_loose_types(inputs.collect::<Result<_>>()?)?)))
}

fn restore_unnest(unnest: Unnest) -> Result<Transformed<LogicalPlan>> {
    let sources = unnest.dependency_indices.iter().map(|index| unnest.input.schema().field(*index));
    let systems: Vec<_> = sources
        .zip(unnest.schema.fields())
        .map(|(source, own)| expressions::element_system(source).filter(|_| expressions::is_plain_binary(own)))
        .collect();
    let node = LogicalPlan::Unnest(unnest);
    if systems.iter().all(Option::is_none) {
        return Ok(Transformed::no(node));
    }
    label_columns(node.recompute_schema()?, &systems).map(Transformed::yes)
}

/// `None` if none of the fields is spatial.
fn common_system<'a>(fields: impl IntoIterator<Item = &'a Field>) -> Result<Option<System>> {
    let mut systems = fields.into_iter().filter_map(System::of);
    Ok(systems.next().map(|first| systems.try_fold(first, |all, one| all.common(&one))).transpose()?)
}

fn label_columns(input: LogicalPlan, systems: &[Option<System>]) -> Result<LogicalPlan> {
    let columns = input.schema().columns().into_iter().zip(systems).map(|(column, system)| match system {
        Some(system) => label(Expr::Column(column.clone()), system.field(&column.name))
            .alias_qualified(column.relation, column.name),
        None => Expr::Column(column),
    });
    Projection::try_new(columns.collect(), Arc::new(input)).map(LogicalPlan::Projection)
}
