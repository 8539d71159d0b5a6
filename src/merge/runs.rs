//! Reads the sorted runs of a section side by side, and streams them as chunks that each hold whole keys. It also
//! checks that the files are sorted. `resolve`, `combine` and `replay` consume the chunks.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringBitmap;

use super::chunk::{Chunk, ChunkScope, InputBatch, InputBatchBuilder};
use super::constant_columns::ConstantColumns;
use super::keys::Key;
use super::merger::{Merge, RowsByFile};
use super::section::{Section, SortedFile};
use crate::error::{Error, Result};
use crate::files::{DataFile, with_file_context};
use crate::tasks::read_ahead;

impl Merge {
    /// Streams these rows as chunks, by ascending key. `constants` has an entry for each file, or is empty.
    pub(super) fn chunks(
        &self,
        section: &Section,
        mut rows: RowsByFile,
        schema: &SchemaRef,
        constants: &[ConstantColumns],
        scope: ChunkScope,
    ) -> Result<BoxStream<'static, Result<Chunk>>> {
        let reader = Arc::new(InputBatchReader {
            merge: self.clone(),
            schema: Arc::clone(schema),
            constants: constants.to_vec(),
            builder: InputBatchBuilder::new(&self.rules)?,
            memory: MemoryConsumer::new("PaimonMerge").register(&self.context.pool),
        });
        let runs = section.runs((0..rows.len()).filter(|file| !rows[*file].is_empty())).into_iter().map(|files| {
            let files: Vec<_> = files
                .into_iter()
                .map(|file| {
                    (Arc::clone(&reader), file, Arc::clone(&section.files[file]), std::mem::take(&mut rows[file]))
                })
                .collect();
            let inputs =
                stream::iter(files).then(|(reader, index, file, rows)| reader.read(index, file, rows)).try_flatten();
            RunCursor { source: Some(read_ahead(inputs.boxed())), buffer: VecDeque::new(), taken: 0 }
        });
        let files: Arc<[_]> = section.files.iter().map(|file| Arc::clone(&file.data)).collect();
        let step = move |(mut runs, files): (Vec<RunCursor>, Arc<[Arc<DataFile>]>)| async move {
            Ok(next_chunk(&mut runs, &files, scope).await?.map(|chunk| (chunk, (runs, files))))
        };
        Ok(stream::try_unfold((runs.collect(), files), step).boxed())
    }
}

struct InputBatchReader {
    merge: Merge,
    schema: SchemaRef,
    constants: Vec<ConstantColumns>,
    builder: InputBatchBuilder,
    memory: MemoryReservation,
}

impl InputBatchReader {
    /// Streams these rows of the section's file number `index`, reserving memory for each batch.
    async fn read(
        self: Arc<Self>,
        index: usize,
        sorted: Arc<SortedFile>,
        rows: RoaringBitmap,
    ) -> Result<BoxStream<'static, Result<InputBatch>>> {
        let file = Arc::clone(&sorted.data);
        let shadows_older_levels = self.merge.shadows_older_levels(&sorted).await?;
        let mut positions = Positions::of(rows.clone());
        let constants = self.constants.get(index).copied().unwrap_or_default();
        let batches = self.merge.read_records(&file, constants.columns_to_read(&self.schema), rows).await?;
        let inputs = batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0)).map(move |batch| {
            let input = constants.add_to(batch?, &self.schema).and_then(|batch| self.builder.build(batch));
            let mut input = input.map_err(|cause| with_file_context(&file.location, cause.into()))?;
            input.file = index;
            input.level = sorted.level;
            input.shadows_older_levels = shadows_older_levels;
            input.positions = positions.take(input.batch.num_rows());
            if input.positions.len() < input.batch.num_rows() {
                return Err(file.location.damaged("it has more rows than its footer says"));
            }
            if !input.is_sorted_unique_inserts && !input.keys.is_sorted() {
                return Err(unsorted_error(&file));
            }
            let memory = self.memory.new_empty();
            memory.try_grow(input.batch.get_array_memory_size() + input.keys.size())?;
            input.memory = Some(memory);
            Ok(input)
        });
        Ok(inputs.boxed())
    }
}

/// Hands out a bitmap's positions a run at a time, which is many times faster than one by one.
pub(super) struct Positions {
    rest: roaring::bitmap::IntoIter,
    run: Range<u32>,
}

impl Positions {
    pub(super) fn of(rows: RoaringBitmap) -> Self {
        Self { rest: rows.into_iter(), run: 0..0 }
    }

    pub(super) fn take(&mut self, count: usize) -> Vec<u32> {
        let mut taken = Vec::with_capacity(count);
        while taken.len() < count {
            if self.run.is_empty() {
                let Some(run) = self.rest.next_range() else { break };
                self.run = *run.start()..run.end() + 1;
            }
            let end = self.run.start + self.run.len().min(count - taken.len()) as u32;
            taken.extend(self.run.start..end);
            self.run.start = end;
        }
        taken
    }
}

fn unsorted_error(file: &DataFile) -> Error {
    file.location.damaged("its rows are not sorted by primary key, or lie outside the key range in its manifest")
}

/// The read position in one sorted run.
struct RunCursor {
    /// `None` once it has ended.
    source: Option<BoxStream<'static, Result<InputBatch>>>,
    buffer: VecDeque<Arc<InputBatch>>,
    /// How many rows of the first buffered batch are in earlier chunks.
    taken: usize,
}

fn last_key(input: &InputBatch) -> Key<'_> {
    input.keys.get(input.batch.num_rows() - 1)
}

impl RunCursor {
    /// Buffers the run's next batch, or marks the run as ended.
    async fn read_next_batch(&mut self, files: &[Arc<DataFile>]) -> Result<()> {
        let Some(source) = &mut self.source else { return Ok(()) };
        match source.try_next().await? {
            Some(input) if self.buffer.back().is_some_and(|last| last_key(last) > input.keys.get(0)) => {
                return Err(unsorted_error(&files[input.file]));
            }
            Some(input) => self.buffer.push_back(Arc::new(input)),
            None => self.source = None,
        }
        Ok(())
    }
}

/// Takes the keys that no unread row can have: those below the last key read from every open run.
async fn next_chunk(runs: &mut [RunCursor], files: &[Arc<DataFile>], scope: ChunkScope) -> Result<Option<Chunk>> {
    loop {
        for run in runs.iter_mut().filter(|run| run.buffer.is_empty()) {
            run.read_next_batch(files).await?;
        }
        let open = runs.iter().enumerate().filter(|(_, run)| run.source.is_some());
        let limiting = open
            .filter_map(|(index, run)| Some((index, Arc::clone(run.buffer.back()?))))
            .min_by(|(_, left), (_, right)| last_key(left).cmp(&last_key(right)));
        let mut parts = Vec::new();
        for run in runs.iter_mut() {
            while let Some(input) = run.buffer.front() {
                let rows = input.batch.num_rows();
                let end = limiting.as_ref().map_or(rows, |(_, limit)| input.keys.count_below(last_key(limit)));
                if end > run.taken {
                    parts.push((Arc::clone(input), run.taken..end));
                }
                run.taken = end % rows;
                if end < rows {
                    break;
                }
                run.buffer.pop_front();
            }
        }
        match limiting {
            Some((index, _)) => runs[index].read_next_batch(files).await?,
            None if parts.is_empty() => return Ok(None),
            None => {}
        }
        if !parts.is_empty() {
            return Ok(Some(Chunk::new(parts, scope)));
        }
    }
}
