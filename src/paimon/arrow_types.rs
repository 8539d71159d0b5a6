//! Maps Paimon types to the Arrow types that scans return, and Arrow types to Paimon types for new columns.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field as ArrowField, Fields, Schema, SchemaRef, TimeUnit};
use datafusion::common::config::ConfigOptions;
use serde_json::json;

use super::type_grammar::atomic;
use super::types::{DEFAULT_CRS, Field, Kind, Type};
use crate::error::{Result, bail};

pub(crate) const EXTENSION_NAME: &str = "ARROW:extension:name";
pub(crate) const EXTENSION_METADATA: &str = "ARROW:extension:metadata";
pub(crate) const VARIANT_EXTENSION: &str = "arrow.parquet.variant";
pub(crate) const WKB_EXTENSION: &str = "geoarrow.wkb";

pub(crate) fn arrow_schema<'a>(fields: impl IntoIterator<Item = &'a Field>) -> SchemaRef {
    Arc::new(Schema::new(fields.into_iter().map(Field::to_arrow).collect::<Fields>()))
}

/// Returns whether this is the type of a `TIMESTAMP_LTZ`.
pub(crate) fn is_instant(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(_, Some(zone)) if &**zone == "UTC")
}

/// Returns whether a value of this type may need a time zone to become an instant.
pub(crate) fn is_wall_clock(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_wall_clock(values),
        other => {
            other.is_string() || matches!(other, DataType::Timestamp(_, None) | DataType::Date32 | DataType::Date64)
        }
    }
}

/// Returns the session's time zone, unless that is UTC.
pub(crate) fn non_utc_time_zone(config: &ConfigOptions) -> Option<&str> {
    config.execution.time_zone.as_deref().filter(|zone| !["UTC", "Etc/UTC", "+00:00", "+00", "Z"].contains(zone))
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

/// Returns the column that holds all values of an Arrow field. It and its parts are nullable, and have no ids yet.
pub(crate) fn field_from_arrow(field: &ArrowField) -> Result<Field> {
    let kind = kind_from_arrow(field, field.data_type())
        .map_err(|error| error.context(format_args!("column \"{}\"", field.name())))?;
    Ok(Field::new(0, field.name(), kind.nullable()))
}

fn kind_from_arrow(field: &ArrowField, data_type: &DataType) -> Result<Kind> {
    let part = |part: &ArrowField| kind_from_arrow(part, part.data_type()).map(|kind| Box::new(kind.nullable()));
    let digits = |unit: &TimeUnit| (9 - nanos_per(*unit).ilog10() as u8).max(3);
    Ok(match data_type {
        _ if field.extension_type_name() == Some(VARIANT_EXTENSION) => Kind::Variant,
        _ if field.extension_type_name().is_some_and(|name| name.starts_with("geoarrow.")) => spatial_kind(field)?,
        DataType::Boolean => Kind::Boolean,
        DataType::Int8 => Kind::TinyInt,
        DataType::Int16 | DataType::UInt8 => Kind::SmallInt,
        DataType::Int32 | DataType::UInt16 => Kind::Int,
        DataType::Int64 | DataType::UInt32 => Kind::BigInt,
        DataType::UInt64 => Kind::Decimal { precision: 20, scale: 0 },
        DataType::Float16 | DataType::Float32 => Kind::Float,
        DataType::Float64 => Kind::Double,
        DataType::Decimal32(precision, scale)
        | DataType::Decimal64(precision, scale)
        | DataType::Decimal128(precision, scale)
        | DataType::Decimal256(precision, scale) => atomic("DECIMAL", &[precision.to_string(), scale.to_string()])?,
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => Kind::STRING,
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => Kind::BYTES,
        DataType::Date32 | DataType::Date64 => Kind::Date,
        DataType::Time32(_) | DataType::Time64(_) => Kind::Time(3),
        DataType::Timestamp(unit, None) => Kind::Timestamp(digits(unit)),
        DataType::Timestamp(unit, Some(_)) => Kind::TimestampLtz(digits(unit)),
        DataType::Dictionary(_, values) => kind_from_arrow(field, values)?,
        DataType::List(element)
        | DataType::LargeList(element)
        | DataType::FixedSizeList(element, _)
        | DataType::ListView(element) => Kind::Array(part(element)?),
        DataType::Map(entry, _)
            if let DataType::Struct(parts) = entry.data_type()
                && let [key, value] = &parts[..] =>
        {
            Kind::Map(part(key)?, part(value)?)
        }
        DataType::Struct(fields) => {
            Kind::Row(fields.iter().map(|field| field_from_arrow(field)).collect::<Result<_>>()?)
        }
        other => bail!(Unsupported, "Paimon has no type for {other}; cast the value to another type"),
    })
}

/// Returns the type that GeoArrow metadata describes. A value without a coordinate system has the default one.
pub(crate) fn spatial_kind(field: &ArrowField) -> Result<Kind> {
    let metadata: serde_json::Value =
        serde_json::from_str(field.extension_type_metadata().unwrap_or_default()).unwrap_or_default();
    let crs = crs_of(&metadata).unwrap_or_else(|| DEFAULT_CRS.to_owned());
    match metadata["edges"].as_str().filter(|edges| *edges != "planar") {
        Some(edges) => atomic("GEOGRAPHY", &[crs, edges.to_owned()]),
        None => atomic("GEOMETRY", &[crs]),
    }
}

/// Returns the coordinate system in GeoArrow's or GeoParquet's description of a column.
pub(crate) fn crs_of(column: &serde_json::Value) -> Option<String> {
    match &column["crs"] {
        serde_json::Value::Null => None,
        serde_json::Value::String(crs) => Some(crs.clone()),
        projjson => Some(match (projjson["id"]["authority"].as_str(), &projjson["id"]["code"]) {
            (Some(authority), code) => format!("{authority}:{}", code.to_string().trim_matches('"')),
            _ => projjson.to_string(),
        }),
    }
}

/// Returns, for each wanted field of a struct, the index of the given field that fills it.
///
/// Fields go by name, in any case, or else by position. A mix of the two is refused, because it would swap values.
pub(crate) fn match_struct_fields(given: &Fields, wanted: &Fields) -> Result<Vec<usize>> {
    let find = |name: &String| {
        let in_any_case = || given.iter().position(|field| field.name().to_lowercase() == name.to_lowercase());
        given.find(name).map(|(index, _)| index).or_else(in_any_case)
    };
    let by_name: Vec<_> = wanted.iter().map(|field| find(field.name())).collect();
    let distinct: std::collections::BTreeSet<_> = by_name.iter().flatten().collect();
    if distinct.len() == wanted.len() {
        return Ok(by_name.into_iter().flatten().collect());
    }
    if let Some((_, field)) =
        wanted.iter().enumerate().find(|(index, _)| by_name[*index].is_some_and(|found| found != *index))
    {
        let names = |fields: &Fields| fields.iter().map(|field| field.name().as_str()).collect::<Vec<_>>().join(", ");
        bail!(
            Invalid,
            "the fields ({}) match ({}) neither by name nor by position, as \"{}\" is in another place; use the column's names",
            names(given),
            names(wanted),
            field.name()
        );
    }
    Ok((0..wanted.len()).collect())
}
