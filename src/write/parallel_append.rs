//! Gives each large partition of the input files of its own, where the table puts no order on its rows.
//!
//! Mixing the partitions' batches would undo the input's clustering, on which pruning depends.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::execution::memory_pool::MemoryLimit;
use futures::{StreamExt, TryStreamExt, stream};

use super::buffer::used_bytes;
use super::context::WriteMode;
use super::data_files::FileFactory;
use super::fanout_writer::{FanoutWriter, Written, has_one_bucket};
use super::routing::Routing;
use super::rows::RecordBuilder;
use crate::error::Result;
use crate::files::BatchStream;
use crate::merge::Intent;
use crate::tasks::{in_parallel, read_ahead};
use crate::view::TableState;

/// A partition with less shares a file with the others.
const MIN_BYTES_PER_FILE: usize = 16 << 20;
/// Each open file may take a sixteenth of a limited pool.
const MAX_WRITERS_IN_LIMITED_POOL: usize = 4;

/// What the writers of single input partitions have written.
#[derive(Default)]
pub(super) struct ParallelOutput {
    pub written: Written,
    pub rows: u64,
}

pub(super) fn merged(inputs: Vec<BatchStream>) -> BatchStream {
    stream::select_all(inputs.into_iter().map(read_ahead)).boxed()
}

/// Writes the large partitions of the input side by side. Also returns the rows that are left for one writer.
pub(super) async fn write(
    state: &TableState,
    factory: &Arc<FileFactory>,
    inputs: Vec<BatchStream>,
) -> Result<(ParallelOutput, BatchStream)> {
    let is_limited = matches!(factory.context.pool().memory_limit(), MemoryLimit::Finite(_));
    if inputs.len() < 2 || !has_one_bucket(&state.schema)? || (is_limited && inputs.len() > MAX_WRITERS_IN_LIMITED_POOL)
    {
        return Ok((ParallelOutput::default(), merged(inputs)));
    }
    let mut total = ParallelOutput::default();
    let mut rest = Vec::new();
    // All run at once, because an exchange below them feeds all at once.
    let count = inputs.len();
    let writes = inputs.into_iter().map(|input| write_partition(state.clone(), Arc::clone(factory), input));
    for (output, small) in in_parallel(count, writes).await? {
        total.written.extend(output.written);
        total.rows += output.rows;
        rest.extend(small.into_iter().map(Ok));
    }
    Ok((total, stream::iter(rest).boxed()))
}

/// Writes one partition of the input, or returns its batches if it is too small for a file of its own.
async fn write_partition(
    state: TableState,
    factory: Arc<FileFactory>,
    mut input: BatchStream,
) -> Result<(ParallelOutput, Vec<RecordBatch>)> {
    let mut first = Vec::new();
    let mut bytes = 0;
    while bytes < MIN_BYTES_PER_FILE.min(factory.context.share_of_memory(16)) {
        let Some(batch) = input.try_next().await? else { return Ok((ParallelOutput::default(), first)) };
        bytes += batch.columns().iter().map(used_bytes).sum::<usize>();
        first.push(batch);
    }
    let record_builder = RecordBuilder::new(&state.schema)?;
    let mut writer = FanoutWriter::new(&state, &factory, WriteMode::Append, Routing::Insert).await?;
    let mut input = stream::iter(first.into_iter().map(Ok)).chain(input);
    let mut rows = 0;
    while let Some(batch) = input.try_next().await? {
        rows += batch.num_rows() as u64;
        writer.write(record_builder.build(&batch, None)?, Intent::Merge).await?;
    }
    Ok((ParallelOutput { written: writer.finish().await?, rows }, Vec::new()))
}
