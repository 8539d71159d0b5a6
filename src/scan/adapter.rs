//! Rewrites a query's expressions to read one file's columns, adding a conversion where the stored type differs and
//! NULL where the column is missing. DataFusion's Parquet reader calls it for each file. Columns match by name, because
//! the footer has already been renamed.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column, lit};
use datafusion::physical_expr_adapter::{PhysicalExprAdapter, PhysicalExprAdapterFactory};

use crate::files::convert;

#[derive(Debug)]
pub(super) struct AdapterFactory;

impl PhysicalExprAdapterFactory for AdapterFactory {
    fn create(&self, table: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        Ok(Arc::new(Adapter { table, file }))
    }
}

#[derive(Debug)]
struct Adapter {
    table: SchemaRef,
    file: SchemaRef,
}

impl Adapter {
    fn column(&self, name: &str) -> Result<Arc<dyn PhysicalExpr>> {
        let wanted = &self.table.fields()[self.table.index_of(name)?];
        let (input, stored_type): (Arc<dyn PhysicalExpr>, _) = match self.file.fields().find(name) {
            Some((index, stored)) => (Arc::new(Column::new(name, index)), stored.data_type()),
            None => (lit(ScalarValue::try_new_null(wanted.data_type())?), wanted.data_type()),
        };
        Ok(if stored_type == wanted.data_type() && wanted.metadata().is_empty() {
            input
        } else if stored_type.is_integer() && wanted.data_type().is_integer() {
            // Unlike our conversion, a cast lets row groups and pages be pruned.
            Arc::new(CastExpr::new(input, wanted.data_type().clone(), None))
        } else {
            Arc::new(ConvertExpr { input, field: Arc::clone(wanted) })
        })
    }
}

impl PhysicalExprAdapter for Adapter {
    fn rewrite(&self, expr: Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>> {
        let adapt = |expr: Arc<dyn PhysicalExpr>| match expr.downcast_ref::<Column>() {
            Some(column) => self.column(column.name()).map(Transformed::yes),
            None => Ok(Transformed::no(expr)),
        };
        expr.transform_up(adapt).data()
    }
}

/// Gives a stored column the table's type and extension metadata.
#[derive(Debug, Eq)]
struct ConvertExpr {
    input: Arc<dyn PhysicalExpr>,
    field: FieldRef,
}

impl PartialEq for ConvertExpr {
    fn eq(&self, other: &Self) -> bool {
        *self.input == *other.input && self.field == other.field
    }
}

impl Hash for ConvertExpr {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.input, &self.field).hash(state);
    }
}

impl fmt::Display for ConvertExpr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "convert({})", self.input)
    }
}

impl PhysicalExpr for ConvertExpr {
    fn return_field(&self, _: &Schema) -> Result<FieldRef> {
        Ok(Arc::clone(&self.field))
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let stored = self.input.evaluate(batch)?.into_array(batch.num_rows())?;
        let converted = convert(&stored, &self.field)
            .map_err(|error| error.context(format_args!("column \"{}\"", self.field.name())))?;
        Ok(ColumnarValue::Array(converted))
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn PhysicalExpr>>) -> Result<Arc<dyn PhysicalExpr>> {
        let Some(input) = children.pop() else { return internal_err!("a conversion needs an input") };
        Ok(Arc::new(Self { input, field: Arc::clone(&self.field) }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.input.fmt_sql(f)
    }
}
