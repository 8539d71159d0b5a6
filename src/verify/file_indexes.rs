//! Compares a data file's indexes with its rows, for the deep check of `verify`. Java's indexes have no checksum, so
//! nothing else shows that one has changed.

use std::collections::HashMap;

use datafusion::arrow::array::{Array, ArrayRef};
use futures::TryStreamExt;
use roaring::RoaringBitmap;

use crate::error::{Error, Result};
use crate::files::{Columns, Naming, ReadContext};
use crate::paimon::arrow_types::arrow_schema;
use crate::paimon::config::{IndexType, indexed_kind};
use crate::paimon::file_index::{ColumnReader, FileIndex, Value, indexed_values};
use crate::paimon::options::IndexedColumn;
use crate::paimon::types::Kind;
use crate::view::ViewFile;

/// Fails with a `Damaged` error if an index would hide one of the file's rows.
pub(super) async fn check(file: &ViewFile, reader: &ReadContext) -> Result<()> {
    let (Some(entry), Naming::Schema(written)) = (file.entry(), &file.data.naming) else { return Ok(()) };
    let Some(index) = FileIndex::load(entry, &file.data.location, &reader.cache).await? else { return Ok(()) };
    // An index holds the values in the types that they were written with.
    let reader = ReadContext { columns: Columns::new(written.fields.clone()), ..reader.clone() };
    for name in index.names() {
        let IndexedColumn { column, map_key } = IndexedColumn::parse(name);
        let Ok(field) = written.field(column) else { continue };
        let can_have_index = |kind: &&Kind| IndexType::ALL.iter().any(|index_type| index_type.applies_to(kind));
        let Some(kind) = indexed_kind(field, map_key).filter(can_have_index) else { continue };
        let indexes = index.column(name, kind)?;
        let schema = arrow_schema([field]);
        let mut batches = reader.read(&file.data, schema, file.data.all_rows()).await?;
        let mut first_row = 0;
        while let Some(batch) = batches.try_next().await? {
            if !has_rows(&indexes, &indexed_values(batch.column(0), map_key)?, kind, first_row)? {
                let cause = format!("its index on \"{name}\" lacks a value of the data file");
                return Err(Error::damaged_file(&index.location, cause));
            }
            first_row += batch.num_rows() as u32;
        }
    }
    Ok(())
}

fn has_rows(indexes: &ColumnReader, values: &ArrayRef, kind: &Kind, first_row: u32) -> Result<bool> {
    let mut rows_by_value: HashMap<_, RoaringBitmap> = HashMap::new();
    for row in 0..values.len() {
        rows_by_value.entry(Value::at(values, row, kind)?).or_default().insert(first_row + row as u32);
    }
    for (value, rows) in rows_by_value {
        let is_in_filter = value.is_none_or(|value| indexes.may_contain(value));
        if !is_in_filter || indexes.rows_with([value])?.is_some_and(|indexed| !rows.is_subset(&indexed)) {
            return Ok(false);
        }
    }
    Ok(true)
}
