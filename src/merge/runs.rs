//! Streams a section's sorted runs as chunks.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringBitmap;

use super::chunk::{Chunk, Piece, PieceMaker, Wanted};
use super::constants::Constants;
use super::keys::Key;
use super::rules::MergeRules;
use super::section::Section;
use crate::error::{Error, Result};
use crate::files::{DataFile, ReadContext, blame_file};
use crate::tasks::{concurrently, read_ahead};

/// Merges the files of one keyed table.
#[derive(Debug, Clone)]
pub(crate) struct Merge {
    pub rules: Arc<MergeRules>,
    pub context: ReadContext,
}

/// The positions to read in each file of a section.
pub(crate) type Rows = Vec<RoaringBitmap>;

impl Merge {
    /// Every row that no stored deletion vector hides.
    pub(crate) async fn stored_rows(&self, section: &Section) -> Result<Rows> {
        concurrently(section.files.iter().map(|file| file.data.kept_rows(&self.context.cache))).await
    }

    /// `constants` are by file, where there are any.
    pub(super) fn chunks(
        &self,
        section: &Section,
        mut rows: Rows,
        schema: &SchemaRef,
        constants: &[Constants],
        wanted: Wanted,
    ) -> Result<BoxStream<'static, Result<Chunk>>> {
        let reader = Arc::new(PieceReader {
            context: self.context.clone(),
            schema: Arc::clone(schema),
            constants: constants.to_vec(),
            maker: PieceMaker::new(&self.rules)?,
            memory: MemoryConsumer::new("PaimonMerge").register(&self.context.pool),
        });
        let runs = section.runs((0..rows.len()).filter(|file| !rows[*file].is_empty())).into_iter().map(|files| {
            let files: Vec<_> = files
                .into_iter()
                .map(|file| {
                    (Arc::clone(&reader), file, Arc::clone(&section.files[file].data), std::mem::take(&mut rows[file]))
                })
                .collect();
            let pieces =
                stream::iter(files).then(|(reader, index, file, rows)| reader.pieces(index, file, rows)).try_flatten();
            Run { input: Some(read_ahead(pieces.boxed())), buffer: VecDeque::new(), taken: 0 }
        });
        let files: Arc<[_]> = section.files.iter().map(|file| Arc::clone(&file.data)).collect();
        let step = move |(mut runs, files): (Vec<Run>, Arc<[Arc<DataFile>]>)| async move {
            Ok(next_chunk(&mut runs, &files, wanted).await?.map(|chunk| (chunk, (runs, files))))
        };
        Ok(stream::try_unfold((runs.collect(), files), step).boxed())
    }
}

struct PieceReader {
    context: ReadContext,
    schema: SchemaRef,
    constants: Vec<Constants>,
    maker: PieceMaker,
    memory: MemoryReservation,
}

impl PieceReader {
    async fn pieces(
        self: Arc<Self>,
        index: usize,
        file: Arc<DataFile>,
        rows: RoaringBitmap,
    ) -> Result<BoxStream<'static, Result<Piece>>> {
        let (mut positions, constants) =
            (Positions::of(rows.clone()), self.constants.get(index).copied().unwrap_or_default());
        let batches = self.context.read(&file, constants.rest_of(&self.schema), rows).await?;
        let pieces = batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0)).map(move |batch| {
            let piece = constants.complete(batch?, &self.schema).and_then(|batch| self.maker.make(batch));
            let mut piece = piece.map_err(|cause| blame_file(&file.location, cause.into()))?;
            piece.file = index;
            piece.positions = positions.take(piece.batch.num_rows());
            if piece.positions.len() < piece.batch.num_rows() {
                return Err(file.location.damaged("it has more rows than its footer says"));
            }
            if !piece.is_plain && !piece.keys.is_sorted() {
                return Err(unsorted(&file));
            }
            let memory = self.memory.new_empty();
            memory.try_grow(piece.batch.get_array_memory_size() + piece.keys.size())?;
            piece.memory = Some(memory);
            Ok(piece)
        });
        Ok(pieces.boxed())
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
            taken.extend(std::mem::replace(&mut self.run.start, end)..end);
        }
        taken
    }
}

fn unsorted(file: &DataFile) -> Error {
    file.location.damaged("its rows are not sorted by primary key, or lie outside the key range in its manifest")
}

struct Run {
    /// `None` once it has ended.
    input: Option<BoxStream<'static, Result<Piece>>>,
    buffer: VecDeque<Arc<Piece>>,
    /// How many rows of the first buffered piece are in earlier chunks.
    taken: usize,
}

fn last_key(piece: &Piece) -> Key<'_> {
    piece.keys.get(piece.batch.num_rows() - 1)
}

impl Run {
    async fn pull(&mut self, files: &[Arc<DataFile>]) -> Result<()> {
        let Some(input) = &mut self.input else { return Ok(()) };
        match input.try_next().await? {
            Some(piece) if self.buffer.back().is_some_and(|last| last_key(last) > piece.keys.get(0)) => {
                return Err(unsorted(&files[piece.file]));
            }
            Some(piece) => self.buffer.push_back(Arc::new(piece)),
            None => self.input = None,
        }
        Ok(())
    }
}

/// Takes the keys that no unread row can have: those below the last key read from every open run.
async fn next_chunk(runs: &mut [Run], files: &[Arc<DataFile>], wanted: Wanted) -> Result<Option<Chunk>> {
    loop {
        for run in runs.iter_mut().filter(|run| run.buffer.is_empty()) {
            run.pull(files).await?;
        }
        let open = runs.iter().enumerate().filter(|(_, run)| run.input.is_some());
        let limiting = open
            .filter_map(|(index, run)| Some((index, Arc::clone(run.buffer.back()?))))
            .min_by(|(_, left), (_, right)| last_key(left).cmp(&last_key(right)));
        let mut parts = Vec::new();
        for run in runs.iter_mut() {
            while let Some(piece) = run.buffer.front() {
                let rows = piece.batch.num_rows();
                let end = limiting.as_ref().map_or(rows, |(_, limit)| piece.keys.count_below(last_key(limit)));
                if end > run.taken {
                    parts.push((Arc::clone(piece), run.taken..end));
                }
                run.taken = end % rows;
                if end < rows {
                    break;
                }
                run.buffer.pop_front();
            }
        }
        match limiting {
            Some((index, _)) => runs[index].pull(files).await?,
            None if parts.is_empty() => return Ok(None),
            None => {}
        }
        if !parts.is_empty() {
            return Ok(Some(Chunk::new(parts, wanted)));
        }
    }
}
