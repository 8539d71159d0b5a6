//! Defines a single value of an ordered type, as in partitions, keys and bounds, and converts it to and from Arrow.

use std::cmp::Ordering;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal128Array, Float32Array, Float64Array, Int32Array,
    Int64Array, StringViewArray, new_null_array,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
    Time32MillisecondType, TimeUnit, TimestampMicrosecondType, TimestampMillisecondType, TimestampNanosecondType,
};

use super::arrow_types::{nanos_per, time_unit};
use super::types::Kind;
use crate::error::{Result, bail};

/// A value, to be read together with its [`Kind`]. NULL sorts first.
#[derive(Debug, Clone, PartialEq, PartialOrd)]
pub(crate) enum Datum {
    Null,
    /// A boolean, an integer, days since 1970, milliseconds of the day, an unscaled decimal, or
    /// nanoseconds since 1970.
    Integer(i128),
    Float(f64),
    /// Text or binary.
    Bytes(Bytes),
}

impl Datum {
    pub(crate) fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub(crate) fn integer(&self) -> Option<i128> {
        if let Self::Integer(value) = self { Some(*value) } else { None }
    }

    pub(crate) fn float(&self) -> Option<f64> {
        if let Self::Float(value) = self { Some(*value) } else { None }
    }

    pub(crate) fn bytes(&self) -> Option<&[u8]> {
        if let Self::Bytes(value) = self { Some(value) } else { None }
    }

    /// Returns the order of Arrow's sort, and of Java's `Double.compare`.
    pub(crate) fn total_cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Float(left), Self::Float(right)) => left.total_cmp(right),
            _ => self.partial_cmp(other).unwrap_or(Ordering::Equal),
        }
    }

    /// Reads a decimal from big-endian two's complement.
    pub(crate) fn from_be_bytes(bytes: &[u8]) -> Option<Self> {
        let mut wide = [if *bytes.first()? >= 0x80 { 0xff } else { 0 }; 16];
        wide[16_usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
        Some(Self::Integer(i128::from_be_bytes(wide)))
    }

    /// Returns the same value under a wider type, or NULL (unknown) where the types do not compare.
    pub(crate) fn widen(self, from: &Kind, to: &Kind) -> Self {
        let scale = |kind: &Kind| if let Kind::Decimal { scale, .. } = kind { u32::from(*scale) } else { 0 };
        match self {
            _ if !from.widens_to(to) => Self::Null,
            Self::Integer(value) if to.is_float() => Self::Float(value as f64),
            Self::Integer(value) => {
                value.checked_mul(10_i128.pow(scale(to) - scale(from))).map_or(Self::Null, Self::Integer)
            }
            same => same,
        }
    }

    /// One value of a column that has a table's Arrow type.
    pub(crate) fn from_array(array: &dyn Array, row: usize) -> Result<Self> {
        if array.is_null(row) {
            return Ok(Self::Null);
        }
        let bytes = |bytes: &[u8]| Ok(Self::Bytes(Bytes::copy_from_slice(bytes)));
        Ok(Self::Integer(match array.data_type() {
            DataType::Boolean => array.as_boolean().value(row).into(),
            DataType::Int8 => array.as_primitive::<Int8Type>().value(row).into(),
            DataType::Int16 => array.as_primitive::<Int16Type>().value(row).into(),
            DataType::Int32 => array.as_primitive::<Int32Type>().value(row).into(),
            DataType::Int64 => array.as_primitive::<Int64Type>().value(row).into(),
            DataType::Date32 => array.as_primitive::<Date32Type>().value(row).into(),
            DataType::Time32(TimeUnit::Millisecond) => array.as_primitive::<Time32MillisecondType>().value(row).into(),
            DataType::Decimal128(..) => array.as_primitive::<Decimal128Type>().value(row),
            DataType::Timestamp(TimeUnit::Millisecond, _) => {
                i128::from(array.as_primitive::<TimestampMillisecondType>().value(row)) * 1_000_000
            }
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                i128::from(array.as_primitive::<TimestampMicrosecondType>().value(row)) * 1_000
            }
            DataType::Timestamp(TimeUnit::Nanosecond, _) => {
                array.as_primitive::<TimestampNanosecondType>().value(row).into()
            }
            DataType::Float32 => return Ok(Self::Float(array.as_primitive::<Float32Type>().value(row).into())),
            DataType::Float64 => return Ok(Self::Float(array.as_primitive::<Float64Type>().value(row))),
            DataType::Utf8View => return bytes(array.as_string_view().value(row).as_bytes()),
            DataType::Utf8 => return bytes(array.as_string::<i32>().value(row).as_bytes()),
            DataType::Binary => return bytes(array.as_binary::<i32>().value(row)),
            other => bail!(Unsupported, "a value of type {other} cannot be part of a key or a partition"),
        }))
    }

    /// Builds a column. A value that its Arrow type cannot hold becomes NULL.
    pub(crate) fn to_array<'a>(kind: &Kind, values: impl Iterator<Item = &'a Self>) -> Result<ArrayRef> {
        let data_type = kind.column_type();
        let array: ArrayRef = match kind {
            Kind::Boolean => Arc::new(values.map(|value| Some(value.integer()? != 0)).collect::<BooleanArray>()),
            Kind::TinyInt | Kind::SmallInt | Kind::Int | Kind::Date | Kind::Time(_) => {
                Arc::new(values.map(|value| i32::try_from(value.integer()?).ok()).collect::<Int32Array>())
            }
            Kind::BigInt => Arc::new(values.map(|value| i64::try_from(value.integer()?).ok()).collect::<Int64Array>()),
            Kind::Timestamp(precision) | Kind::TimestampLtz(precision) => {
                let unit = i128::from(nanos_per(time_unit(*precision)));
                Arc::new(
                    values.map(|value| i64::try_from(value.integer()?.div_euclid(unit)).ok()).collect::<Int64Array>(),
                )
            }
            Kind::Decimal { .. } => {
                Arc::new(values.map(Self::integer).collect::<Decimal128Array>().with_data_type(data_type.clone()))
            }
            Kind::Float => Arc::new(values.map(|value| Some(value.float()? as f32)).collect::<Float32Array>()),
            Kind::Double => Arc::new(values.map(Self::float).collect::<Float64Array>()),
            Kind::Char(_) | Kind::VarChar(_) => {
                Arc::new(values.map(|value| str::from_utf8(value.bytes()?).ok()).collect::<StringViewArray>())
            }
            Kind::Binary(_) | Kind::VarBinary(_) => Arc::new(values.map(Self::bytes).collect::<BinaryArray>()),
            _ => new_null_array(&data_type, values.count()),
        };
        Ok(cast(&array, &data_type)?)
    }
}

pub(crate) fn compare_rows(left: &[Datum], right: &[Datum]) -> Ordering {
    left.iter()
        .zip(right)
        .map(|(left, right)| left.total_cmp(right))
        .find(|order| order.is_ne())
        .unwrap_or(Ordering::Equal)
}

/// Returns the shortest big-endian two's complement of a decimal, as Java's `BigInteger` gives it.
pub(crate) fn minimal_be_bytes(value: i128) -> Vec<u8> {
    let sign_bits = if value < 0 { value.leading_ones() } else { value.leading_zeros() };
    value.to_be_bytes()[(sign_bits as usize - 1) / 8..].to_vec()
}

/// Returns the fewest bytes that hold every decimal of this precision.
pub(crate) fn decimal_bytes(precision: u8) -> usize {
    minimal_be_bytes(10_i128.pow(precision.into()) - 1).len()
}
