//! Prints values as Java does. That decides the names of partition folders, and the text in system tables.

use chrono::{DateTime, Datelike, NaiveDateTime, Timelike};
use datafusion::arrow::datatypes::{Decimal128Type, DecimalType};

use super::datum::Datum;
use super::types::Kind;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum JavaFormat {
    /// `toString` of Java's internal value: a date is a number of days.
    Legacy,
    /// A SQL cast to text.
    Cast,
}

pub(crate) fn java_text(value: &Datum, kind: &Kind, java_format: JavaFormat) -> String {
    let legacy = java_format == JavaFormat::Legacy;
    match (value, kind) {
        (Datum::Null, _) => "null".to_owned(),
        (Datum::Bytes(bytes), _) => String::from_utf8_lossy(bytes).into_owned(),
        (Datum::Float(value), Kind::Float) => {
            float(*value, format!("{:?}", *value as f32), format!("{:E}", *value as f32))
        }
        (Datum::Float(value), _) => float(*value, format!("{value:?}"), format!("{value:E}")),
        (Datum::Integer(value), Kind::Boolean) => (*value != 0).to_string(),
        (Datum::Integer(value), Kind::Decimal { scale, .. }) => {
            Decimal128Type::format_decimal(*value, 38, *scale as i8)
        }
        (Datum::Integer(days), Kind::Date) if !legacy => date(date_time(days * 86_400_000_000_000)),
        (Datum::Integer(millis), Kind::Time(precision)) if !legacy => {
            let digits = format!("{:03}", millis % 1000);
            let shown = digits.trim_end_matches('0').len().max(1).min(usize::from(*precision));
            with_fraction(date_time(millis * 1_000_000).format("%H:%M:%S").to_string(), &digits[..shown])
        }
        (Datum::Integer(nanos), Kind::Timestamp(precision) | Kind::TimestampLtz(precision)) => {
            let at = date_time(*nanos);
            let digits = format!("{:09}", at.nanosecond());
            let significant = digits.trim_end_matches('0').len();
            match (java_format, at.second(), significant) {
                (JavaFormat::Legacy, 0, 0) => format!("{}T{}", date(at), at.format("%H:%M")),
                (JavaFormat::Legacy, ..) => with_fraction(
                    format!("{}T{}", date(at), at.format("%H:%M:%S")),
                    &digits[..significant.next_multiple_of(3)],
                ),
                (JavaFormat::Cast, ..) => with_fraction(
                    format!("{} {}", date(at), at.format("%H:%M:%S")),
                    &digits[..significant.max(usize::from(*precision))],
                ),
            }
        }
        (Datum::Integer(value), _) => value.to_string(),
    }
}

fn float(value: f64, plain: String, scientific: String) -> String {
    match value {
        f64::INFINITY => "Infinity".to_owned(),
        f64::NEG_INFINITY => "-Infinity".to_owned(),
        _ if value.is_nan() || value == 0.0 || (1e-3..1e7).contains(&value.abs()) => plain,
        _ if scientific.contains('.') => scientific,
        _ => scientific.replace('E', ".0E"),
    }
}

fn date_time(nanos: i128) -> NaiveDateTime {
    let seconds = nanos.div_euclid(1_000_000_000) as i64;
    let nanos = nanos.rem_euclid(1_000_000_000) as u32;
    DateTime::from_timestamp(seconds, nanos).unwrap_or_default().naive_utc()
}

fn date(at: NaiveDateTime) -> String {
    format!("{:04}-{:02}-{:02}", at.year(), at.month(), at.day())
}

fn with_fraction(whole: String, digits: &str) -> String {
    if digits.is_empty() { whole } else { format!("{whole}.{digits}") }
}
