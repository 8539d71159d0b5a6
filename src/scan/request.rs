//! Defines what a table provider asks of a scan, and the two extra columns by which DML finds a stored row.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::logical_expr::Expr;
use parquet::arrow::RowNumber;

use crate::view::TableState;

/// Returns the two columns after the table's own that say where a row is stored: a file's name and a position.
pub(crate) fn row_address_fields() -> [FieldRef; 2] {
    let position = Field::new("__paimon_position", DataType::Int64, false).with_extension_type(RowNumber);
    [Arc::new(Field::new("__paimon_file", DataType::Utf8View, false)), Arc::new(position)]
}

/// What a query asks of a view.
#[derive(Debug, Clone)]
pub(crate) struct Request {
    /// What the view was built from, if that is a Paimon table.
    pub state: Option<TableState>,
    /// Whether it leaves out level 0 of the table's newest snapshot, as a query may and a writing statement may not.
    pub hides_level_zero: bool,
    pub filters: Vec<Expr>,
    /// Column indexes. Those past the table's columns stand for the [`row_address_fields`].
    pub projection: Vec<usize>,
    pub limit: Option<usize>,
    /// Lives as long as the plan.
    pub _guard: Arc<dyn std::fmt::Debug + Send + Sync>,
}
