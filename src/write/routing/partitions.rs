//! Reads the partition and the key of each row of a batch, for the router and for `modifier`.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::row::{RowConverter, Rows, SortField};

use crate::error::Result;
use crate::paimon::binary_row;
use crate::paimon::datum::Datum;
use crate::paimon::schema::TableSchema;
use crate::paimon::types::Field;

/// Some columns of a table, as comparable bytes or as single values.
pub(in crate::write) struct Projection {
    fields: Vec<Field>,
    converter: RowConverter,
}

impl Projection {
    pub(in crate::write) fn new(fields: Vec<Field>) -> Result<Self> {
        Ok(Self {
            converter: RowConverter::new(
                fields.iter().map(|field| SortField::new(field.kind().column_type())).collect(),
            )?,
            fields,
        })
    }

    pub(super) fn columns(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.fields
            .iter()
            .map(|field| Ok(Arc::clone(batch.column(batch.schema_ref().index_of(&field.name)?))))
            .collect()
    }

    pub(in crate::write) fn rows(&self, batch: &RecordBatch) -> Result<Rows> {
        self.rows_of(&self.columns(batch)?)
    }

    pub(in crate::write) fn rows_of(&self, columns: &[ArrayRef]) -> Result<Rows> {
        Ok(self.converter.convert_columns(columns)?)
    }
}

pub(super) fn values_at(columns: &[ArrayRef], row: usize, values: &mut Vec<Datum>) -> Result<()> {
    values.clear();
    columns.iter().try_for_each(|column| Datum::from_array(column, row).map(|value| values.push(value)))
}

/// Numbers the partitions that rows belong to.
pub(in crate::write) struct Partitions {
    columns: Projection,
    by_row: HashMap<Box<[u8]>, usize>,
    by_bytes: HashMap<Bytes, usize>,
    /// Each partition as manifests hold it.
    pub serialized: Vec<Bytes>,
}

impl Partitions {
    pub(in crate::write) fn new(schema: &TableSchema) -> Result<Self> {
        Ok(Self {
            columns: Projection::new(schema.partition_fields())?,
            by_row: HashMap::new(),
            by_bytes: HashMap::new(),
            serialized: Vec::new(),
        })
    }

    /// Returns the partition's number, and gives it the next one if it is new.
    pub(super) fn number(&mut self, serialized: Bytes) -> usize {
        *self.by_bytes.entry(serialized).or_insert_with_key(|serialized| {
            self.serialized.push(serialized.clone());
            self.serialized.len() - 1
        })
    }

    /// Returns the number of each row's partition.
    pub(in crate::write) fn of_rows(&mut self, batch: &RecordBatch) -> Result<Vec<usize>> {
        if self.columns.fields.is_empty() {
            return Ok(vec![self.number(binary_row::serialize(&[], &[])); batch.num_rows()]);
        }
        let columns = self.columns.columns(batch)?;
        let mut values = Vec::new();
        let mut numbers = Vec::with_capacity(batch.num_rows());
        for (index, row) in self.columns.rows_of(&columns)?.iter().enumerate() {
            if !self.by_row.contains_key(row.data()) {
                values_at(&columns, index, &mut values)?;
                let number = self.number(binary_row::serialize(&values, &self.columns.fields));
                self.by_row.insert(row.data().into(), number);
            }
            numbers.push(self.by_row[row.data()]);
        }
        Ok(numbers)
    }
}
