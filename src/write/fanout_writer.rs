//! Writes records into the data files of all the buckets that they belong to, in bounded memory.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::Int8Type;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};

use super::buffer::{Buffer, Share};
use super::changes::IndexChanges;
use super::data_files::{FileFactory, Purpose, RollingWriter, UNMERGED_LEVEL};
use super::routing::{Destination, RetainedKeyIndex, Router};
use super::spill::{Segment, Spill};
use crate::error::Result;
use crate::merge::{Intent, MergeRules, sort_and_combine};
use crate::paimon::config::{BucketMode, ChangelogProducer};
use crate::paimon::manifest_io::Entries;
use crate::paimon::schema::TableSchema;
use crate::paimon::schema::row_kind::is_retraction;
use crate::tasks::{cores, in_parallel};
use crate::view::TableState;

/// A bucket with less than this part of the buffer is spilled instead of written.
const SMALL_SHARE: usize = 16;
/// Enough to join tiny batches.
const STREAM_BYTES: usize = 1 << 20;

/// Whether the table is an append table with no partitions and no bucket key.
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
    shared: Arc<Shared>,
    spill: Option<Arc<Spill>>,
    memory: MemoryReservation,
}

struct Shared {
    factory: Arc<FileFactory>,
    /// `None` for an append table.
    rules: Option<Arc<MergeRules>>,
    logs_input: bool,
    /// All rows go to one file in the order in which they come, so there is nothing to wait for.
    streams: bool,
    buffer_bytes: usize,
}

impl FanoutWriter {
    /// With `replaces`, every partition that gets a row starts empty.
    pub(super) async fn new(state: &TableState, factory: &Arc<FileFactory>, replaces: bool) -> Result<Self> {
        let (schema, context) = (&state.schema, &factory.context);
        let config = schema.config().write()?;
        let streams = has_one_bucket(schema)?;
        let shared = Shared {
            streams,
            factory: Arc::clone(factory),
            rules: schema.is_keyed().then(|| MergeRules::new(schema)).transpose()?,
            logs_input: schema.is_keyed() && !replaces && config.changelog_producer == ChangelogProducer::Input,
            buffer_bytes: config
                .buffer_bytes
                .min(if streams { STREAM_BYTES } else { usize::MAX })
                .min(context.share_of_memory(6)),
        };
        let memory = MemoryConsumer::new("PaimonWriter").with_can_spill(true).register(context.pool());
        Ok(Self {
            router: Router::new(state, factory, replaces).await?,
            buffer: Buffer::default(),
            buckets: Vec::new(),
            shared: Arc::new(shared),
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
        self.buckets.extend(new.iter().map(|destination| BucketWriter::new(destination.clone(), &self.shared)));
        for (destination, kind) in
            destinations.iter().zip(records.column(records.num_columns() - 1).as_primitive::<Int8Type>().values())
        {
            self.buckets[*destination].has_rows |= !is_retraction(*kind);
        }
        self.buffer.push(&records, &destinations)?;
        // Flushing sorts and encodes, which takes as much again.
        if self.buffer.bytes >= self.shared.buffer_bytes || self.memory.try_resize(2 * self.buffer.bytes).is_err() {
            self.flush(false).await?;
        }
        Ok(())
    }

    async fn flush(&mut self, is_last: bool) -> Result<()> {
        if !is_last && self.spill.is_none() && self.buckets.len() > SMALL_SHARE {
            self.spill = Spill::create(&self.shared.factory.context).await?;
        }
        let shares = std::mem::take(&mut self.buffer)
            .into_shares()
            .map(|share| Some(share).filter(|share| !share.is_empty()))
            .chain(std::iter::repeat_with(|| None));
        let spill = &self.spill;
        let flushes =
            self.buckets.drain(..).zip(shares).map(|(bucket, share)| bucket.flush(share, spill.clone(), is_last));
        self.buckets = in_parallel(2 * cores(), flushes).await?;
        self.memory.free();
        Ok(())
    }

    pub(super) async fn finish(mut self) -> Result<Written> {
        self.flush(true).await?;
        let (index, key_index) = self.router.finish().await?;
        let mut written = Written { index, key_index, ..Written::default() };
        for bucket in self.buckets {
            written.partitions.extend(bucket.has_rows.then_some(bucket.destination.id.partition));
            written.files.extend(bucket.data.finish().await?);
            written.changelog.extend(bucket.changelog.finish().await?);
        }
        Ok(written)
    }
}

struct BucketWriter {
    destination: Destination,
    shared: Arc<Shared>,
    data: RollingWriter,
    changelog: RollingWriter,
    next_sequence: i64,
    has_rows: bool,
    spilled: Vec<Segment>,
    spilled_bytes: usize,
}

impl BucketWriter {
    fn new(destination: Destination, shared: &Arc<Shared>) -> Self {
        let writer = |purpose| {
            shared.factory.writer(&destination.id, destination.total_buckets, purpose, destination.first_sequence)
        };
        let (data, changelog, next_sequence) =
            (writer(Purpose::Write), writer(Purpose::Changelog), destination.first_sequence);
        Self {
            destination,
            shared: Arc::clone(shared),
            data,
            changelog,
            next_sequence,
            has_rows: false,
            spilled: Vec::new(),
            spilled_bytes: 0,
        }
    }

    async fn flush(mut self, share: Option<Share>, spill: Option<Arc<Spill>>, is_last: bool) -> Result<Self> {
        let bytes = share.as_ref().map_or(0, |share| share.bytes);
        let is_large = bytes >= self.shared.buffer_bytes / SMALL_SHARE;
        let is_due = is_last || is_large || self.spilled_bytes + bytes >= self.shared.buffer_bytes / (2 * cores());
        let gathered = share.iter().flat_map(Share::gather);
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
        if self.shared.streams && !is_last {
            return Ok(self);
        }
        // A sorted run ends with its buffer. An append file stays open while its rows keep coming.
        if is_large && !is_last && self.shared.rules.is_none() {
            self.data.end_row_group().await?
        } else {
            self.data.end_file().await?
        }
        self.changelog.end_file().await?;
        Ok(self)
    }

    async fn write(&mut self, records: Box<dyn Iterator<Item = Result<RecordBatch>> + Send + '_>) -> Result<()> {
        let Some(rules) = self.shared.rules.clone() else {
            for batch in records {
                self.data.write(&batch?).await?;
            }
            return Ok(());
        };
        let (schema, mut numbered) = (rules.input_schema(|_| true), Vec::new());
        for batch in records {
            let (_, mut columns, rows) = batch?.into_parts();
            let numbers = self.next_sequence..self.next_sequence + rows as i64;
            self.next_sequence = numbers.end;
            columns.insert(columns.len() - 1, Arc::new(Int64Array::from_iter_values(numbers)) as ArrayRef);
            let batch = RecordBatch::try_new(Arc::clone(&schema), columns)?;
            if self.shared.logs_input {
                self.changelog.write(&batch).await?;
            }
            numbered.push(batch);
        }
        let sorted = sort_and_combine(&rules, numbered)?;
        self.data.set_level(if sorted.has_repeated_keys { UNMERGED_LEVEL } else { 0 });
        for batch in sorted.batches {
            self.data.write(&batch?).await?;
        }
        Ok(())
    }
}
