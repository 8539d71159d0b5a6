//! Builds the Parquet schema that Java Paimon gives a file, field ids included, and the Arrow fields that line up with
//! it. `write` encodes files with them.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field as ArrowField, FieldRef, TimeUnit as ArrowUnit};
use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::schema::types::{SchemaDescriptor, Type as Node, TypePtr};

use crate::error::{Result, bail};
use crate::paimon::arrow_types::VARIANT_EXTENSION;
use crate::paimon::datum::decimal_bytes;
use crate::paimon::types::{Child, DEFAULT_CRS, Field, Kind, Type, child_id};

/// The Arrow writer has no INT96. Twelve plain bytes are encoded the same way, so a file is written
/// with those, and its footer then says INT96.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum NanosecondEncoding {
    AsBytes,
    AsInt96,
}

pub(super) fn parquet_schema(fields: &[Field], nanoseconds: NanosecondEncoding) -> Result<SchemaDescriptor> {
    let root = Node::group_type_builder("paimon_schema").with_fields(named_nodes(fields, nanoseconds)?).build()?;
    Ok(SchemaDescriptor::new(Arc::new(root)))
}

fn named_nodes(fields: &[Field], nanoseconds: NanosecondEncoding) -> Result<Vec<TypePtr>> {
    fields
        .iter()
        .map(|field| {
            NodeBuilder { field_id: field.id, depth: 1, nanoseconds }.node(&field.name, field.id, &field.data_type)
        })
        .collect()
}

/// Builds Parquet nodes at some depth below the nearest named field. That field's id and the depth give list elements
/// and map entries their ids.
#[derive(Clone, Copy)]
struct NodeBuilder {
    field_id: i32,
    depth: i32,
    nanoseconds: NanosecondEncoding,
}

impl NodeBuilder {
    fn node(self, name: &str, id: i32, data_type: &Type) -> Result<TypePtr> {
        let repetition = if data_type.nullable { Repetition::OPTIONAL } else { Repetition::REQUIRED };
        let group = |logical, fields| {
            Ok(Arc::new(
                Node::group_type_builder(name)
                    .with_id(Some(id))
                    .with_repetition(repetition)
                    .with_logical_type(logical)
                    .with_fields(fields)
                    .build()?,
            ))
        };
        let repeated = |name, fields| {
            Node::group_type_builder(name)
                .with_repetition(Repetition::REPEATED)
                .with_fields(fields)
                .build()
                .map(|node| vec![Arc::new(node)])
        };
        let part = |name, child, part: &Type| {
            Self { depth: self.depth + 1, ..self }.node(name, child_id(self.field_id, self.depth, child), part)
        };
        let map = |key: &Type, value| {
            let entry =
                vec![part("key", Child::Key, &key.kind.clone().required())?, part("value", Child::Value, value)?];
            group(Some(LogicalType::Map), repeated("key_value", entry)?)
        };
        match &data_type.kind {
            Kind::Array(element) => {
                group(Some(LogicalType::List), repeated("list", vec![part("element", Child::Value, element)?])?)
            }
            Kind::Map(key, value) => map(key, value),
            Kind::Multiset(element) => map(element, &Kind::Int.required()),
            Kind::Row(fields) => group(None, named_nodes(fields, self.nanoseconds)?),
            Kind::Variant => group(
                None,
                vec![
                    self.node("value", 0, &Kind::BYTES.required())?,
                    self.node("metadata", 1, &Kind::BYTES.required())?,
                ],
            ),
            kind => {
                let (physical, logical) = self.primitive(kind)?;
                let mut builder = Node::primitive_type_builder(name, physical)
                    .with_id(Some(id))
                    .with_repetition(repetition)
                    .with_logical_type(logical);
                if let Kind::Decimal { precision, scale } = *kind {
                    builder = builder.with_precision(precision.into()).with_scale(scale.into());
                }
                let length =
                    if let Kind::Decimal { precision, .. } = *kind { decimal_bytes(precision) as i32 } else { 12 };
                Ok(Arc::new(
                    builder
                        .with_length(if physical == Physical::FIXED_LEN_BYTE_ARRAY { length } else { -1 })
                        .build()?,
                ))
            }
        }
    }

    fn primitive(self, kind: &Kind) -> Result<(Physical, Option<LogicalType>)> {
        let unless_default = |crs: &String| (crs != DEFAULT_CRS).then(|| crs.clone());
        Ok(match kind {
            Kind::Boolean => (Physical::BOOLEAN, None),
            Kind::TinyInt => (Physical::INT32, Some(LogicalType::integer(8, true))),
            Kind::SmallInt => (Physical::INT32, Some(LogicalType::integer(16, true))),
            Kind::Int => (Physical::INT32, None),
            Kind::BigInt => (Physical::INT64, None),
            Kind::Float => (Physical::FLOAT, None),
            Kind::Double => (Physical::DOUBLE, None),
            Kind::Decimal { precision, scale } => {
                let physical = match precision {
                    ..=9 => Physical::INT32,
                    10..=18 => Physical::INT64,
                    _ => Physical::FIXED_LEN_BYTE_ARRAY,
                };
                (physical, Some(LogicalType::decimal((*scale).into(), (*precision).into())))
            }
            Kind::Char(_) | Kind::VarChar(_) => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
            Kind::Binary(_) | Kind::VarBinary(_) => (Physical::BYTE_ARRAY, None),
            Kind::Date => (Physical::INT32, Some(LogicalType::Date)),
            Kind::Time(_) => (Physical::INT32, Some(LogicalType::time(true, TimeUnit::MILLIS))),
            Kind::Timestamp(7..) | Kind::TimestampLtz(7..) if self.nanoseconds == NanosecondEncoding::AsInt96 => {
                (Physical::INT96, None)
            }
            Kind::Timestamp(7..) | Kind::TimestampLtz(7..) => (Physical::FIXED_LEN_BYTE_ARRAY, None),
            Kind::Timestamp(precision) | Kind::TimestampLtz(precision) => {
                let unit = if *precision <= 3 { TimeUnit::MILLIS } else { TimeUnit::MICROS };
                (Physical::INT64, Some(LogicalType::timestamp(matches!(kind, Kind::TimestampLtz(_)), unit)))
            }
            Kind::Geometry { crs } => (Physical::BYTE_ARRAY, Some(LogicalType::geometry(unless_default(crs)))),
            Kind::Geography { crs, algorithm } => (
                Physical::BYTE_ARRAY,
                Some(LogicalType::geography(unless_default(crs), Some(algorithm.to_ascii_uppercase().parse()?))),
            ),
            other => bail!(Unsupported, "type {other} cannot be written"),
        })
    }
}

/// Returns the largest unscaled value that a decimal column's Parquet type holds. For a small precision that is
/// more than the precision allows, and Java's `sum` makes use of it.
pub(crate) fn max_stored_decimal(precision: u8) -> i128 {
    match precision {
        ..=9 => i32::MAX.into(),
        10..=18 => i64::MAX.into(),
        _ => 10_i128.pow(precision.into()) - 1,
    }
}

/// Returns the Arrow field whose leaves line up with the file's.
pub(super) fn stored_field(field: &ArrowField) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Timestamp(ArrowUnit::Nanosecond, _) => DataType::FixedSizeBinary(12),
        DataType::Struct(parts) if field.extension_type_name() == Some(VARIANT_EXTENSION) => {
            DataType::Struct(parts.iter().rev().cloned().collect())
        }
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| stored_field(field)).collect()),
        DataType::List(element) => DataType::List(stored_field(element)),
        DataType::Map(entry, sorted) => DataType::Map(stored_field(entry), *sorted),
        other => other.clone(),
    };
    Arc::new(field.clone().with_data_type(data_type))
}
