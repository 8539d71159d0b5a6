//! The Arrow type of each Paimon type.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field as ArrowField, Fields, Schema, SchemaRef, TimeUnit};
use serde_json::json;

use super::types::{Field, Kind, Type};

pub(crate) const EXTENSION_NAME: &str = "ARROW:extension:name";
pub(crate) const EXTENSION_METADATA: &str = "ARROW:extension:metadata";
pub(crate) const VARIANT_EXTENSION: &str = "arrow.parquet.variant";
pub(crate) const WKB_EXTENSION: &str = "geoarrow.wkb";

pub(crate) fn arrow_schema<'a>(fields: impl IntoIterator<Item = &'a Field>) -> SchemaRef {
    Arc::new(Schema::new(fields.into_iter().map(Field::to_arrow).collect::<Fields>()))
}

pub(crate) fn time_unit(precision: u8) -> TimeUnit {
    match precision {
        0..=3 => TimeUnit::Millisecond,
        4..=6 => TimeUnit::Microsecond,
        _ => TimeUnit::Nanosecond,
    }
}

pub(crate) fn nanos_per(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

impl Field {
    /// This field as a column. Text columns are string views, as DataFusion reads them from Parquet.
    pub(crate) fn to_arrow(&self) -> ArrowField {
        self.data_type.to_arrow(&self.name).with_data_type(self.kind().column_type())
    }
}

impl Kind {
    pub(crate) fn column_type(&self) -> DataType {
        if self.is_text() { DataType::Utf8View } else { self.nested_type() }
    }

    /// The names of list and map parts are Parquet's, so that nested columns are read with no conversion.
    fn nested_type(&self) -> DataType {
        let map = |key: &Type, value: &Type| {
            let entry = Fields::from(vec![key.to_arrow("key").with_nullable(false), value.to_arrow("value")]);
            DataType::Map(Arc::new(ArrowField::new_struct("key_value", entry, false)), false)
        };
        match self {
            Self::Boolean => DataType::Boolean,
            Self::TinyInt => DataType::Int8,
            Self::SmallInt => DataType::Int16,
            Self::Int => DataType::Int32,
            Self::BigInt => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale as i8),
            Self::Char(_) | Self::VarChar(_) => DataType::Utf8,
            Self::Binary(_) | Self::VarBinary(_) | Self::Geometry { .. } | Self::Geography { .. } => DataType::Binary,
            Self::Date => DataType::Date32,
            Self::Time(_) => DataType::Time32(TimeUnit::Millisecond),
            Self::Timestamp(precision) => DataType::Timestamp(time_unit(*precision), None),
            Self::TimestampLtz(precision) => DataType::Timestamp(time_unit(*precision), Some("UTC".into())),
            Self::Variant => DataType::Struct(
                ["metadata", "value"].map(|name| ArrowField::new(name, DataType::Binary, false)).into_iter().collect(),
            ),
            Self::Array(element) => DataType::List(Arc::new(element.to_arrow("element"))),
            Self::Multiset(element) => map(element, &Self::Int.required()),
            Self::Map(key, value) => map(key, value),
            Self::Row(fields) => {
                DataType::Struct(fields.iter().map(|field| field.data_type.to_arrow(&field.name)).collect())
            }
            Self::Unknown(_) => DataType::Null,
        }
    }
}

impl Type {
    fn to_arrow(&self, name: &str) -> ArrowField {
        let extension = match &self.kind {
            Kind::Variant => Some((VARIANT_EXTENSION, String::new())),
            Kind::Geometry { crs } => Some((WKB_EXTENSION, json!({"crs": crs}).to_string())),
            Kind::Geography { crs, algorithm } => {
                Some((WKB_EXTENSION, json!({"crs": crs, "edges": algorithm}).to_string()))
            }
            _ => None,
        };
        let metadata = extension.map_or_else(HashMap::new, |(name, metadata)| {
            HashMap::from([(EXTENSION_NAME.to_owned(), name.to_owned()), (EXTENSION_METADATA.to_owned(), metadata)])
        });
        ArrowField::new(name, self.kind.nested_type(), self.nullable).with_metadata(metadata)
    }
}
