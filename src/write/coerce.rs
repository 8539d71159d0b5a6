//! Converts the result of an expression to the type of the column that it is assigned to.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use datafusion::arrow::datatypes::{DataType, Field as ArrowField, Int64Type, Time32MillisecondType, TimeUnit};

use crate::error::{Result, bail, error};
use crate::files::{convert, relabel, strict_cast};
use crate::geo::check_assignable;
use crate::paimon::arrow_types::{nanos_per, time_unit};
use crate::paimon::types::{Field, Kind};

/// A value that does not fit is an error. Times and timestamps are cut to the column's precision, as in SQL.
pub(crate) fn coerce(array: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    to_kind(array, field.kind(), &field.to_arrow()).map_err(|error| {
        error!(Invalid, "cannot store a value in column \"{}\" of type {}: {error}", field.name, field.kind())
    })
}

/// Refuses shapes of one coordinate system in a column of another. Shapes that state none are taken as they are.
pub(crate) fn check_source(source: &ArrowField, field: &Field) -> Result<()> {
    check_assignable(source, &field.to_arrow()).map_err(|error| {
        error.context(format_args!("cannot store a value in column \"{}\" of type {}", field.name, field.kind()))
    })
}

fn to_kind(array: &ArrayRef, kind: &Kind, target: &ArrowField) -> Result<ArrayRef> {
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
            let by_name = parts.iter().all(|part| given.find(part.name()).is_some());
            let source =
                |index: usize| row.column_by_name(parts[index].name()).filter(|_| by_name).unwrap_or(row.column(index));
            let columns =
                fields.iter().enumerate().map(|(index, field)| to_kind(source(index), field.kind(), &parts[index]));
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
            let (millis, step) = (strict_cast(array, wanted)?, 10_i32.pow(3 - u32::from(*precision)));
            let cut = |time: i32| time - time % step;
            Ok(Arc::new(millis.as_primitive::<Time32MillisecondType>().unary::<_, Time32MillisecondType>(cut)))
        }
        _ => strict_cast(array, wanted),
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
    let (given, unit, step) =
        (i128::from(nanos_per(given)), i128::from(nanos_per(unit)), 10_i128.pow(9 - u32::from(precision)));
    let counts = relabel(&instants, &DataType::Int64)?;
    if given == unit && unit == step {
        return relabel(&counts, wanted);
    }
    let cut = |count: i64| {
        i64::try_from((i128::from(count) * given).div_euclid(step) * step / unit)
            .map_err(|_| error!(Invalid, "the timestamp is out of its range"))
    };
    relabel(&counts.as_primitive::<Int64Type>().try_unary::<_, Int64Type, _>(cut)?, wanted)
}
