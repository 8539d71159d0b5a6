//! Sorts a query's filters by what they may be used to skip.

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

use super::windows::Windows;
use crate::error::Result;
use crate::paimon::arrow_types::arrow_schema;
use crate::paimon::schema::TableSchema;
use crate::paimon::types::Field;

/// A filter on partition columns alone is decided while planning, so that `COUNT(*)` under it reads no data.
pub(crate) fn pushdown(filter: &Expr, partition_fields: &[Field]) -> TableProviderFilterPushDown {
    match is_self_contained(filter) {
        true if reads_only(filter, partition_fields) && !filter.column_refs().is_empty() => {
            TableProviderFilterPushDown::Exact
        }
        true => TableProviderFilterPushDown::Inexact,
        false => TableProviderFilterPushDown::Unsupported,
    }
}

fn is_self_contained(filter: &Expr) -> bool {
    let needs_more = |expr: &Expr| {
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
    !filter.is_volatile() && filter.exists(needs_more).is_ok_and(|found| !found)
}

fn reads_only(filter: &Expr, fields: &[Field]) -> bool {
    filter.column_refs().iter().all(|column| fields.iter().any(|field| field.name == column.name))
}

#[derive(Debug)]
pub(crate) struct Filters {
    /// Over the partition columns alone. It is not applied again.
    pub(super) partition: Option<Arc<dyn PhysicalExpr>>,
    pub(super) partition_bounds: Option<Arc<PruningPredicate>>,
    /// True for all versions of a row or for none, so it can narrow the input of a merge.
    pub(super) key: Option<Arc<PruningPredicate>>,
    /// Everything but the partition filter.
    pub(super) values: Option<Arc<PruningPredicate>>,
    pub(super) windows: Windows,
    /// The names of the columns that any filter reads.
    pub(super) columns: HashSet<String>,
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
        let (schema, partition_schema) = (arrow_schema(fields), arrow_schema(partition_fields));
        let partition = physical(of_class(TableProviderFilterPushDown::Exact).collect(), &partition_schema)?;
        let rest = |fields: &[Field]| {
            let filters = of_class(TableProviderFilterPushDown::Inexact).filter(|filter| reads_only(filter, fields));
            physical(filters.collect(), &schema).map(|filter| pruning(filter, &schema))
        };
        Ok(Self {
            partition_bounds: pruning(partition.clone(), &partition_schema),
            partition,
            key: rest(key_fields)?,
            values: rest(fields)?,
            windows: Windows::new(filters, &schema),
            columns: filters.iter().flat_map(Expr::column_refs).map(|column| column.name.clone()).collect(),
        })
    }
}
