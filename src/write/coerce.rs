//! Converts the result of an expression to the type of the column that it is assigned to.
//! DML, ingest and `rows` call it.

use std::sync::Arc;

use chrono::{DateTime, Offset};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Field as ArrowField, Float32Type, Float64Type, Int64Type, Time32MillisecondType,
    TimeUnit,
};

use crate::error::{Result, bail, error};
use crate::files::{convert, relabel, strict_cast};
use crate::geo::check_assignable;
use crate::paimon::arrow_types::{is_wall_clock, match_struct_fields, nanos_per, time_unit};
use crate::paimon::types::{Field, Kind};

/// Returns the values in the column's type. A value that does not fit is an error.
/// Times and timestamps are cut to the column's precision, as in SQL.
pub(crate) fn coerce(array: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    coerce_in_zone(array, field, None)
}

/// Like [`coerce`], in a session whose time zone is not UTC. The zone is what leads between instants and clock times.
pub(crate) fn coerce_in_zone(array: &ArrayRef, field: &Field, zone: Option<&str>) -> Result<ArrayRef> {
    to_kind(array, field.kind(), &field.to_arrow(), zone).map_err(|error| {
        let name = &field.name;
        error!(Invalid, source: error, "cannot store a value in column \"{name}\" of type {}: {error}", field.kind())
    })
}

/// Returns whether the kind's Arrow type has values that are never stored: further digits of a time, or other NaNs.
pub(super) fn has_a_canonical_form(kind: &Kind) -> bool {
    kind.is_float() || matches!(kind, Kind::Time(_) | Kind::Timestamp(_) | Kind::TimestampLtz(_))
}

/// Refuses shapes of one coordinate system in a column of another. Shapes that state none are taken as they are.
pub(crate) fn check_source(source: &ArrowField, field: &Field) -> Result<()> {
    check_assignable(source, &field.to_arrow()).map_err(|error| {
        error.context(format_args!("cannot store a value in column \"{}\" of type {}", field.name, field.kind()))
    })
}

fn to_kind(array: &ArrayRef, kind: &Kind, target: &ArrowField, zone: Option<&str>) -> Result<ArrayRef> {
    let to_kind = |array: &ArrayRef, kind: &Kind, target: &ArrowField| to_kind(array, kind, target, zone);
    let array = &match zone {
        Some(zone) => in_zone(array, kind, zone)?,
        None => Arc::clone(array),
    };
    let wanted = target.data_type();
    let map = |key: &Kind, value: &Kind| -> Result<ArrayRef> {
        let (Some(map), DataType::Map(entry, sorted)) = (array.as_map_opt(), wanted) else {
            bail!(Invalid, "{} is not a map", array.data_type())
        };
        let DataType::Struct(parts) = entry.data_type() else { bail!(Engine, "a map has no entries") };
        let entries = StructArray::try_new(
            parts.clone(),
            vec![to_kind(map.keys(), key, &parts[0])?, to_kind(map.values(), value, &parts[1])?],
            None,
        )?;
        Ok(Arc::new(MapArray::try_new(
            Arc::clone(entry),
            map.offsets().clone(),
            entries,
            map.nulls().cloned(),
            *sorted,
        )?))
    };
    match (kind, array.data_type(), wanted) {
        (_, DataType::Null, _) => Ok(new_null_array(wanted, array.len())),
        (_, DataType::Dictionary(_, values), _) => to_kind(&strict_cast(array, values)?, kind, target),
        (Kind::Array(element), stored, DataType::List(part)) => {
            let (DataType::List(item)
            | DataType::LargeList(item)
            | DataType::FixedSizeList(item, _)
            | DataType::ListView(item)) = stored
            else {
                bail!(Invalid, "{stored} is not an array")
            };
            let list = strict_cast(array, &DataType::List(Arc::clone(item)))?;
            let list = list.as_list::<i32>();
            Ok(Arc::new(ListArray::try_new(
                Arc::clone(part),
                list.offsets().clone(),
                to_kind(list.values(), &element.kind, part)?,
                list.nulls().cloned(),
            )?))
        }
        (Kind::Map(key, value), ..) => map(&key.kind, &value.kind),
        (Kind::Multiset(element), ..) => map(&element.kind, &Kind::Int),
        (Kind::Row(fields), DataType::Struct(given), DataType::Struct(parts)) if given.len() == parts.len() => {
            let row = array.as_struct();
            let sources = match_struct_fields(given, parts)?;
            let columns = fields
                .iter()
                .zip(parts)
                .zip(sources)
                .map(|((field, part), source)| to_kind(row.column(source), field.kind(), part));
            Ok(Arc::new(StructArray::try_new(parts.clone(), columns.collect::<Result<_>>()?, row.nulls().cloned())?))
        }
        (Kind::Row(fields), stored, _) => bail!(Invalid, "{stored} is not a row of {} fields", fields.len()),
        (Kind::Variant, DataType::Struct(given), _) if given.find("metadata").is_some() => convert(array, target),
        (Kind::Variant, stored, _) => bail!(Invalid, "{stored} is not a variant; make one with parse_json"),
        (Kind::Geometry { .. } | Kind::Geography { .. }, stored, _) if !stored.is_binary() => {
            bail!(Invalid, "{stored} is not WKB; make a shape with ST_GeomFromText")
        }
        (Kind::Timestamp(precision) | Kind::TimestampLtz(precision), ..) => to_timestamp(array, *precision, wanted),
        (Kind::Time(precision @ ..3), ..) => {
            let millis = strict_cast(array, wanted)?;
            let step = 10_i32.pow(3 - u32::from(*precision));
            let truncate = |time: i32| time - time % step;
            Ok(Arc::new(millis.as_primitive::<Time32MillisecondType>().unary::<_, Time32MillisecondType>(truncate)))
        }
        (Kind::Float, DataType::Float64, _) if overflows_a_float(array) => bail!(Invalid, "it overflows a FLOAT"),
        (Kind::Float, ..) => Ok(with_canonical_nan::<Float32Type>(strict_cast(array, wanted)?, f32::NAN)),
        (Kind::Double, ..) => Ok(with_canonical_nan::<Float64Type>(strict_cast(array, wanted)?, f64::NAN)),
        _ => strict_cast(array, wanted),
    }
}

fn overflows_a_float(doubles: &ArrayRef) -> bool {
    doubles
        .as_primitive::<Float64Type>()
        .iter()
        .flatten()
        .any(|value| value.is_finite() && (value as f32).is_infinite())
}

/// Processors make NaNs with the sign bit set. Arrow would sort those below every number, and take them for other keys.
fn with_canonical_nan<T: ArrowPrimitiveType>(array: ArrayRef, nan: T::Native) -> ArrayRef {
    let is_nan = |value: T::Native| value.partial_cmp(&value).is_none();
    let floats = array.as_primitive::<T>();
    if floats.values().iter().fold(false, |found, value| found | is_nan(*value)) {
        return Arc::new(floats.unary::<_, T>(|value| if is_nan(value) { nan } else { value }));
    }
    array
}

/// Turns a clock time into an instant where the column holds those, and an instant into a clock time where it does not.
fn in_zone(array: &ArrayRef, kind: &Kind, zone: &str) -> Result<ArrayRef> {
    match (kind, array.data_type()) {
        (Kind::TimestampLtz(precision), given) if is_wall_clock(given) => {
            let unit = if *precision > 6 { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
            let clock = match given {
                DataType::Date32 | DataType::Date64 => strict_cast(array, &DataType::Timestamp(unit, None))?,
                _ => Arc::clone(array),
            };
            let unit = if let DataType::Timestamp(own, _) = clock.data_type() { *own } else { unit };
            strict_cast(&clock, &DataType::Timestamp(unit, Some(zone.into())))
        }
        (Kind::Timestamp(_) | Kind::Date | Kind::Time(_), DataType::Timestamp(unit, Some(_))) => {
            let zone: Tz = zone.parse()?;
            let per_second = 1_000_000_000 / nanos_per(*unit);
            let to_clock = |count: i64| {
                let instant = DateTime::from_timestamp(count.div_euclid(per_second), 0);
                let offset = instant.map(|instant| instant.with_timezone(&zone).offset().fix().local_minus_utc());
                let clock = offset.and_then(|seconds| count.checked_add(i64::from(seconds) * per_second));
                clock.ok_or_else(|| error!(Invalid, "the timestamp is out of its range"))
            };
            let clocks =
                relabel(array, &DataType::Int64)?.as_primitive::<Int64Type>().try_unary::<_, Int64Type, _>(to_clock)?;
            relabel(&clocks, &DataType::Timestamp(*unit, None))
        }
        _ => Ok(Arc::clone(array)),
    }
}

/// An unzoned value is taken as UTC, and a zoned one gives its UTC clock time.
fn to_timestamp(array: &ArrayRef, precision: u8, wanted: &DataType) -> Result<ArrayRef> {
    let unit = time_unit(precision);
    let (instants, given) = match array.data_type() {
        DataType::Timestamp(given, _) => (Arc::clone(array), *given),
        other if other.is_numeric() => {
            bail!(Invalid, "a number is not a timestamp; convert it with to_timestamp_millis or the like")
        }
        _ => {
            let parsed = if unit == TimeUnit::Nanosecond { unit } else { TimeUnit::Microsecond };
            (strict_cast(array, &DataType::Timestamp(parsed, None))?, parsed)
        }
    };
    let given = i128::from(nanos_per(given));
    let unit = i128::from(nanos_per(unit));
    let step = 10_i128.pow(9 - u32::from(precision));
    let counts = relabel(&instants, &DataType::Int64)?;
    if given == unit && unit == step {
        return relabel(&counts, wanted);
    }
    let truncate = |count: i64| {
        i64::try_from((i128::from(count) * given).div_euclid(step) * step / unit)
            .map_err(|_| error!(Invalid, "the timestamp is out of its range"))
    };
    relabel(&counts.as_primitive::<Int64Type>().try_unary::<_, Int64Type, _>(truncate)?, wanted)
}
