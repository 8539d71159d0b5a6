//! Keeps the dynamic filter of a `min` or `max` from skipping rows. `source` wraps pushed-down filters with it.
//!
//! DataFusion 55 builds that filter from only some of the aggregates: it leaves out one that has seen only NULLs,
//! and one over an expression. It cannot be told from the filters of joins and top-k when it is pushed down, but
//! it can by its form once it has a value.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{FieldRef, Schema};
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, DynamicFilterPhysicalExpr, lit};

/// A dynamic filter that accepts every row while it has the form of an aggregate's.
#[derive(Debug, Eq)]
struct UnlessAggregate(Arc<dyn PhysicalExpr>);

/// Wraps a dynamic filter in [`UnlessAggregate`], and returns any other filter as it is.
pub(super) fn guard(filter: Arc<dyn PhysicalExpr>) -> Arc<dyn PhysicalExpr> {
    if filter.is::<DynamicFilterPhysicalExpr>() { Arc::new(UnlessAggregate(filter)) } else { filter }
}

/// Returns whether it is `a < x OR b > y OR ...`. A join's filter has closed ranges instead.
fn looks_like_aggregate_filter(filter: &Arc<dyn PhysicalExpr>) -> bool {
    filter.downcast_ref::<BinaryExpr>().is_some_and(|binary| match binary.op() {
        Operator::Or => looks_like_aggregate_filter(binary.left()) && looks_like_aggregate_filter(binary.right()),
        other => matches!(other, Operator::Lt | Operator::Gt),
    })
}

impl UnlessAggregate {
    fn current(&self) -> Result<Arc<dyn PhysicalExpr>> {
        let current = self.0.snapshot()?.unwrap_or_else(|| Arc::clone(&self.0));
        Ok(if looks_like_aggregate_filter(&current) { lit(true) } else { current })
    }
}

impl PartialEq for UnlessAggregate {
    fn eq(&self, other: &Self) -> bool {
        *self.0 == *other.0
    }
}

impl Hash for UnlessAggregate {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl fmt::Display for UnlessAggregate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "unless_aggregate({})", self.0)
    }
}

impl PhysicalExpr for UnlessAggregate {
    fn return_field(&self, schema: &Schema) -> Result<FieldRef> {
        self.0.return_field(schema)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        self.current()?.evaluate(batch)
    }

    fn snapshot(&self) -> Result<Option<Arc<dyn PhysicalExpr>>> {
        self.current().map(Some)
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        vec![&self.0]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn PhysicalExpr>>) -> Result<Arc<dyn PhysicalExpr>> {
        let Some(filter) = children.pop() else { return internal_err!("a guard needs a filter") };
        Ok(Arc::new(Self(filter)))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt_sql(f)
    }
}
