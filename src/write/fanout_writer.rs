//! Writes records into the data files of all the buckets that they belong to, in bounded memory.
//! `commit_builder` feeds it. It finds the buckets with `routing`, and holds rows back in `buffer` and `spill`.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::Int8Type;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};

use super::buffer::{BucketRows, Buffer};
use super::changes::IndexChanges;
use super::context::WriteMode;
use super::data_files::{FileFactory, Purpose, RollingWriter, UNMERGED_LEVEL};
use super::routing::{Destination, RetainedKeyIndex, Router, Routing};
use super::spill::{Segment, Spill};
use crate::error::Result;
use crate::merge::{Intent, MergeRules, sort_and_combine};
use crate::paimon::bucket::POSTPONED_BUCKET;
use crate::paimon::config::{BucketMode, ChangelogProducer};
use crate::paimon::manifest_io::Entries;
use crate::paimon::schema::TableSchema;
use crate::paimon::schema::row_kind::is_retraction;
use crate::tasks::{cores, in_parallel};
use crate::view::TableState;

/// A bucket with less than the buffer's size divided by this is spilled instead of written.
const SPILL_DIVISOR: usize = 16;
/// The buffer size for a table with one bucket, which is enough to join tiny batches.
const STREAMING_BUFFER_BYTES: usize = 1 << 20;

/// Returns whether the table is an append table with no partitions and no bucket key.
pub(super) fn has_one_bucket(schema: &Arc<TableSchema>) -> Result<bool> {
    Ok(schema.partition_keys.is_empty() && schema.config().bucket_mode()? == BucketMode::Unaware)
}

#[derive(Default)]
pub(crate) struct Written {
    pub files: Entries,
    pub changelog: Entries,
    pub index: IndexChanges,
    /// The partitions that got a row, as opposed to a retraction only.
    pub partitions: HashSet<Bytes>,
    /// Where each key is once these files are committed, in a table whose keys span partitions.
    pub key_index: Option<RetainedKeyIndex>,
}

impl Written {
    pub(crate) fn extend(&mut self, other: Self) {
        self.files.extend(other.files);
        self.changelog.extend(other.changelog);
        self.index.extend(other.index);
        self.partitions.extend(other.partitions);
        self.key_index = other.key_index;
    }
}

pub(super) struct FanoutWriter {
    router: Router,
    buffer: Buffer,
    buckets: Vec<BucketWriter>,
    settings: Arc<WriterSettings>,
    spill: Option<Arc<Spill>>,
    memory: MemoryReservation,
}

/// Why the buffer is flushed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Flush {
    BufferFull,
    EndOfInput,
}

/// What the writers of all buckets have in common.
struct WriterSettings {
    factory: Arc<FileFactory>,
    /// `None` for an append table.
    rules: Option<Arc<MergeRules>>,
    writes_input_changelog: bool,
    /// All rows go to one file in the order in which they come, so there is nothing to wait for.
    is_streaming: bool,
    buffer_bytes: usize,
}

impl FanoutWriter {
    pub(super) async fn new(
        state: &TableState,
        factory: &Arc<FileFactory>,
        mode: WriteMode,
        routing: Routing,
    ) -> Result<Self> {
        let schema = &state.schema;
        let context = &factory.context;
        let config = schema.config().write()?;
        let is_streaming = has_one_bucket(schema)?;
        let settings = WriterSettings {
            is_streaming,
            factory: Arc::clone(factory),
            rules: schema.is_keyed().then(|| MergeRules::new(schema)).transpose()?,
            writes_input_changelog: schema.is_keyed()
                && mode == WriteMode::Append
                && routing != Routing::Postponed
                && config.changelog_producer == ChangelogProducer::Input,
            buffer_bytes: config
                .buffer_bytes
                .min(if is_streaming { STREAMING_BUFFER_BYTES } else { usize::MAX })
                .min(context.share_of_memory(6)),
        };
        let memory = MemoryConsumer::new("PaimonWriter").with_can_spill(true).register(context.pool());
        Ok(Self {
            router: Router::new(state, factory, mode, routing).await?,
            buffer: Buffer::default(),
            buckets: Vec::new(),
            settings: Arc::new(settings),
            spill: None,
            memory,
        })
    }

    /// Takes the table's columns followed by a row kind.
    pub(super) async fn write(&mut self, records: RecordBatch, intent: Intent) -> Result<()> {
        if records.num_rows() == 0 {
            return Ok(());
        }
        let (records, destinations) = self.router.route(records, intent).await?;
        let new = &self.router.destinations[self.buckets.len()..];
        self.buckets.extend(new.iter().map(|destination| BucketWriter::new(destination.clone(), &self.settings)));
        for (destination, kind) in
            destinations.iter().zip(records.column(records.num_columns() - 1).as_primitive::<Int8Type>().values())
        {
            self.buckets[*destination].has_rows |= !is_retraction(*kind);
        }
        self.buffer.push(&records, &destinations)?;
        // Flushing sorts and encodes, which takes as much again.
        if self.buffer.bytes >= self.settings.buffer_bytes || self.memory.try_resize(2 * self.buffer.bytes).is_err() {
            self.flush(Flush::BufferFull).await?;
        }
        Ok(())
    }

    async fn flush(&mut self, reason: Flush) -> Result<()> {
        if reason == Flush::BufferFull && self.spill.is_none() && self.buckets.len() > SPILL_DIVISOR {
            self.spill = Spill::create(&self.settings.factory.context).await?;
        }
        let bucket_rows = std::mem::take(&mut self.buffer)
            .into_bucket_rows()
            .map(|rows| if rows.is_empty() { None } else { Some(rows) })
            .chain(std::iter::repeat_with(|| None));
        let spill = &self.spill;
        let flushes =
            self.buckets.drain(..).zip(bucket_rows).map(|(bucket, rows)| bucket.flush(rows, spill.clone(), reason));
        self.buckets = in_parallel(2 * cores(), flushes).await?;
        self.memory.free();
        Ok(())
    }

    pub(super) async fn finish(mut self) -> Result<Written> {
        self.flush(Flush::EndOfInput).await?;
        let (index, key_index) = self.router.finish().await?;
        let mut written = Written { index, key_index, ..Written::default() };
        for bucket in self.buckets {
            if bucket.has_rows {
                written.partitions.insert(bucket.destination.id.partition);
            }
            written.files.extend(bucket.data.finish().await?);
            written.changelog.extend(bucket.changelog.finish().await?);
        }
        Ok(written)
    }
}

struct BucketWriter {
    destination: Destination,
    settings: Arc<WriterSettings>,
    data: RollingWriter,
    changelog: RollingWriter,
    next_sequence: i64,
    has_rows: bool,
    spilled: Vec<Segment>,
    spilled_bytes: usize,
}

impl BucketWriter {
    fn new(destination: Destination, settings: &Arc<WriterSettings>) -> Self {
        let writer = |purpose| {
            settings.factory.writer(&destination.id, destination.total_buckets, purpose, destination.first_sequence)
        };
        let data = writer(Purpose::Write);
        let changelog = writer(Purpose::Changelog);
        let next_sequence = destination.first_sequence;
        Self {
            destination,
            settings: Arc::clone(settings),
            data,
            changelog,
            next_sequence,
            has_rows: false,
            spilled: Vec::new(),
            spilled_bytes: 0,
        }
    }

    /// Writes the bucket's buffered rows, or spills them while they are too few for a file.
    async fn flush(mut self, rows: Option<BucketRows>, spill: Option<Arc<Spill>>, reason: Flush) -> Result<Self> {
        let is_last = reason == Flush::EndOfInput;
        let bytes = rows.as_ref().map_or(0, |rows| rows.bytes);
        let is_large = bytes >= self.settings.buffer_bytes / SPILL_DIVISOR;
        let is_due = is_last || is_large || self.spilled_bytes + bytes >= self.settings.buffer_bytes / (2 * cores());
        let gathered = rows.iter().flat_map(BucketRows::gather);
        match &spill {
            Some(spill) if !is_due => {
                for batch in gathered {
                    self.spilled.push(spill.write(&batch?).await?);
                }
                self.spilled_bytes += bytes;
            }
            Some(spill) if !self.spilled.is_empty() => {
                let earlier = spill.read(std::mem::take(&mut self.spilled)).await?;
                self.spilled_bytes = 0;
                self.write(Box::new(earlier.into_iter().map(Ok).chain(gathered))).await?;
            }
            _ => self.write(Box::new(gathered)).await?,
        }
        if self.settings.is_streaming && !is_last {
            return Ok(self);
        }
        // A sorted run ends with its buffer. An append file stays open while its rows keep coming.
        if is_large && !is_last && self.settings.rules.is_none() {
            self.data.end_row_group().await?
        } else {
            self.data.end_file().await?
        }
        self.changelog.end_file().await?;
        Ok(self)
    }

    async fn write(&mut self, records: Box<dyn Iterator<Item = Result<RecordBatch>> + Send + '_>) -> Result<()> {
        let Some(rules) = self.settings.rules.clone() else {
            for batch in records {
                self.data.write(&batch?).await?;
            }
            return Ok(());
        };
        let schema = rules.input_schema(|_| true);
        let mut numbered = Vec::new();
        for batch in records {
            let (_, mut columns, rows) = batch?.into_parts();
            let numbers = self.next_sequence..self.next_sequence + rows as i64;
            self.next_sequence = numbers.end;
            columns.insert(columns.len() - 1, Arc::new(Int64Array::from_iter_values(numbers)) as ArrayRef);
            let batch = RecordBatch::try_new(Arc::clone(&schema), columns)?;
            if self.settings.writes_input_changelog {
                self.changelog.write(&batch).await?;
            }
            if self.destination.id.bucket == POSTPONED_BUCKET {
                // These stay in the order of their arrival, to be replayed when they are placed.
                self.data.write(&batch).await?;
            } else {
                numbered.push(batch);
            }
        }
        let sorted = sort_and_combine(&rules, numbered)?;
        self.data.set_level(if sorted.has_repeated_keys { UNMERGED_LEVEL } else { 0 });
        for batch in sorted.batches {
            self.data.write(&batch?).await?;
        }
        Ok(())
    }
}
