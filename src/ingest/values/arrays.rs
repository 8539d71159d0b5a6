//! Builds an Arrow column from converted values. `rows` and `batches` call it once for each column.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, ListArray, MapArray, StringArray,
    StringViewArray, StructArray,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::{DataType, Field as ArrowField};
use parquet::variant::json_to_variant;

use super::value::Value;
use crate::error::{Result, bail};
use crate::files::{convert, relabel, strict_cast};
use crate::paimon::arrow_types::VARIANT_EXTENSION;

/// Builds a column from the values that a converter gave for this field's type.
pub(in crate::ingest) fn build(values: Vec<Value>, field: &ArrowField) -> Result<ArrayRef> {
    let integers = || values.iter().map(|value| if let Value::Integer(value) = value { Some(*value) } else { None });
    let texts = || values.iter().map(|value| if let Value::Text(text) = value { Some(&**text) } else { None });
    let data_type = field.data_type();
    Ok(match data_type {
        _ if field.extension_type_name() == Some(VARIANT_EXTENSION) => {
            convert(&json_to_variant(&(Arc::new(texts().collect::<StringArray>()) as ArrayRef))?.into(), field)?
        }
        DataType::Boolean => Arc::new(integers().map(|value| value.map(|value| value != 0)).collect::<BooleanArray>()),
        DataType::Utf8 => Arc::new(texts().collect::<StringArray>()),
        DataType::Utf8View => Arc::new(texts().collect::<StringViewArray>()),
        DataType::Binary => Arc::new(
            values
                .iter()
                .map(|value| if let Value::Bytes(bytes) = value { Some(bytes) } else { None })
                .collect::<BinaryArray>(),
        ),
        DataType::Float32 | DataType::Float64 => {
            let floats: Float64Array =
                values.iter().map(|value| if let Value::Float(value) = value { Some(*value) } else { None }).collect();
            strict_cast(&(Arc::new(floats) as ArrayRef), data_type)?
        }
        DataType::Decimal128(..) => {
            let decimals: Decimal128Array = values
                .iter()
                .map(|value| if let Value::Decimal(value) = value { Some(*value) } else { None })
                .collect();
            Arc::new(decimals.with_data_type(data_type.clone()))
        }
        DataType::List(_) | DataType::Map(..) | DataType::Struct(_) => nested(values, data_type)?,
        _ => {
            let integers: ArrayRef = Arc::new(integers().collect::<Int64Array>());
            match data_type {
                DataType::Date32 | DataType::Time32(_) => {
                    relabel(&strict_cast(&integers, &DataType::Int32)?, data_type)?
                }
                DataType::Timestamp(..) => relabel(&integers, data_type)?,
                _ => strict_cast(&integers, data_type)?,
            }
        }
    })
}

fn nested(values: Vec<Value>, data_type: &DataType) -> Result<ArrayRef> {
    let nulls: NullBuffer = values.iter().map(|value| !matches!(value, Value::Null)).collect();
    let rows: Vec<_> =
        values.into_iter().map(|value| if let Value::Parts(parts) = value { parts } else { Vec::new() }).collect();
    let offsets = |step: usize| OffsetBuffer::from_lengths(rows.iter().map(|parts| parts.len() / step));
    Ok(match data_type {
        DataType::List(element) => {
            let offsets = offsets(1);
            Arc::new(ListArray::try_new(
                Arc::clone(element),
                offsets,
                build(rows.into_iter().flatten().collect(), element)?,
                Some(nulls),
            )?)
        }
        DataType::Map(entry, sorted) if let DataType::Struct(parts) = entry.data_type() => {
            let offsets = offsets(2);
            let mut sides = [Vec::new(), Vec::new()];
            for (index, value) in rows.into_iter().flatten().enumerate() {
                sides[index % 2].push(value);
            }
            let columns =
                sides.into_iter().zip(parts).map(|(values, part)| build(values, part)).collect::<Result<_>>()?;
            Arc::new(MapArray::try_new(
                Arc::clone(entry),
                offsets,
                StructArray::try_new(parts.clone(), columns, None)?,
                Some(nulls),
                *sorted,
            )?)
        }
        DataType::Struct(fields) => {
            let mut rows: Vec<_> = rows.into_iter().map(Vec::into_iter).collect();
            let columns = fields
                .iter()
                .map(|field| build(rows.iter_mut().map(|row| row.next().unwrap_or_default()).collect(), field));
            Arc::new(StructArray::try_new(fields.clone(), columns.collect::<Result<_>>()?, Some(nulls))?)
        }
        other => bail!(Engine, "{other} has no parts"),
    })
}
