//! Holds the records that have been read since the last commit. `run` commits them when the buffer is full or old.

use std::ops::Range;
use std::sync::Arc;

use tokio::time::Instant;

use super::chunk::{Chunk, Record};
use super::position::InputPosition;

/// Bounds the memory of a run, whatever the size of its records.
const MAX_BYTES: usize = 128 << 20;

#[derive(Default)]
pub(super) struct RecordBuffer {
    pub parts: Vec<(Arc<Chunk>, Range<usize>)>,
    pub started: Option<Instant>,
    records: usize,
    bytes: usize,
}

impl RecordBuffer {
    /// Takes the chunk's records from `start` on, up to a total of `max_records`. Returns where the rest begins.
    pub(super) fn add(&mut self, chunk: &Arc<Chunk>, start: usize, max_records: usize) -> usize {
        let end = chunk.records.len().min(start.saturating_add(max_records - self.records));
        self.started.get_or_insert_with(Instant::now);
        self.records += end - start;
        self.bytes += chunk.bytes();
        self.parts.push((Arc::clone(chunk), start..end));
        end
    }

    pub(super) fn is_full(&self, max_records: usize) -> bool {
        self.records >= max_records || self.bytes >= MAX_BYTES
    }

    pub(super) fn records(&self) -> impl DoubleEndedIterator<Item = &Record> {
        self.parts.iter().flat_map(|(chunk, range)| &chunk.records[range.clone()])
    }

    pub(super) fn last_position(&self) -> InputPosition {
        self.records().next_back().map(|record| record.position).unwrap_or_default()
    }

    /// Leaves out the record at this position, and all after it.
    pub(super) fn truncate_before(&mut self, position: InputPosition) {
        for (chunk, range) in &mut self.parts {
            range.end = range.start + chunk.records[range.clone()].partition_point(|record| record.position < position);
        }
    }
}
