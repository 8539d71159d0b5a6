//! Encodes primary keys in a form that compares quickly: a 128-bit prefix, and Arrow's row format for keys that are
//! longer. `chunk` sorts records by it, and `runs` uses it to cut sorted runs at the same key.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, ArrowPrimitiveType, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{Date32Type, Int8Type, Int16Type, Int32Type, Int64Type};
use datafusion::arrow::row::{RowConverter, Rows, SortField};

use crate::error::{Result, error};
use crate::paimon::types::{Field, Kind};

/// The first 16 bytes of a key's sortable form, then the rest. Most keys have no rest.
pub(super) type Key<'a> = (u128, &'a [u8]);

/// The encoded keys of one batch.
pub(super) struct Keys {
    pub prefixes: Vec<u128>,
    /// Present when some key is longer than its prefix.
    pub full_keys: Option<Rows>,
}

impl Keys {
    pub(super) fn get(&self, row: usize) -> Key<'_> {
        (
            self.prefixes[row],
            self.full_keys.as_ref().and_then(|rows| rows.row(row).data().get(16..)).unwrap_or_default(),
        )
    }

    /// Returns whether each key is above the one before it.
    pub(super) fn is_strictly_sorted(&self) -> bool {
        match self.full_keys {
            None => self.prefixes.is_sorted_by(|left, right| left < right),
            Some(_) => (0..self.prefixes.len()).map(|row| self.get(row)).is_sorted_by(|left, right| left < right),
        }
    }

    pub(super) fn is_sorted(&self) -> bool {
        (0..self.prefixes.len()).map(|row| self.get(row)).is_sorted()
    }

    /// Returns how many leading keys of a sorted batch are below the bound.
    pub(super) fn count_below(&self, bound: Key) -> usize {
        let mut low = 0;
        let mut high = self.prefixes.len();
        while low < high {
            let middle = low.midpoint(high);
            if self.get(middle) < bound { low = middle + 1 } else { high = middle }
        }
        low
    }

    /// Returns the memory that the keys take, in bytes.
    pub(super) fn size(&self) -> usize {
        16 * self.prefixes.len() + self.full_keys.as_ref().map_or(0, Rows::size)
    }
}

pub(super) struct KeyEncoder {
    fields: Vec<Field>,
    /// `None` for integer keys that pack into a prefix directly.
    converter: Option<RowConverter>,
}

impl KeyEncoder {
    pub(super) fn new(fields: &[Field]) -> Result<Self> {
        let bits = |field: &Field| match field.kind() {
            _ if field.data_type.nullable => None,
            Kind::TinyInt => Some(8),
            Kind::SmallInt => Some(16),
            Kind::Int | Kind::Date => Some(32),
            Kind::BigInt => Some(64),
            _ => None,
        };
        let fits_in_prefix = fields.iter().map(bits).sum::<Option<u32>>().is_some_and(|bits| bits <= 128);
        let converter = if fits_in_prefix {
            None
        } else {
            Some(RowConverter::new(fields.iter().map(|field| SortField::new(field.kind().column_type())).collect())?)
        };
        Ok(Self { fields: fields.to_vec(), converter })
    }

    pub(super) fn encode(&self, batch: &RecordBatch) -> Result<Keys> {
        let columns = columns_named(batch, self.fields.iter().map(|field| &field.name))?;
        let Some(converter) = &self.converter else {
            let mut prefixes = Vec::new();
            for (column, field) in columns.iter().zip(&self.fields) {
                match field.kind() {
                    Kind::TinyInt => append_to_prefixes::<Int8Type>(column, &mut prefixes),
                    Kind::SmallInt => append_to_prefixes::<Int16Type>(column, &mut prefixes),
                    Kind::Int => append_to_prefixes::<Int32Type>(column, &mut prefixes),
                    Kind::Date => append_to_prefixes::<Date32Type>(column, &mut prefixes),
                    _ => append_to_prefixes::<Int64Type>(column, &mut prefixes),
                }
            }
            return Ok(Keys { prefixes, full_keys: None });
        };
        // No encoded key is a prefix of another, so padding with zeros keeps their order.
        let rows = converter.convert_columns(&columns)?;
        let prefix = |key: &[u8]| {
            let mut padded = [0; 16];
            padded[..key.len().min(16)].copy_from_slice(&key[..key.len().min(16)]);
            u128::from_be_bytes(padded)
        };
        let prefixes = rows.iter().map(|row| prefix(row.data())).collect();
        let has_long_key = rows.iter().any(|row| row.data().len() > 16);
        Ok(Keys { prefixes, full_keys: has_long_key.then_some(rows) })
    }
}

/// Appends an integer column to the low bits of each prefix, shifted so that negative values sort first.
fn append_to_prefixes<T: ArrowPrimitiveType<Native: Into<i64>>>(column: &ArrayRef, prefixes: &mut Vec<u128>) {
    let bits = 8 * size_of::<T::Native>();
    let shifted = |value: &T::Native| u128::from(((*value).into() as u64).wrapping_add(1 << (bits - 1)));
    let values = column.as_primitive::<T>().values().iter().map(shifted);
    if prefixes.is_empty() {
        return prefixes.extend(values);
    }
    for (prefix, value) in prefixes.iter_mut().zip(values) {
        *prefix = *prefix << bits | value;
    }
}

pub(super) fn columns_named<'a>(
    batch: &RecordBatch,
    names: impl IntoIterator<Item = &'a String>,
) -> Result<Vec<ArrayRef>> {
    let column = |name: &String| {
        batch
            .column_by_name(name)
            .map(Arc::clone)
            .ok_or_else(|| error!(Engine, "a merge did not read column \"{name}\""))
    };
    names.into_iter().map(column).collect()
}
