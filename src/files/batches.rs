//! What the readers of all formats share: their stream of batches, and its last steps.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch, RecordBatchOptions, new_null_array,
};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::SchemaRef;
use futures::stream::BoxStream;
use roaring::RoaringBitmap;

use super::convert::convert;
use crate::error::Result;

pub(super) const BATCH_ROWS: usize = 8192;

pub(crate) type BatchStream = BoxStream<'static, Result<RecordBatch>>;

/// Returns the wanted rows of a batch whose first row has the position `start`.
pub(super) fn keep_rows(batch: RecordBatch, start: u32, wanted: &RoaringBitmap) -> Result<RecordBatch> {
    let positions = start..start + batch.num_rows() as u32;
    if wanted.contains_range(positions.clone()) {
        return Ok(batch);
    }
    let mut mask = BooleanBufferBuilder::new(batch.num_rows());
    mask.append_n(batch.num_rows(), false);
    wanted.range(positions).for_each(|position| mask.set_bit((position - start) as usize, true));
    Ok(filter_record_batch(&batch, &BooleanArray::from(mask.finish()))?)
}

/// Converts the batch's columns to `schema` by name, and fills missing ones with NULL.
pub(super) fn to_schema(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let names = batch.schema_ref().fields().iter().map(|field| field.name().as_str());
    let stored: HashMap<&str, _> = names.zip(batch.columns()).collect();
    let columns = schema.fields().iter().map(|field| match stored.get(field.name().as_str()) {
        Some(column) => {
            convert(column, field).map_err(|error| error.context(format_args!("column \"{}\"", field.name())))
        }
        None => Ok(new_null_array(field.data_type(), batch.num_rows())),
    });
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns.collect::<Result<_>>()?, &options)?)
}

/// Copies out string views that keep much larger buffers alive.
pub(crate) fn compact_string_views(batch: &RecordBatch) -> Result<RecordBatch> {
    let column = |column: &ArrayRef| match column.as_string_view_opt() {
        Some(text)
            if text.data_buffers().iter().map(|buffer| buffer.capacity()).sum::<usize>()
                > 2 * text.total_buffer_bytes_used() =>
        {
            Arc::new(text.gc()) as ArrayRef
        }
        _ => Arc::clone(column),
    };
    Ok(RecordBatch::try_new(batch.schema(), batch.columns().iter().map(column).collect())?)
}
