//! Classifies a query's filters by what they can prune: partitions, the input of a merge, or files. Table providers
//! call [`pushdown`] and build [`Filters`], which `prune` then evaluates.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};

use super::spatial::QueryWindows;
use crate::error::Result;
use crate::paimon::arrow_types::arrow_schema;
use crate::paimon::schema::TableSchema;
use crate::paimon::types::Field;

/// Returns how far the scan applies a filter. One on partition columns alone is exact and is decided while planning, so
/// that `COUNT(*)` under it reads no data.
pub(crate) fn pushdown(filter: &Expr, partition_fields: &[Field]) -> TableProviderFilterPushDown {
    if !is_self_contained(filter) {
        TableProviderFilterPushDown::Unsupported
    } else if reads_only(filter, partition_fields) && !filter.column_refs().is_empty() {
        TableProviderFilterPushDown::Exact
    } else {
        TableProviderFilterPushDown::Inexact
    }
}

/// Returns whether the filter's result depends on nothing but the row.
fn is_self_contained(filter: &Expr) -> bool {
    let needs_outer_context = |expr: &Expr| {
        Ok(matches!(
            expr,
            Expr::ScalarSubquery(_)
                | Expr::InSubquery(_)
                | Expr::Exists(_)
                | Expr::SetComparison(_)
                | Expr::OuterReferenceColumn(..)
                | Expr::Placeholder(_)
        ))
    };
    !filter.is_volatile() && filter.exists(needs_outer_context).is_ok_and(|found| !found)
}

fn reads_only(filter: &Expr, fields: &[Field]) -> bool {
    filter.column_refs().iter().all(|column| fields.iter().any(|field| field.name == column.name))
}

/// A query's filters, compiled for each level of pruning.
#[derive(Debug)]
pub(crate) struct Filters {
    /// The filter on the partition columns alone. It is not applied again.
    pub(super) partition: Option<Arc<dyn PhysicalExpr>>,
    pub(super) partition_bounds: Option<Arc<PruningPredicate>>,
    /// The filter on primary-key columns. It is true for all versions of a row or for none, so it can narrow the input
    /// of a merge.
    pub(super) key: Option<Arc<PruningPredicate>>,
    /// Everything but the partition filter.
    pub(super) values: Option<Arc<PruningPredicate>>,
    pub(super) windows: QueryWindows,
    /// The names of the columns that any filter reads.
    pub(super) columns: HashSet<String>,
    /// The view's index of each file whose file index shows that no row matches.
    pub(super) ruled_out_by_index: HashSet<usize>,
}

impl Filters {
    pub(crate) fn of_table(session: &dyn Session, filters: &[Expr], schema: &TableSchema) -> Result<Self> {
        let key = schema.fields_named(&schema.primary_keys)?;
        Self::new(session, filters, &schema.fields, &schema.partition_fields(), &key)
    }

    pub(crate) fn new(
        session: &dyn Session,
        filters: &[Expr],
        fields: &[Field],
        partition_fields: &[Field],
        key_fields: &[Field],
    ) -> Result<Self> {
        let of_class = |class| filters.iter().filter(move |filter| pushdown(filter, partition_fields) == class);
        let physical = |filters: Vec<&Expr>, schema: &SchemaRef| -> Result<Option<Arc<dyn PhysicalExpr>>> {
            let Some(filter) = conjunction(filters.into_iter().cloned().map(unnormalize_col)) else { return Ok(None) };
            Ok(Some(session.create_physical_expr(filter, &DFSchema::try_from(Arc::clone(schema))?)?))
        };
        let pruning = |filter: Option<Arc<dyn PhysicalExpr>>, schema: &SchemaRef| {
            PruningPredicateBuilder::new().with_file_schema(Arc::clone(schema)).try_build(filter?).ok().map(Arc::new)
        };
        let schema = arrow_schema(fields);
        let partition_schema = arrow_schema(partition_fields);
        let partition = physical(of_class(TableProviderFilterPushDown::Exact).collect(), &partition_schema)?;
        let pruning_on = |fields: &[Field]| {
            let filters = of_class(TableProviderFilterPushDown::Inexact).filter(|filter| reads_only(filter, fields));
            physical(filters.collect(), &schema).map(|filter| pruning(filter, &schema))
        };
        Ok(Self {
            partition_bounds: pruning(partition.clone(), &partition_schema),
            partition,
            key: pruning_on(key_fields)?,
            values: pruning_on(fields)?,
            windows: QueryWindows::new(filters, &schema),
            columns: filters.iter().flat_map(Expr::column_refs).map(|column| column.name.clone()).collect(),
            ruled_out_by_index: HashSet::new(),
        })
    }
}
