//! Tells which types and values Java reads back unchanged from ORC and Avro. Files with any others are Parquet.

use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, TimeUnit, TimestampMicrosecondType, TimestampMillisecondType, TimestampNanosecondType,
};

use crate::paimon::config::EncodingConfig;
use crate::paimon::data_format::DataFormat;
use crate::paimon::types::{Field, Kind, MAX_LENGTH};

fn is_parquet_only(kind: &Kind) -> bool {
    kind.is_spatial() || matches!(kind, Kind::Variant | Kind::Unknown(_))
}

pub(super) fn orc_has_types(fields: &[Field], config: &EncodingConfig) -> bool {
    // Under the legacy option, Java shifts a stored instant by the time zone of whichever JVM reads it.
    let is_lacking = |kind: &Kind| {
        is_parquet_only(kind) || (config.has_legacy_orc_instants && matches!(kind, Kind::TimestampLtz(_)))
    };
    fields.iter().all(|field| field.find(&is_lacking).is_none())
}

pub(super) fn avro_has_types(fields: &[Field]) -> bool {
    let is_lacking = |kind: &Kind| match kind {
        Kind::Time(4..) | Kind::Timestamp(7..) | Kind::TimestampLtz(7..) => true,
        Kind::Row(fields) => !fields.iter().all(has_avro_name),
        other => is_parquet_only(other),
    };
    fields.iter().all(|field| has_avro_name(field) && field.find(&is_lacking).is_none())
}

fn has_avro_name(field: &Field) -> bool {
    let name = &field.name;
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
}

/// Returns whether ORC or Avro, which has the column's type, also holds each of its values.
pub(super) fn holds_values(format: DataFormat, kind: &Kind, column: &ArrayRef) -> bool {
    let is_orc = format == DataFormat::Orc;
    let holds_entries = |key: &Kind, value: &Kind| {
        let map = column.as_map();
        holds_values(format, key, &items(map.keys(), map.offsets()))
            && holds_values(format, value, &items(map.values(), map.offsets()))
    };
    match kind {
        // A merged sum may pass its precision, and would be read as NULL.
        Kind::Decimal { precision, .. } => {
            column.as_primitive::<Decimal128Type>().validate_decimal_precision(*precision).is_ok()
        }
        // ORC's readers cut text to its declared length, and take trailing spaces for a CHAR's padding.
        Kind::Char(length) if is_orc => all_texts(column, |text| fits(text, *length) && !text.ends_with(' ')),
        Kind::VarChar(length) if is_orc && *length != MAX_LENGTH => all_texts(column, |text| fits(text, *length)),
        Kind::Timestamp(_) | Kind::TimestampLtz(_) if is_orc => !has_last_second_of_1969(column),
        Kind::Array(element) => {
            let list = column.as_list::<i32>();
            holds_values(format, &element.kind, &items(list.values(), list.offsets()))
        }
        Kind::Map(key, value) => holds_entries(&key.kind, &value.kind),
        Kind::Multiset(element) => holds_entries(&element.kind, &Kind::Int),
        Kind::Row(fields) => {
            let mut parts = fields.iter().zip(column.as_struct().columns());
            parts.all(|(field, part)| holds_values(format, field.kind(), part))
        }
        _ => true,
    }
}

/// Returns the part of a list's or a map's child that its offsets cover.
pub(super) fn items(child: &ArrayRef, offsets: &[i32]) -> ArrayRef {
    let start = offsets.first().map_or(0, |offset| *offset as usize);
    let end = offsets.last().map_or(0, |offset| *offset as usize);
    child.slice(start, end - start)
}

fn fits(text: &str, length: u32) -> bool {
    text.len() <= length as usize || text.chars().count() <= length as usize
}

fn all_texts(column: &ArrayRef, test: impl Fn(&str) -> bool) -> bool {
    match column.as_string_view_opt() {
        Some(views) => views.iter().flatten().all(test),
        None => column.as_string::<i32>().iter().flatten().all(test),
    }
}

/// ORC rounds seconds towards zero, so it stores that second's fractions as those of the next one.
fn has_last_second_of_1969(column: &ArrayRef) -> bool {
    let is_in = |range: Range<i64>| move |value: Option<i64>| value.is_some_and(|value| range.contains(&value));
    match column.data_type() {
        DataType::Timestamp(TimeUnit::Millisecond, _) => {
            column.as_primitive::<TimestampMillisecondType>().iter().any(is_in(-999..0))
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            column.as_primitive::<TimestampMicrosecondType>().iter().any(is_in(-999_999..0))
        }
        _ => column.as_primitive::<TimestampNanosecondType>().iter().any(is_in(-999_999_999..0)),
    }
}
