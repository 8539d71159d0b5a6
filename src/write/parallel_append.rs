//! Gives each large partition of the input files of its own, where the table puts no order on its rows.
//!
//! Mixing the partitions' batches would undo the input's clustering, on which pruning depends.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::execution::memory_pool::MemoryLimit;
use futures::{StreamExt, TryStreamExt, stream};

use super::buffer::used_bytes;
use super::data_files::FileFactory;
use super::fanout_writer::{FanoutWriter, Written, has_one_bucket};
use super::rows::RecordMaker;
use crate::error::Result;
use crate::files::BatchStream;
use crate::merge::Intent;
use crate::tasks::{in_parallel, read_ahead};
use crate::view::TableState;

/// A partition with less shares a file with the others.
const LEAST_BYTES: usize = 16 << 20;
/// Each open file may take a sixteenth of a limited pool.
const MOST_LIMITED_LANES: usize = 4;

/// What was written in lanes.
#[derive(Default)]
pub(super) struct Lanes {
    pub written: Written,
    pub rows: u64,
}

pub(super) fn merged(inputs: Vec<BatchStream>) -> BatchStream {
    stream::select_all(inputs.into_iter().map(read_ahead)).boxed()
}

/// Also returns the rows that are left for one writer.
pub(super) async fn write(
    state: &TableState,
    factory: &Arc<FileFactory>,
    inputs: Vec<BatchStream>,
) -> Result<(Lanes, BatchStream)> {
    let is_limited = matches!(factory.context.pool().memory_limit(), MemoryLimit::Finite(_));
    if inputs.len() < 2 || !has_one_bucket(&state.schema)? || (is_limited && inputs.len() > MOST_LIMITED_LANES) {
        return Ok((Lanes::default(), merged(inputs)));
    }
    let (mut lanes, mut rest) = (Lanes::default(), Vec::new());
    // All run at once, because an exchange below them feeds all at once.
    for (lane, small) in
        in_parallel(inputs.len(), inputs.into_iter().map(|input| lane(state.clone(), Arc::clone(factory), input)))
            .await?
    {
        lanes.written.extend(lane.written);
        lanes.rows += lane.rows;
        rest.extend(small.into_iter().map(Ok));
    }
    Ok((lanes, stream::iter(rest).boxed()))
}

async fn lane(
    state: TableState,
    factory: Arc<FileFactory>,
    mut input: BatchStream,
) -> Result<(Lanes, Vec<RecordBatch>)> {
    let (mut first, mut bytes) = (Vec::new(), 0);
    while bytes < LEAST_BYTES.min(factory.context.share_of_memory(16)) {
        let Some(batch) = input.try_next().await? else { return Ok((Lanes::default(), first)) };
        bytes += batch.columns().iter().map(used_bytes).sum::<usize>();
        first.push(batch);
    }
    let (maker, mut writer) = (RecordMaker::new(&state.schema)?, FanoutWriter::new(&state, &factory, false).await?);
    let (mut input, mut rows) = (stream::iter(first.into_iter().map(Ok)).chain(input), 0);
    while let Some(batch) = input.try_next().await? {
        rows += batch.num_rows() as u64;
        writer.write(maker.make(&batch, None)?, Intent::Merge).await?;
    }
    Ok((Lanes { written: writer.finish().await?, rows }, Vec::new()))
}
