//! Checks incoming rows against the table, and gives them its exact Arrow types.
//! Every batch passes through here on its way to `fanout_writer`.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int8Array, RecordBatch, Scalar, StringArray};
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{filter, filter_record_batch, is_null};
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, Field as ArrowField, Schema, SchemaRef, Time32MillisecondType,
};

use super::coerce::{coerce, has_a_canonical_form};
use crate::error::{Result, bail, error};
use crate::files::strict_cast;
use crate::geo::{Extent, check_wkb, decode};
use crate::merge::MergeRules;
use crate::paimon::schema::row_kind::{DELETE, INSERT, UPDATE_AFTER, UPDATE_BEFORE, is_retraction};
use crate::paimon::schema::{TableSchema, value_kind_field};
use crate::paimon::types::{Field, Kind, MAX_LENGTH};

const MILLIS_PER_DAY: i32 = 86_400_000;

/// Makes *records*: the table's columns followed by a row kind.
pub(super) struct RecordBuilder {
    schema: Arc<TableSchema>,
    pub records: SchemaRef,
    /// For each column, whether a value of its own Arrow type can still need changing.
    needs_coercion: Vec<bool>,
    /// `None` for an append table.
    rules: Option<Arc<MergeRules>>,
    kind_column: Option<usize>,
    ignores_deletes: bool,
    ignores_update_before: bool,
}

pub(crate) fn default_value(field: &Field) -> Result<Option<Scalar<ArrayRef>>> {
    let Some(text) = field.default_value.as_deref().filter(|text| !text.eq_ignore_ascii_case("null")) else {
        return Ok(None);
    };
    let text = text.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')).unwrap_or(text);
    let value = coerce(&(Arc::new(StringArray::from(vec![text])) as ArrayRef), field)
        .map_err(|error| error.context("its default value is not usable"))?;
    Ok(Some(Scalar::new(value)))
}

/// Replaces each NULL of an inserted column by the column's default, as Java does.
pub(crate) fn with_default(column: ArrayRef, field: &Field) -> Result<ArrayRef> {
    if field.default_value.is_none() || column.logical_null_count() == 0 {
        return Ok(column);
    }
    let Some(default) = default_value(field)? else { return Ok(column) };
    let column = coerce(&column, field)?;
    Ok(zip(&is_null(&column)?, &default, &column)?)
}

impl RecordBuilder {
    pub(super) fn new(schema: &Arc<TableSchema>) -> Result<Self> {
        let config = schema.config().write()?;
        let fields: Vec<ArrowField> = schema.fields.iter().chain([&value_kind_field()]).map(Field::to_arrow).collect();
        Ok(Self {
            schema: Arc::clone(schema),
            records: Arc::new(Schema::new(fields)),
            needs_coercion: schema.fields.iter().map(|field| field.find(&has_a_canonical_form).is_some()).collect(),
            rules: schema.is_keyed().then(|| MergeRules::new(schema)).transpose()?,
            kind_column: config.rowkind_field.as_deref().map(|name| schema.position(name)).transpose()?,
            ignores_deletes: schema.config().merge()?.ignore_delete,
            ignores_update_before: config.ignore_update_before,
        })
    }

    /// Returns the checked records. `batch` starts with the table's columns. Without `kinds`, every row is an insert.
    pub(super) fn build(&self, batch: &RecordBatch, kinds: Option<&Int8Array>) -> Result<RecordBatch> {
        let mut columns = Vec::with_capacity(self.records.fields().len());
        // A delete brings stored values, and has to work on those that are out of range too.
        let is_checked = kinds.map(|kinds| BooleanArray::from_unary(kinds, |kind| kind != DELETE));
        let is_checked = is_checked.filter(|rows| rows.false_count() > 0);
        for ((field, needs_coercion), given) in self.schema.fields.iter().zip(&self.needs_coercion).zip(batch.columns())
        {
            // A row with a kind has been assigned already, or is stored, and then its key has to stay as it is.
            let is_ready = (kinds.is_some() || !needs_coercion) && *given.data_type() == field.kind().column_type();
            let column = if is_ready { Arc::clone(given) } else { coerce(given, field)? };
            if !field.data_type.nullable && column.null_count() > 0 {
                bail!(Invalid, "column \"{}\" is NOT NULL, and a row has NULL there", field.name);
            }
            let checked = is_checked.as_ref().map_or(Ok(Arc::clone(&column)), |rows| filter(&column, rows))?;
            check_values(&checked, field.kind())
                .and_then(|()| self.rules.as_ref().map_or(Ok(()), |rules| rules.check_inputs(field, &checked)))
                .map_err(|error| error.context(format_args!("column \"{}\"", field.name)))?;
            columns.push(column);
        }
        let mut kinds = kinds.cloned().unwrap_or_else(|| Int8Array::from_value(INSERT, batch.num_rows()));
        if let Some(index) = self.kind_column {
            kinds = self.kinds_from_column(&columns[index], &kinds)?;
        }
        let is_kept = |kind: &i8| {
            Some(
                !(self.ignores_deletes && is_retraction(*kind) || self.ignores_update_before && *kind == UPDATE_BEFORE),
            )
        };
        for kind in [UPDATE_BEFORE, DELETE] {
            if let Some(rules) = &self.rules
                && is_kept(&kind) == Some(true)
                && kinds.values().contains(&kind)
            {
                rules.check_retraction(kind)?;
            }
        }
        let kept = kinds.values().iter().map(is_kept).collect();
        columns.push(Arc::new(kinds));
        Ok(filter_record_batch(&RecordBatch::try_new(Arc::clone(&self.records), columns)?, &kept)?)
    }

    /// Under `rowkind.field`, an inserted row says itself what it is.
    fn kinds_from_column(&self, column: &ArrayRef, given: &Int8Array) -> Result<Int8Array> {
        let column = strict_cast(column, &DataType::Utf8View)?;
        let kind = |(text, given): (Option<&str>, &i8)| match text.map(str::to_ascii_uppercase).as_deref() {
            _ if *given != INSERT => Ok(*given),
            Some("+I") => Ok(INSERT),
            Some("-U") if self.schema.is_keyed() => Ok(UPDATE_BEFORE),
            Some("+U") => Ok(UPDATE_AFTER),
            Some("-D") if self.schema.is_keyed() => Ok(DELETE),
            _ => Err(error!(
                Invalid,
                "the column of option 'rowkind.field' holds {}, and must hold +I, -U, +U or -D",
                text.unwrap_or("NULL")
            )),
        };
        column.as_string_view().iter().zip(given.values()).map(kind).collect::<Result<Vec<_>>>().map(Int8Array::from)
    }
}

/// Refuses values that the Arrow type can hold but the Paimon type cannot, such as text that is too long.
pub(crate) fn check_values(array: &ArrayRef, kind: &Kind) -> Result<()> {
    let too_long = |length: usize| {
        error!(Invalid, "a value of length {length} does not fit {kind}; shorten it or widen the column")
    };
    match kind {
        Kind::Char(max_length) | Kind::VarChar(max_length) if *max_length < MAX_LENGTH => {
            let text = strict_cast(array, &DataType::Utf8View)?;
            let mut lengths = text
                .as_string_view()
                .iter()
                .flatten()
                .filter(|text| text.len() > *max_length as usize)
                .map(|text| text.chars().count());
            lengths.find(|length| *length > *max_length as usize).map_or(Ok(()), |length| Err(too_long(length)))
        }
        Kind::Binary(max_length) | Kind::VarBinary(max_length) if *max_length < MAX_LENGTH => array
            .as_binary::<i32>()
            .iter()
            .flatten()
            .find(|bytes| bytes.len() > *max_length as usize)
            .map_or(Ok(()), |bytes| Err(too_long(bytes.len()))),
        Kind::Decimal { precision, .. } => {
            let decimals = array.as_primitive::<Decimal128Type>();
            // Arrow's check takes a call for each value, so it runs only to name a bad one or to pass over NULLs.
            let bound = 10_u128.saturating_pow((*precision).into());
            if decimals.values().iter().all(|value| value.unsigned_abs() < bound) {
                return Ok(());
            }
            decimals.validate_decimal_precision(*precision).map_err(|cause| error!(Invalid, source: cause, "{cause}"))
        }
        Kind::Geometry { .. } => array
            .as_binary::<i32>()
            .iter()
            .flatten()
            .try_for_each(check_wkb)
            .map_err(|cause| error!(Invalid, "a value is not valid WKB: {cause}")),
        Kind::Geography { .. } => {
            array.as_binary::<i32>().iter().flatten().try_for_each(|wkb| Extent::of(&decode(wkb)?).check_latitudes())
        }
        Kind::Time(_) => {
            let mut times = array.as_primitive::<Time32MillisecondType>().iter().flatten();
            match times.find(|millis| !(0..MILLIS_PER_DAY).contains(millis)) {
                Some(millis) => bail!(Invalid, "{millis} milliseconds are no time of day"),
                None => Ok(()),
            }
        }
        Kind::Array(element) => check_values(array.as_list::<i32>().values(), &element.kind),
        Kind::Multiset(element) => check_values(array.as_map().keys(), &element.kind),
        Kind::Map(key, value) => {
            check_values(array.as_map().keys(), &key.kind).and(check_values(array.as_map().values(), &value.kind))
        }
        Kind::Row(fields) => array
            .as_struct()
            .flatten()
            .1
            .iter()
            .zip(fields)
            .try_for_each(|(column, field)| check_values(column, field.kind())),
        _ => Ok(()),
    }
}
