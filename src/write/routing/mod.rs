//! Sends each record to its partition and bucket, for `fanout_writer`.
//! Fixed buckets follow from a hash. Dynamic ones come from `hash_index`, or from `cross_partition`.

mod bucket_assigner;
mod cross_partition;
mod existing;
mod hash_index;
mod partitions;

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};

use self::cross_partition::KeyIndex;
pub(crate) use self::cross_partition::RetainedKeyIndex;
use self::existing::ExistingFiles;
use self::hash_index::HashIndex;
use self::partitions::values_at;
pub(super) use self::partitions::{Partitions, Projection};
use super::changes::IndexChanges;
use super::context::WriteMode;
use super::data_files::FileFactory;
use crate::cache::Cache;
use crate::error::{Result, error};
use crate::merge::Intent;
use crate::paimon::bucket::{BucketFunction, BucketHasher, POSTPONED_BUCKET};
use crate::paimon::config::{BucketConfig, BucketMode};
use crate::paimon::schema::TableSchema;
use crate::view::{BucketId, TableState};

/// The number of buckets of each partition.
pub(super) type BucketCounts = HashMap<Bytes, i32>;

/// What the records of a write are, as far as that decides their buckets.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Routing {
    /// New rows.
    Insert,
    /// Changes of stored rows, which have to reach the buckets of those.
    Change,
    /// New rows that wait in bucket -2.
    Postponed,
    /// Records that stay in their partitions, which get these numbers of buckets.
    Counts(BucketCounts),
}

impl Routing {
    pub(super) fn of_new_rows(schema: &Arc<TableSchema>) -> Result<Self> {
        Ok(if schema.config().postpone()?.writes_real_buckets { Self::Insert } else { Self::Postponed })
    }
}

/// A bucket that records go to.
#[derive(Debug, Clone)]
pub(super) struct Destination {
    pub id: BucketId,
    pub total_buckets: i32,
    /// Above every sequence number that the bucket has.
    pub first_sequence: i64,
}

pub(super) struct Router {
    pub partitions: Partitions,
    pub destinations: Vec<Destination>,
    by_bucket: HashMap<(usize, i32), usize>,
    existing: ExistingFiles,
    mode: BucketMode,
    routing: Routing,
    /// The count for a partition that has no files yet.
    new_partition_buckets: i32,
    /// `None` where all rows of a partition share a bucket, or where the key index assigns them.
    hasher: Option<BucketHasher>,
    /// For dynamic buckets, by partition.
    hash_indexes: HashMap<usize, HashIndex>,
    key_index: Option<KeyIndex>,
    factory: Arc<FileFactory>,
    cache: Arc<Cache>,
    memory: MemoryReservation,
}

impl Router {
    pub(super) async fn new(
        state: &TableState,
        factory: &Arc<FileFactory>,
        write_mode: WriteMode,
        routing: Routing,
    ) -> Result<Self> {
        let schema = &state.schema;
        let BucketConfig { mode, function, .. } = *schema.config().buckets()?;
        let moves_keys = schema.is_cross_partition() && !matches!(routing, Routing::Counts(_));
        let builds_on_files = mode != BucketMode::Unaware && (write_mode == WriteMode::Append || moves_keys);
        let hasher = match mode {
            _ if routing == Routing::Postponed => None,
            BucketMode::HashFixed(_) | BucketMode::Postponed => BucketHasher::new(function, schema.bucket_fields()?),
            BucketMode::HashDynamic => BucketHasher::new(BucketFunction::Default, schema.key_fields()),
            BucketMode::KeyDynamic | BucketMode::Unaware => None,
        };
        let new_partition_buckets = match mode {
            // The right count follows from the partition's size, which shows only once it is written.
            BucketMode::Postponed => schema.config().postpone()?.default_buckets.unwrap_or(1),
            _ => mode.total_buckets(),
        };
        let mut memory = MemoryConsumer::new("PaimonBucketIndex").register(factory.context.pool());
        let mut partitions = Partitions::new(schema)?;
        let key_index = if moves_keys {
            // A change that missed its row would do nothing, so it looks at all keys.
            let ttl = if routing == Routing::Insert { schema.config().write()?.key_index_ttl } else { None };
            Some(KeyIndex::open(state, ttl, &mut partitions, &mut memory, &factory.context).await?)
        } else {
            None
        };
        Ok(Self {
            partitions,
            destinations: Vec::new(),
            by_bucket: HashMap::new(),
            existing: ExistingFiles::new(builds_on_files.then(|| state.clone())),
            mode,
            routing,
            new_partition_buckets,
            hasher,
            hash_indexes: HashMap::new(),
            key_index,
            factory: Arc::clone(factory),
            cache: Arc::clone(&state.table.cache),
            memory,
        })
    }

    /// Returns the partition's bucket count. It keeps the one that it was written with until it is overwritten.
    fn total_buckets(&self, partition: usize) -> i32 {
        let partition = &self.partitions.serialized[partition];
        let known = match &self.routing {
            Routing::Postponed => return POSTPONED_BUCKET,
            Routing::Counts(counts) => counts.get(partition),
            Routing::Insert | Routing::Change => self.existing.total_buckets.get(partition),
        };
        known.copied().filter(|count| *count > 0 && self.mode.hashes_keys()).unwrap_or(self.new_partition_buckets)
    }

    /// Returns the records to write, and for each the index of its destination. Where a key moves
    /// between partitions, the records differ from the given ones.
    pub(super) async fn route(
        &mut self,
        mut records: RecordBatch,
        intent: Intent,
    ) -> Result<(RecordBatch, Vec<usize>)> {
        let mut partitions = self.partitions.of_rows(&records)?;
        let first_bucket = if self.routing == Routing::Postponed { POSTPONED_BUCKET } else { 0 };
        let mut buckets = vec![first_bucket; records.num_rows()];
        if let Some(index) = &mut self.key_index {
            (records, partitions, buckets) =
                index.assign(&records, &partitions, &self.partitions, intent, &mut self.memory)?;
        }
        self.existing.load(&self.partitions.serialized).await?;
        if let Some(mut hasher) = self.hasher.clone() {
            let columns = Projection::new(hasher.fields().to_vec())?.columns(&records)?;
            let mut key = Vec::new();
            let mut start = 0;
            for run in partitions.chunk_by(|left, right| left == right) {
                let rows = start..start + run.len();
                let total = self.total_buckets(run[0]);
                start = rows.end;
                let mut index = if total < 0 { Some(self.hash_index(run[0]).await?) } else { None };
                if total == 1 {
                    continue;
                }
                for row in rows {
                    values_at(&columns, row, &mut key)?;
                    let hash = hasher.hash(&key);
                    buckets[row] =
                        index.as_mut().map_or_else(|| hasher.bucket(hash, total), |index| index.assign(hash as i32));
                }
            }
        }
        if self.mode == BucketMode::HashDynamic {
            let bytes = self.hash_indexes.values().map(HashIndex::size).sum();
            let advice = "raise the memory limit, or use a table with a fixed 'bucket' count";
            self.memory.try_resize(bytes).map_err(|cause| {
                error!(OutOfMemory, source: cause, "the dynamic buckets' index needs {} MiB; {advice}", bytes >> 20)
            })?;
        }
        let mut last = None;
        let destination = |location: (usize, i32)| match last {
            Some((known, destination)) if known == location => destination,
            _ => last.insert((location, self.destination(location))).1,
        };
        Ok((records, partitions.into_iter().zip(buckets).map(destination).collect()))
    }

    async fn hash_index(&mut self, partition: usize) -> Result<&mut HashIndex> {
        use std::collections::hash_map::Entry;
        Ok(match self.hash_indexes.entry(partition) {
            Entry::Occupied(index) => index.into_mut(),
            Entry::Vacant(slot) => {
                let serialized = &self.partitions.serialized[partition];
                let stored = self.existing.index.remove(serialized).unwrap_or_default();
                let has_files = self.existing.total_buckets.contains_key(serialized);
                slot.insert(HashIndex::open(&self.factory, &self.cache, serialized, stored, has_files).await?)
            }
        })
    }

    fn destination(&mut self, (partition, bucket): (usize, i32)) -> usize {
        if let Some(known) = self.by_bucket.get(&(partition, bucket)) {
            return *known;
        }
        let id = BucketId { partition: self.partitions.serialized[partition].clone(), bucket };
        let first_sequence = self.existing.max_sequence.get(&id).map_or(0, |max| max.saturating_add(1));
        self.destinations.push(Destination { id, total_buckets: self.total_buckets(partition), first_sequence });
        self.by_bucket.insert((partition, bucket), self.destinations.len() - 1);
        self.destinations.len() - 1
    }

    /// Writes the hash index files that gained keys. Also returns the index of keys that span partitions, if the
    /// next write can use it.
    pub(super) async fn finish(self) -> Result<(IndexChanges, Option<RetainedKeyIndex>)> {
        let mut changes = IndexChanges::default();
        for (partition, mut index) in self.hash_indexes {
            let partition = &self.partitions.serialized[partition];
            changes.extend(index.write(&self.factory, partition).await?);
            index.retain(&self.factory, &self.cache, partition);
        }
        Ok((changes, self.key_index.and_then(|index| index.finish(self.partitions))))
    }
}
