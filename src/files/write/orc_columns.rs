//! Turns Arrow columns into the streams of ORC columns, with the types that Java Paimon gives them.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder};
use datafusion::arrow::compute::{cast, filter, is_not_null};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, Int8Type, Int64Type};
use orc_rust::proto::stream::Kind as StreamKind;
use orc_rust::proto::r#type::Kind as TypeKind;
use orc_rust::proto::{StringPair, Type};

use super::limits::items;
use super::orc_streams::{Compressor, Stream};
use crate::error::{Result, bail};
use crate::paimon::arrow_types::{nanos_per, time_unit};
use crate::paimon::types::{Child, Field, Kind, MAX_LENGTH, child_id};

/// ORC counts seconds from the start of 2015.
const EPOCH_SECONDS: i64 = 1_420_070_400;
const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// One node of the tree of types. A file lists them with each parent before its children.
struct Column {
    kind: Kind,
    /// The Paimon field id, which the root lacks.
    id: Option<i32>,
    children: Vec<usize>,
    present: BooleanBufferBuilder,
    has_nulls: bool,
    booleans: BooleanBufferBuilder,
    data: Stream,
    /// The lengths of texts and collections, the scales of decimals, or the nanoseconds of timestamps.
    extra: Stream,
}

/// The columns of the open stripe.
pub(super) struct Columns {
    columns: Vec<Column>,
    compressor: Compressor,
}

impl Columns {
    pub(super) fn new(fields: &[Field], compressor: Compressor) -> Self {
        let mut columns = Self { columns: Vec::new(), compressor };
        columns.add(&Kind::Row(fields.to_vec()), None, 0, 1);
        columns
    }

    /// Adds a node and all below it. The nearest named field and the depth below it give a collection's parts their ids.
    fn add(&mut self, kind: &Kind, id: Option<i32>, field_id: i32, depth: i32) -> usize {
        let index = self.columns.len();
        self.columns.push(Column {
            kind: kind.clone(),
            id,
            children: Vec::new(),
            present: BooleanBufferBuilder::new(0),
            has_nulls: false,
            booleans: BooleanBufferBuilder::new(0),
            data: Stream::default(),
            extra: Stream::default(),
        });
        let mut part = |kind: &Kind, child| self.add(kind, Some(child_id(field_id, depth, child)), field_id, depth + 1);
        let children = match kind {
            Kind::Array(element) => vec![part(&element.kind, Child::Value)],
            Kind::Map(key, value) => vec![part(&key.kind, Child::Key), part(&value.kind, Child::Value)],
            Kind::Multiset(element) => vec![part(&element.kind, Child::Key), part(&Kind::Int, Child::Value)],
            Kind::Row(fields) => {
                fields.iter().map(|field| self.add(field.kind(), Some(field.id), field.id, 1)).collect()
            }
            _ => Vec::new(),
        };
        self.columns[index].children = children;
        index
    }

    pub(super) fn count(&self) -> usize {
        self.columns.len()
    }

    pub(super) fn size(&self) -> usize {
        self.columns.iter().map(|column| column.data.size() + column.extra.size() + column.booleans.len() / 8).sum()
    }

    /// Returns the types for the file's footer.
    pub(super) fn types(&self) -> Result<Vec<Type>> {
        self.columns.iter().map(Column::orc_type).collect()
    }

    /// Appends rows, with one array for each field.
    pub(super) fn write(&mut self, arrays: &[ArrayRef]) -> Result<()> {
        self.write_children(0, arrays)
    }

    fn write_children(&mut self, parent: usize, arrays: &[ArrayRef]) -> Result<()> {
        for (position, array) in arrays.iter().enumerate() {
            let index = self.columns[parent].children[position];
            let column = &mut self.columns[index];
            let parts = column.write(array)?;
            column.data.compress_full_chunks(self.compressor)?;
            column.extra.compress_full_chunks(self.compressor)?;
            self.write_children(index, &parts)?;
        }
        Ok(())
    }

    /// Ends the stripe, and hands each stream to `store` with its column's number.
    pub(super) fn finish_stripe(&mut self, mut store: impl FnMut(usize, StreamKind, Vec<u8>)) -> Result<()> {
        for (index, column) in self.columns.iter_mut().enumerate() {
            let mut present = Stream::default();
            present.push_bits(&mut column.present);
            if std::mem::take(&mut column.has_nulls) {
                store(index, StreamKind::Present, present.finish(self.compressor)?);
            }
            column.data.push_bits(&mut column.booleans);
            if column.children.is_empty() {
                store(index, StreamKind::Data, column.data.finish(self.compressor)?);
            }
            if let Some(kind) = column.extra_kind() {
                store(index, kind, column.extra.finish(self.compressor)?);
            }
        }
        Ok(())
    }
}

impl Column {
    fn extra_kind(&self) -> Option<StreamKind> {
        match &self.kind {
            Kind::Decimal { .. } | Kind::Timestamp(_) | Kind::TimestampLtz(_) => Some(StreamKind::Secondary),
            Kind::Array(_) | Kind::Map(..) | Kind::Multiset(_) => Some(StreamKind::Length),
            kind => (kind.is_text() || kind.is_binary()).then_some(StreamKind::Length),
        }
    }

    fn orc_type(&self) -> Result<Type> {
        let attribute = |id: i32| StringPair { key: Some("paimon.id".to_owned()), value: Some(id.to_string()) };
        let of_kind = |kind: TypeKind| Type {
            kind: Some(kind.into()),
            subtypes: self.children.iter().map(|child| *child as u32).collect(),
            attributes: self.id.map(attribute).into_iter().collect(),
            ..Type::default()
        };
        Ok(match &self.kind {
            Kind::Boolean => of_kind(TypeKind::Boolean),
            Kind::TinyInt => of_kind(TypeKind::Byte),
            Kind::SmallInt => of_kind(TypeKind::Short),
            Kind::Int | Kind::Time(_) => of_kind(TypeKind::Int),
            Kind::BigInt => of_kind(TypeKind::Long),
            Kind::Float => of_kind(TypeKind::Float),
            Kind::Double => of_kind(TypeKind::Double),
            Kind::VarChar(MAX_LENGTH) => of_kind(TypeKind::String),
            Kind::VarChar(length) => Type { maximum_length: Some(*length), ..of_kind(TypeKind::Varchar) },
            Kind::Char(length) => Type { maximum_length: Some(*length), ..of_kind(TypeKind::Char) },
            Kind::Binary(_) | Kind::VarBinary(_) => of_kind(TypeKind::Binary),
            Kind::Date => of_kind(TypeKind::Date),
            Kind::Timestamp(_) => of_kind(TypeKind::Timestamp),
            Kind::TimestampLtz(_) => of_kind(TypeKind::TimestampInstant),
            Kind::Decimal { precision, scale } => Type {
                precision: Some((*precision).into()),
                scale: Some((*scale).into()),
                ..of_kind(TypeKind::Decimal)
            },
            Kind::Array(_) => of_kind(TypeKind::List),
            Kind::Map(..) | Kind::Multiset(_) => of_kind(TypeKind::Map),
            Kind::Row(fields) => Type {
                field_names: fields.iter().map(|field| field.name.clone()).collect(),
                ..of_kind(TypeKind::Struct)
            },
            other => bail!(Unsupported, "type {other} cannot be written as ORC"),
        })
    }

    /// Appends the array, and returns the values of the children. ORC stores nothing below a NULL.
    fn write(&mut self, array: &ArrayRef) -> Result<Vec<ArrayRef>> {
        if array.null_count() == 0 {
            self.present.append_n(array.len(), true);
            return self.write_values(array);
        }
        let present = is_not_null(array)?;
        self.has_nulls = true;
        self.present.append_buffer(present.values());
        self.write_values(&filter(array, &present)?)
    }

    fn write_values(&mut self, array: &ArrayRef) -> Result<Vec<ArrayRef>> {
        match &self.kind {
            Kind::Boolean => self.booleans.append_buffer(array.as_boolean().values()),
            Kind::TinyInt => self.data.push_bytes(array.as_primitive::<Int8Type>().values().inner()),
            Kind::SmallInt | Kind::Int | Kind::BigInt | Kind::Date | Kind::Time(_) => {
                self.data.push_signed(&integers(array)?);
            }
            Kind::Float => {
                let floats = array.as_primitive::<Float32Type>().values();
                self.data.plain.extend(floats.iter().flat_map(|value| value.to_le_bytes()));
            }
            Kind::Double => {
                let floats = array.as_primitive::<Float64Type>().values();
                self.data.plain.extend(floats.iter().flat_map(|value| value.to_le_bytes()));
            }
            Kind::Decimal { scale, .. } => {
                for value in array.as_primitive::<Decimal128Type>().values() {
                    self.data.push_decimal(*value);
                }
                self.extra.push_signed(&vec![i64::from(*scale); array.len()]);
            }
            Kind::Char(_) | Kind::VarChar(_) => match array.as_string_view_opt() {
                Some(views) => self.write_byte_strings(views.iter().flatten().map(str::as_bytes)),
                None => self.write_byte_strings(array.as_string::<i32>().iter().flatten().map(str::as_bytes)),
            },
            Kind::Binary(_) | Kind::VarBinary(_) => self.write_byte_strings(array.as_binary::<i32>().iter().flatten()),
            Kind::Timestamp(precision) | Kind::TimestampLtz(precision) => {
                let unit = nanos_per(time_unit(*precision));
                let (seconds, nanos): (Vec<_>, Vec<_>) =
                    integers(array)?.into_iter().map(|value| split_timestamp(value, unit)).unzip();
                self.data.push_signed(&seconds);
                self.extra.push_unsigned(&nanos);
            }
            Kind::Array(_) => {
                let list = array.as_list::<i32>();
                self.write_lengths(list.offsets());
                return Ok(vec![items(list.values(), list.offsets())]);
            }
            Kind::Map(..) | Kind::Multiset(_) => {
                let map = array.as_map();
                self.write_lengths(map.offsets());
                return Ok(vec![items(map.keys(), map.offsets()), items(map.values(), map.offsets())]);
            }
            Kind::Row(_) => return Ok(array.as_struct().columns().to_vec()),
            other => bail!(Unsupported, "type {other} cannot be written as ORC"),
        }
        Ok(Vec::new())
    }

    fn write_byte_strings<'a>(&mut self, values: impl Iterator<Item = &'a [u8]>) {
        let mut lengths = Vec::new();
        for value in values {
            self.data.plain.extend_from_slice(value);
            lengths.push(value.len() as i64);
        }
        self.extra.push_unsigned(&lengths);
    }

    fn write_lengths(&mut self, offsets: &[i32]) {
        let lengths: Vec<_> = offsets.windows(2).map(|pair| i64::from(pair[1] - pair[0])).collect();
        self.extra.push_unsigned(&lengths);
    }
}

/// Returns the numbers that an array of integers, dates, times or timestamps holds.
fn integers(array: &ArrayRef) -> Result<Vec<i64>> {
    let widened = match array.data_type() {
        DataType::Time32(_) => cast(&cast(array, &DataType::Int32)?, &DataType::Int64)?,
        _ => cast(array, &DataType::Int64)?,
    };
    Ok(widened.as_primitive::<Int64Type>().values().to_vec())
}

/// Returns the seconds and the nanoseconds that ORC stores for a count of units of `unit` nanoseconds.
fn split_timestamp(value: i64, unit: i64) -> (i64, i64) {
    let units_per_second = NANOS_PER_SECOND / unit;
    let mut seconds = value.div_euclid(units_per_second);
    let mut nanos = value.rem_euclid(units_per_second) * unit;
    // Java divides milliseconds by 1,000, which rounds towards zero, and every reader undoes that.
    if seconds < 0 && nanos >= 1_000_000 {
        seconds += 1;
    }
    // The lowest three bits say how many trailing zeros were dropped, less one.
    let mut zeros = 0;
    if nanos != 0 && nanos % 100 == 0 {
        nanos /= 10;
        while nanos % 10 == 0 && zeros < 7 {
            nanos /= 10;
            zeros += 1;
        }
    }
    (seconds - EPOCH_SECONDS, (nanos << 3) | zeros)
}
