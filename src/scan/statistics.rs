//! Computes the statistics of a scan and of single files from the view's manifests, for `planner`, `source` and `open`.
//! DataFusion answers queries from statistics that are marked exact, so only those that are certain may be.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{Decimal128Type, DecimalType, Schema, UInt64Type};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, ScalarValue, Statistics};
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::Accumulator;

use super::filters::Filters;
use super::tasks::Tasks;
use crate::error::Result;
use crate::paimon::data_format::DataFormat;
use crate::paimon::types::Kind;
use crate::view::View;

/// Beyond this many files times columns, only the columns of filters are worth their planning time.
const MAX_BOUNDS: usize = 200_000;

/// Returns the row count and size of the files that are read, and the bounds and null counts of the projected columns.
pub(super) fn of_scan(
    view: &View,
    tasks: &Tasks,
    filters: &Filters,
    projection: &[usize],
    schema: &Schema,
) -> Result<Statistics> {
    let stored_rows = |file: usize| u64::from(view.files[file].data.rows);
    let rows: u64 =
        tasks.read.iter().map(|(file, hidden)| stored_rows(*file).saturating_sub(hidden.unwrap_or_default())).sum();
    let mut statistics = Statistics::new_unknown(schema);
    let knows_hidden_rows = tasks.read.iter().all(|(_, hidden)| hidden.is_some());
    statistics.num_rows =
        if knows_hidden_rows { Precision::Exact(rows as usize) } else { Precision::Inexact(rows as usize) };
    // Bounds and null counts describe stored rows, so any hidden row makes them estimates.
    let hides_nothing = tasks.read.iter().all(|(_, hidden)| *hidden == Some(0));
    let has_orc = tasks.read.iter().any(|(file, _)| view.files[*file].data.format == DataFormat::Orc);
    let files = UInt32Array::from_iter_values(tasks.read.iter().map(|(file, _)| *file as u32));
    let describes_all = projection.len() == 1 || view.files.len() * projection.len() <= MAX_BOUNDS;
    let is_described = |column: &usize| {
        view.columns.fields.get(*column).is_some_and(|field| describes_all || filters.columns.contains(&field.name))
    };
    for column in projection.iter().copied().filter(|column| is_described(column) && !files.is_empty()) {
        let bounds = view.bounds(column)?;
        let kind = view.columns.fields[column].kind();
        if !kind.is_ordered() {
            continue;
        }
        let Some(nulls) = &bounds.nulls else { continue };
        let nulls = take(nulls, &files, None)?;
        let nulls = nulls.as_primitive::<UInt64Type>();
        let is_all_null =
            |index: usize| nulls.is_valid(index) && nulls.value(index) == stored_rows(files.value(index) as usize);
        // Text and binary bounds may be truncated, and those of floats ignore NaN. ORC's of dates and times are widened.
        let is_exact = hides_nothing
            && !(kind.is_text()
                || kind.is_binary()
                || kind.is_float()
                || (has_orc && matches!(kind, Kind::Date | Kind::Timestamp(_) | Kind::TimestampLtz(_)))
                || matches!(kind, Kind::Timestamp(7..) | Kind::TimestampLtz(7..)));
        let overall_bound = |values: &ArrayRef, accumulator: &mut dyn Accumulator| -> Result<_> {
            let values = take(values, &files, None)?;
            let is_complete = (0..values.len()).all(|index| values.is_valid(index) || is_all_null(index));
            accumulator.update_batch(&[values])?;
            // A sum can pass its precision, which the scan has to report.
            let fits = |value: &ScalarValue| match value {
                ScalarValue::Decimal128(Some(value), precision, _) => {
                    Decimal128Type::is_valid_decimal_precision(*value, *precision)
                }
                value => !value.is_null(),
            };
            let value = accumulator.evaluate()?;
            if !is_complete || !fits(&value) {
                return Ok(Precision::Absent);
            }
            Ok(if is_exact { Precision::Exact(value) } else { Precision::Inexact(value) })
        };
        let null_count = nulls.iter().try_fold(0_usize, |total, count| total.checked_add(count? as usize));
        statistics.column_statistics[column] = ColumnStatistics {
            min_value: overall_bound(&bounds.mins, &mut MinAccumulator::try_new(bounds.mins.data_type())?)?,
            max_value: overall_bound(&bounds.maxes, &mut MaxAccumulator::try_new(bounds.maxes.data_type())?)?,
            null_count: match null_count {
                Some(count) if hides_nothing => Precision::Exact(count),
                Some(count) => Precision::Inexact(count),
                None => Precision::Absent,
            },
            ..ColumnStatistics::new_unknown()
        };
    }
    statistics.total_byte_size = Precision::Inexact(
        tasks.read.iter().map(|(file, _)| view.files[*file].data.size as usize).fold(0, usize::saturating_add),
    );
    Ok(statistics)
}

/// Returns one file's bounds for these columns, for dynamic filters and for ordering files under a top-k.
///
/// Null counts are left out: with them DataFusion would replace a constant column by its bound.
pub(super) fn of_file<'a>(view: &View, file: usize, columns: impl IntoIterator<Item = &'a str>) -> Arc<Statistics> {
    let mut statistics = Statistics::new_unknown(&view.columns.arrow);
    for column in columns.into_iter().filter_map(|name| view.columns.position(name)) {
        let Ok(bounds) = view.bounds(column) else { continue };
        let bound = |values: &ArrayRef| {
            ScalarValue::try_from_array(values, file)
                .ok()
                .filter(|value| !value.is_null())
                .map_or(Precision::Absent, Precision::Exact)
        };
        statistics.column_statistics[column].min_value = bound(&bounds.mins);
        statistics.column_statistics[column].max_value = bound(&bounds.maxes);
    }
    Arc::new(statistics)
}
