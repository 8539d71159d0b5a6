//! Turns ORC's statistics into bounds that are safe to prune by: those of a file's stripes, and those that Java copied
//! from the file into its manifest entry.

use bytes::Bytes;
use orc_rust::proto::ColumnStatistics;
use orc_rust::proto::r#type::Kind as TypeKind;

use super::tail::OrcTail;
use crate::files::column_mapping::Origin;
use crate::files::data_file::DataFile;
use crate::paimon::datum::Datum;
use crate::paimon::manifest::Bounds;
use crate::paimon::schema::TableSchema;
use crate::paimon::types::{Field, Kind};

const NANOS_PER_MILLI: i128 = 1_000_000;
const NANOS_PER_DAY: i128 = 86_400_000_000_000;
/// The first full year of the Gregorian calendar.
const START_OF_1583: i128 = -141_349 * NANOS_PER_DAY;

impl OrcTail {
    /// Returns the bounds of one of the table's columns in each stripe.
    pub(crate) fn bounds(&self, file: &DataFile, field: &Field) -> Vec<Bounds> {
        let unknown = vec![Bounds::UNKNOWN; self.stripes.len()];
        let known = Origin::of(&file.naming).children();
        let stored =
            self.metadata.root_data_type().children().iter().find_map(|column| match known.get(column.name())? {
                (id, origin) if *id == Some(field.id) => Some((column.data_type().column_index(), *origin)),
                _ => None,
            });
        let Some((column, Origin::Kind(written))) = stored else { return unknown };
        if !self.has_sound_bounds || !written.is_ordered() || file.partition_value(field).is_some() {
            return unknown;
        }
        let bounds = self.stripes.iter().map(|stripe| {
            let statistics = stripe.statistics.get(column)?;
            let nulls = (stripe.rows.len() as u64).checked_sub(statistics.number_of_values?)?;
            let (min, max) = range(statistics, self.kinds[column], written).unwrap_or((Datum::Null, Datum::Null));
            Some(Bounds { min, max, nulls: Some(nulls as i64) }.widen(written, field.kind()))
        });
        bounds.map(|bounds| bounds.unwrap_or(Bounds::UNKNOWN)).collect()
    }
}

/// Returns a lower and an upper bound.
fn range(statistics: &ColumnStatistics, stored: TypeKind, written: &Kind) -> Option<(Datum, Datum)> {
    let integers = |min: i128, max: i128| Some((Datum::Integer(min), Datum::Integer(max)));
    match (stored, written) {
        (TypeKind::Byte | TypeKind::Short | TypeKind::Int | TypeKind::Long, _) => {
            let values = statistics.int_statistics.as_ref()?;
            integers(values.minimum?.into(), values.maximum?.into())
        }
        (TypeKind::Float | TypeKind::Double, _) => {
            // A NaN hides the values beside it from both bounds, and shows only in the sum. Zeros compare as equal.
            let values = statistics.double_statistics.as_ref()?;
            let min = values.minimum?;
            (!values.sum?.is_nan()).then_some((Datum::Float(if min == 0.0 { -0.0 } else { min }), Datum::Null))
        }
        (TypeKind::String | TypeKind::Varchar | TypeKind::Char, _) => {
            // A bound that was cut to 1,024 bytes is in another field, and so stays unknown.
            let values = statistics.string_statistics.as_ref()?;
            let [min, max] = [&values.minimum, &values.maximum].map(|bound| bound.clone().map(Bytes::from));
            let min = min.map(|min| if stored == TypeKind::Char { unpadded_min(&min) } else { min });
            Some((min.map_or(Datum::Null, Datum::Bytes), max.map_or(Datum::Null, Datum::Bytes)))
        }
        (TypeKind::Decimal, Kind::Decimal { scale, .. }) => {
            let values = statistics.decimal_statistics.as_ref()?;
            integers(unscaled(values.minimum.as_ref()?, *scale)?, unscaled(values.maximum.as_ref()?, *scale)?)
        }
        (TypeKind::Date, _) => {
            let values = statistics.date_statistics.as_ref()?;
            integers(values.minimum?.into(), values.maximum?.into())
        }
        (TypeKind::Timestamp | TypeKind::TimestampInstant, _) => {
            // These are whole milliseconds, and an instant may yet be shifted by a time zone.
            let values = statistics.timestamp_statistics.as_ref()?;
            let margin = if stored == TypeKind::Timestamp { NANOS_PER_MILLI } else { NANOS_PER_DAY };
            let min = i128::from(values.minimum_utc?) * NANOS_PER_MILLI;
            let max = i128::from(values.maximum_utc?) * NANOS_PER_MILLI;
            integers(min - margin, max + margin)
        }
        _ => None,
    }
}

/// Parses a decimal's text, which has no trailing zeros.
fn unscaled(text: &str, scale: u8) -> Option<i128> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let missing_digits = usize::from(scale).checked_sub(fraction.len())?;
    format!("{whole}{fraction}{}", "0".repeat(missing_digits)).parse().ok()
}

/// Returns a lower bound for `CHAR`s without their padding, from the least one with it.
fn unpadded_min(padded: &Bytes) -> Bytes {
    padded.slice(..padded.iter().position(|byte| *byte <= b' ').unwrap_or(padded.len()))
}

/// Returns the bounds in an ORC file's manifest entry, widened until they hold for the values that are read.
pub(crate) fn trusted_manifest_bounds(bounds: Bounds, written: &TableSchema, field: &Field) -> Bounds {
    let Some(stored) = written.fields.iter().find(|stored| stored.id == field.id) else { return bounds };
    let Bounds { min, max, nulls } = bounds;
    let shifted = |bound: &Datum, by: i128| bound.integer().map_or(Datum::Null, |value| Datum::Integer(value + by));
    let (min, max) = match stored.kind() {
        // A NaN can hide a whole row group from them.
        Kind::Float | Kind::Double => (Datum::Null, Datum::Null),
        Kind::Char(_) => (if let Datum::Bytes(min) = min { Datum::Bytes(unpadded_min(&min)) } else { min }, max),
        // Java passes dates and timestamps through its JVM's time zone, and older ones through the Julian calendar.
        Kind::Date => {
            let is_julian = min.integer().is_some_and(|min| min * NANOS_PER_DAY < START_OF_1583);
            let margin = if is_julian { 14 } else { 1 };
            (shifted(&min, -margin), shifted(&max, margin))
        }
        Kind::Timestamp(_) | Kind::TimestampLtz(_) => {
            let is_julian = min.integer().is_some_and(|min| min < START_OF_1583);
            let margin = NANOS_PER_DAY * if is_julian { 14 } else { 2 };
            (shifted(&min, -margin), shifted(&max, margin))
        }
        _ => (min, max),
    };
    Bounds { min, max, nulls }
}
