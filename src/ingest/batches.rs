//! Gives Arrow rows a table's types, a column at a time, and finds the rows that would not stay the same.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, MapArray, RecordBatch, StructArray, UInt32Array, new_null_array,
};
use datafusion::arrow::compute::{concat_batches, take_record_batch};
use datafusion::arrow::datatypes::{DataType, Field as ArrowField};

use super::chunk::{Piece, Problem};
use super::columns::Columns;
use super::options::IngestOptions;
use super::rows::{Made, Mapping, RowMaker};
use super::values::{Converter, Encoding, Notation, Value, build};
use crate::error::{Result, bail, error};
use crate::files::strict_cast;
use crate::paimon::types::{Field, Kind};
use crate::write::{check_source, check_values, coerce};

impl RowMaker {
    pub(super) fn make_from_batch(&self, piece: &Piece, batch: &RecordBatch) -> Result<Made> {
        let (mut made, mut rows, mut batches) = (Made::default(), Vec::new(), Vec::new());
        let Some((first, _, row, _)) = piece.changes().next() else { return Ok(made) };
        let mapping = match self.mapping(&row.layout) {
            Ok(mapping) => mapping,
            Err(problem) => {
                return Ok(Made { faults: vec![piece.fault(first, Problem::stopping(problem.cause))], ..made });
            }
        };
        for (index, kind, ..) in piece.changes() {
            let is_null = |column: &usize| {
                mapping[*column]
                    .is_none_or(|given| batch.column(given).data_type().is_null() || batch.column(given).is_null(index))
            };
            match self
                .admit(kind)
                .err()
                .or_else(|| (0..mapping.len()).filter(is_null).find_map(|column| self.needs_value(column, kind)))
            {
                Some(problem) => made.faults.push(piece.fault(index, problem)),
                None => rows.push((index as u32, kind)),
            }
        }
        // Halves that fail are halved again, down to the rows at fault.
        let mut parts = vec![&rows[..]];
        while let Some(part) = parts.pop() {
            match (self.convert_rows(batch, part, &mapping), part) {
                (Ok(converted), _) => batches.extend(converted),
                (Err(error), []) => return Err(error),
                (Err(error), [(index, _)]) => {
                    made.faults.push(piece.fault(*index as usize, Problem::of_record(error.to_string())));
                    if self.options.rejects.is_none() {
                        break;
                    }
                }
                (Err(_), _) => parts.extend([&part[part.len() / 2..], &part[..part.len() / 2]]),
            }
        }
        made.batch = batches.first().map(|first| concat_batches(&nullable(first), &batches)).transpose()?;
        Ok(made)
    }

    fn convert_rows(&self, batch: &RecordBatch, rows: &[(u32, i8)], mapping: &Mapping) -> Result<Option<RecordBatch>> {
        let (indexes, kinds): (Vec<_>, Vec<_>) = rows.iter().copied().unzip();
        let batch = if rows.len() == batch.num_rows() {
            batch.clone()
        } else {
            take_record_batch(batch, &UInt32Array::from(indexes))?
        };
        let column = |(field, given): (&Field, &Option<usize>)| {
            let Some(given) = given else { return Ok(new_null_array(&field.kind().column_type(), rows.len())) };
            check_source(batch.schema_ref().field(*given), field)?;
            let converted = exactly(batch.column(*given), field, &self.options)
                .and_then(|column| check_values(&column, field.kind()).map(|()| column));
            converted.map_err(|error| error.context(format_args!("column \"{}\" is {}", field.name, field.kind())))
        };
        self.finish(self.schema.fields.iter().zip(mapping).map(column).collect::<Result<_>>()?, kinds)
    }
}

fn nullable(batch: &RecordBatch) -> datafusion::arrow::datatypes::SchemaRef {
    let fields = batch.schema_ref().fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
    Arc::new(datafusion::arrow::datatypes::Schema::new(fields.collect::<Vec<_>>()))
}

fn exactly(array: &ArrayRef, field: &Field, options: &IngestOptions) -> Result<ArrayRef> {
    if array.data_type().is_string() && !field.kind().is_text() {
        let converter = Converter { options, notation: Notation::Text { may_have_decimal_commas: false } };
        let texts = strict_cast(array, &DataType::Utf8View)?;
        let values = texts.as_string_view().iter().map(|text| match text {
            Some(text) => converter
                .convert(text, &Encoding::Plain, field.kind())
                .map_err(|cause| error!(Invalid, "the value {text:?} {cause}")),
            None => Ok(Value::Null),
        });
        return build(values.collect::<Result<_>>()?, &field.to_arrow());
    }
    coerce(&aligned(array, field.kind(), options)?, field)
}

/// Orders a row's fields as the table's, at any depth, and refuses a time that the table's precision would cut.
fn aligned(array: &ArrayRef, kind: &Kind, options: &IngestOptions) -> Result<ArrayRef> {
    let part = |name: &str, array: &ArrayRef| Arc::new(ArrowField::new(name, array.data_type().clone(), true));
    Ok(match (array.data_type(), kind) {
        (DataType::Dictionary(_, values), _) => aligned(&strict_cast(array, values)?, kind, options)?,
        (DataType::Struct(given), Kind::Row(fields)) => {
            let given = Columns::new(given.iter().map(|given| given.name()), options);
            let column = |field: &Field| match given.position(&field.name) {
                Some(index) => aligned(array.as_struct().column(index), field.kind(), options),
                None => Ok(new_null_array(&DataType::Null, array.len())),
            };
            let columns = fields.iter().map(column).collect::<Result<Vec<_>>>()?;
            let parts = fields.iter().zip(&columns).map(|(field, column)| part(&field.name, column)).collect();
            Arc::new(StructArray::try_new(parts, columns, array.nulls().cloned())?)
        }
        (
            DataType::List(item)
            | DataType::LargeList(item)
            | DataType::FixedSizeList(item, _)
            | DataType::ListView(item),
            Kind::Array(element),
        ) => {
            let (_, offsets, values, nulls) =
                strict_cast(array, &DataType::List(Arc::clone(item)))?.as_list::<i32>().clone().into_parts();
            let values = aligned(&values, &element.kind, options)?;
            Arc::new(datafusion::arrow::array::ListArray::try_new(part("element", &values), offsets, values, nulls)?)
        }
        (DataType::Map(..), Kind::Map(key, value)) => {
            let map = array.as_map();
            let (keys, values) =
                (aligned(map.keys(), &key.kind, options)?, aligned(map.values(), &value.kind, options)?);
            let entries: StructArray = vec![
                (Arc::new(ArrowField::new("key", keys.data_type().clone(), false)), keys),
                (part("value", &values), values),
            ]
            .into();
            let entry = Arc::new(ArrowField::new("entries", entries.data_type().clone(), false));
            Arc::new(MapArray::try_new(entry, map.offsets().clone(), entries, map.nulls().cloned(), false)?)
        }
        (given, _) if given.is_temporal() || (given.is_decimal() && matches!(kind, Kind::Decimal { .. })) => {
            let converted = coerce(array, &Field::new(0, "", kind.clone().nullable()))?;
            // Casting between zones would move the clock, so the comparison is of plain counts.
            let plain = |array: &ArrayRef| match (array.data_type(), given) {
                (DataType::Timestamp(own, _), DataType::Timestamp(unit, _)) => strict_cast(
                    &crate::files::relabel(array, &DataType::Timestamp(*own, None))?,
                    &DataType::Timestamp(*unit, None),
                ),
                _ => strict_cast(array, given),
            };
            if *plain(&converted)? != *plain(array)? {
                bail!(Invalid, "a value has a finer fraction than the type holds");
            }
            converted
        }
        _ => Arc::clone(array),
    })
}
