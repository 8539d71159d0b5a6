//! Chooses the Arrow types that ORC columns are decoded as, and turns decoded timestamps and `CHAR`s into the values that
//! Java Paimon reads. What the second step needs travels in the metadata of the decoded fields.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, StringArray};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Field, Int64Type};
use orc_rust::proto::r#type::Kind as TypeKind;
use orc_rust::schema::DataType as OrcType;

use super::zone::Zone;
use crate::error::{Result, error};
use crate::files::convert::relabel;
use crate::files::data_file::Columns;
use crate::paimon::arrow_types::{nanos_per, time_unit};
use crate::paimon::types::Kind;

const STORED_KIND: &str = "orc.kind";
const WRITER_ZONE: &str = "orc.zone";
const NANOS_PER_SECOND: i128 = 1_000_000_000;
/// Seconds are stored from the start of 2015, in the writer's zone for a wall-clock time and in UTC for an instant.
const START_OF_2015: i64 = 1_420_070_400;

/// Returns the field that a column is decoded as. `kinds` has the stored kind of every column of the file.
pub(super) fn decoded_field(name: &str, orc_type: &OrcType, kinds: &[TypeKind], zone: &str) -> Field {
    let part = |name: &str, part: &OrcType| decoded_field(name, part, kinds, zone);
    let data_type = match orc_type {
        OrcType::Struct { children, .. } => {
            DataType::Struct(children.iter().map(|child| part(child.name(), child.data_type())).collect())
        }
        OrcType::List { child, .. } => DataType::List(Arc::new(part("element", child))),
        OrcType::Map { key, value, .. } => {
            let entry = vec![part("key", key).with_nullable(false), part("value", value)];
            DataType::Map(Arc::new(Field::new_struct("entries", entry, false)), false)
        }
        // As nanoseconds in 128 bits, which hold every year.
        OrcType::TimestampWithLocalTimezone { .. } => DataType::Decimal128(38, 9),
        other => other.to_arrow_data_type(),
    };
    let kind = kinds[orc_type.column_index()].as_str_name();
    let metadata = [(STORED_KIND.to_owned(), kind.to_owned()), (WRITER_ZONE.to_owned(), zone.to_owned())];
    Field::new(name, data_type, true).with_metadata(HashMap::from(metadata))
}

/// Returns the values of a decoded column that is not nested and is read as `kind`. Those of other formats pass through.
pub(in crate::files) fn interpret(array: &ArrayRef, field: &Field, kind: &Kind, table: &Columns) -> Result<ArrayRef> {
    let stored = field.metadata().get(STORED_KIND).and_then(|name| TypeKind::from_str_name(name));
    let zone = || Zone::of_stripe(field.metadata().get(WRITER_ZONE).map_or("", String::as_str));
    match stored {
        // The writer pads it to its length.
        Some(TypeKind::Char) => {
            let trimmed = array.as_string::<i32>().iter().map(|text| Some(text?.trim_end_matches(' ')));
            Ok(Arc::new(trimmed.collect::<StringArray>()))
        }
        Some(TypeKind::Timestamp) => {
            let zone = zone()?;
            let epoch_offset = zone.offset_at(START_OF_2015 - zone.offset_at(START_OF_2015));
            timestamps(array, kind, epoch_offset, zone)
        }
        // The legacy writer takes an instant's UTC digits for a wall-clock time in its own zone.
        Some(TypeKind::TimestampInstant) if table.legacy_orc_instants => timestamps(array, kind, 0, zone()?),
        Some(TypeKind::TimestampInstant) => timestamps(array, kind, 0, Zone::Utc),
        _ => Ok(Arc::clone(array)),
    }
}

/// Returns what the zone's clocks showed at each stored time. The column's 2015 began `epoch_offset` seconds before UTC's.
fn timestamps(decoded: &ArrayRef, kind: &Kind, epoch_offset: i64, zone: Zone) -> Result<ArrayRef> {
    let (Kind::Timestamp(precision) | Kind::TimestampLtz(precision)) = kind else {
        return Err(error!(Damaged, "it holds timestamps, and its schema says {kind}"));
    };
    let unit = nanos_per(time_unit(*precision));
    let in_unit = |decoded: i128| {
        let mut seconds = i64::try_from(decoded.div_euclid(NANOS_PER_SECOND)).ok()?;
        let nanos = (decoded - i128::from(seconds) * NANOS_PER_SECOND) as i64;
        // Java rounds the seconds of a time before 1970 up, if it has milliseconds. `orc-rust` has undone that as if the
        // column counted from UTC's 2015, so it is put back and undone for the column's own.
        let was_rounded_up = |seconds: i64| i64::from(seconds < 0 && nanos > 999_999);
        seconds = (seconds + was_rounded_up(seconds)).checked_sub(epoch_offset)?;
        seconds = seconds.checked_sub(was_rounded_up(seconds))?;
        let seconds = seconds.checked_add(zone.offset_at(seconds))?;
        i64::try_from(i128::from(seconds) * i128::from(1_000_000_000 / unit) + i128::from(nanos / unit)).ok()
    };
    let out_of_range = || {
        error!(
            Unsupported,
            "a timestamp lies outside the years that Arrow holds at its precision, which are 1677 to 2262 above 6; leave the column out of the query"
        )
    };
    let values = decoded.as_primitive::<Decimal128Type>();
    relabel(&values.try_unary::<_, Int64Type, _>(|value| in_unit(value).ok_or_else(out_of_range))?, &kind.column_type())
}
