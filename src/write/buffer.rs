//! Holds records in memory, and knows which of them go to each bucket. `fanout_writer` fills and flushes it.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::interleave_record_batch;

use crate::error::Result;
use crate::files::compact_string_views;

const GATHER_ROWS: usize = 32_768;

/// A batch and a row in it.
pub(super) type RowId = (u32, u32);

/// Batches stay whole: with thousands of partitions, cutting them up would cost more than their data.
#[derive(Default)]
pub(super) struct Buffer {
    batches: Vec<RecordBatch>,
    rows: Vec<Vec<RowId>>,
    row_count: usize,
    pub bytes: usize,
}

/// One destination's part of a full buffer.
pub(super) struct BucketRows {
    batches: Arc<[RecordBatch]>,
    rows: Vec<RowId>,
    pub bytes: usize,
}

impl Buffer {
    pub(super) fn push(&mut self, batch: &RecordBatch, destinations: &[usize]) -> Result<()> {
        let batch = compact_string_views(batch)?;
        self.rows.resize_with(self.rows.len().max(destinations.iter().max().map_or(0, |last| last + 1)), Vec::new);
        for (row, destination) in destinations.iter().enumerate() {
            self.rows[*destination].push((self.batches.len() as u32, row as u32));
        }
        self.row_count += batch.num_rows();
        self.bytes += batch.columns().iter().map(used_bytes).sum::<usize>() + 2 * size_of::<RowId>() * batch.num_rows();
        self.batches.push(batch);
        Ok(())
    }

    /// Returns the rows of each destination, in the order of the destinations.
    pub(super) fn into_bucket_rows(self) -> impl Iterator<Item = BucketRows> {
        let batches: Arc<[_]> = self.batches.into();
        let row_bytes = self.bytes.div_ceil(self.row_count.max(1));
        self.rows.into_iter().map(move |rows| BucketRows {
            batches: Arc::clone(&batches),
            bytes: rows.len() * row_bytes,
            rows,
        })
    }
}

impl BucketRows {
    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Returns the rows, in the order in which they arrived.
    pub(super) fn gather(&self) -> Box<dyn Iterator<Item = Result<RecordBatch>> + Send + '_> {
        let is_everything = self.rows.len() == self.batches.iter().map(RecordBatch::num_rows).sum::<usize>();
        if is_everything && self.rows.len() >= 1024 * self.batches.len() {
            return Box::new(self.batches.iter().cloned().map(Ok));
        }
        Box::new(self.rows.chunks(GATHER_ROWS).map(|rows| {
            let mut sources = Vec::new();
            let mut indices = Vec::with_capacity(rows.len());
            let mut last = None;
            for (batch, row) in rows {
                if last.replace(batch) != Some(batch) {
                    sources.push(&self.batches[*batch as usize]);
                }
                indices.push((sources.len() - 1, *row as usize));
            }
            Ok(interleave_record_batch(&sources, &indices)?)
        }))
    }
}

/// Returns the column's size. A slice counts for its own rows, not for the whole array behind it.
pub(super) fn used_bytes(column: &ArrayRef) -> usize {
    match column.as_string_view_opt() {
        Some(text) => 16 * text.len() + text.data_buffers().iter().map(|buffer| buffer.capacity()).sum::<usize>(),
        None => column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_array_memory_size()),
    }
}
