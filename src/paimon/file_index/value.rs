//! Converts Arrow values to the form in which Java hashes and stores them in a file index.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;

use crate::error::{Result, bail};
use crate::paimon::datum::Datum;
use crate::paimon::types::Kind;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Value<'a> {
    /// An integer, a boolean, a count of days or of a unit of time, or the sign-extended bits of a float.
    Number(i64),
    Bytes(&'a [u8]),
}

impl<'a> Value<'a> {
    /// Returns one value of a column as an index of this type holds it, or `None` for NULL.
    pub(crate) fn at(array: &'a dyn Array, row: usize, kind: &Kind) -> Result<Option<Self>> {
        if array.is_null(row) {
            return Ok(None);
        }
        Ok(Some(match array.data_type() {
            DataType::Utf8View => Self::Bytes(array.as_string_view().value(row).as_bytes()),
            DataType::Utf8 => Self::Bytes(array.as_string::<i32>().value(row).as_bytes()),
            DataType::Binary => Self::Bytes(array.as_binary::<i32>().value(row)),
            _ => Self::Number(number(&Datum::from_array(array, row)?, kind)?),
        }))
    }
}

fn number(datum: &Datum, kind: &Kind) -> Result<i64> {
    Ok(match (datum, kind) {
        (Datum::Integer(nanos), Kind::Timestamp(..=3) | Kind::TimestampLtz(..=3)) => nanos.div_euclid(1_000_000) as i64,
        // Java keeps no nanoseconds.
        (Datum::Integer(nanos), Kind::Timestamp(_) | Kind::TimestampLtz(_)) => nanos.div_euclid(1_000) as i64,
        (Datum::Integer(value), _) => *value as i64,
        // Java gives every NaN the same bits.
        (Datum::Float(value), Kind::Float) if value.is_nan() => 0x7fc0_0000,
        (Datum::Float(value), _) if value.is_nan() => 0x7ff8_0000_0000_0000,
        (Datum::Float(value), Kind::Float) => ((*value as f32).to_bits() as i32).into(),
        (Datum::Float(value), _) => value.to_bits() as i64,
        _ => bail!(Engine, "a file index cannot hold a value of type {kind}"),
    })
}

/// Returns what an index holds for each row: the column itself, or each map's first value under the key.
pub(crate) fn indexed_values(column: &ArrayRef, map_key: Option<&str>) -> Result<ArrayRef> {
    let Some(key) = map_key else { return Ok(Arc::clone(column)) };
    let maps = column.as_map();
    let keys = maps.keys().as_string::<i32>();
    let entry_of = |(row, range): (usize, &[i32])| {
        let mut entries = if maps.is_valid(row) { range[0] as u32..range[1] as u32 } else { 0..0 };
        entries.find(|entry| keys.value(*entry as usize) == key)
    };
    let entries: UInt32Array = maps.offsets().windows(2).enumerate().map(entry_of).collect();
    Ok(take(maps.values(), &entries, None)?)
}
