//! Builds small record batches row by row, for system tables and for the results of statements in `sql`.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};

use crate::error::Result;
use crate::paimon::datum::Datum;
use crate::paimon::types::Kind;

/// One value of a result row.
pub(crate) struct Cell(Datum);

impl Cell {
    pub(crate) const NULL: Self = Self(Datum::Null);

    pub(super) fn instant(millis: Option<i64>) -> Self {
        Self(millis.map_or(Datum::Null, |millis| Datum::Integer(i128::from(millis) * 1_000_000)))
    }
}

impl From<i64> for Cell {
    fn from(value: i64) -> Self {
        Self(Datum::Integer(value.into()))
    }
}

impl From<usize> for Cell {
    fn from(value: usize) -> Self {
        Self::from(value as i64)
    }
}

impl From<i32> for Cell {
    fn from(value: i32) -> Self {
        Self::from(i64::from(value))
    }
}

impl From<bool> for Cell {
    fn from(value: bool) -> Self {
        Self::from(i64::from(value))
    }
}

impl From<String> for Cell {
    fn from(value: String) -> Self {
        Self(Datum::Bytes(value.into()))
    }
}

impl From<&str> for Cell {
    fn from(value: &str) -> Self {
        Self::from(value.to_owned())
    }
}

impl<T: Into<Self>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::NULL, T::into)
    }
}

pub(super) fn schema(columns: &[(&str, Kind)]) -> SchemaRef {
    Arc::new(Schema::new(
        columns.iter().map(|(name, kind)| Field::new(*name, kind.column_type(), true)).collect::<Vec<_>>(),
    ))
}

/// Builds a record batch from rows that have one cell for each column.
pub(crate) fn batch(columns: &[(&str, Kind)], rows: &[Vec<Cell>]) -> Result<RecordBatch> {
    let arrays = columns
        .iter()
        .enumerate()
        .map(|(index, (_, kind))| Datum::to_array(kind, rows.iter().map(|row| &row[index].0)));
    Ok(RecordBatch::try_new(schema(columns), arrays.collect::<Result<_>>()?)?)
}
