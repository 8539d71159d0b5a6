//! Sends each record to its partition and bucket, for `fanout_writer`.
//! Fixed buckets follow from a hash. Dynamic ones come from `hash_index`, or from `cross_partition`.

mod bucket_assigner;
mod cross_partition;
mod existing;
mod hash_index;
mod partitions;

use std::collections::HashMap;
use std::sync::Arc;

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
use crate::paimon::bucket::{BucketFunction, BucketHasher};
use crate::paimon::config::{BucketConfig, BucketMode};
use crate::view::{BucketId, TableState};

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
    pub(super) async fn new(state: &TableState, factory: &Arc<FileFactory>, write_mode: WriteMode) -> Result<Self> {
        let schema = &state.schema;
        let BucketConfig { mode, function, .. } = *schema.config().buckets()?;
        let builds_on_files =
            mode != BucketMode::Unaware && (write_mode == WriteMode::Append || schema.is_cross_partition());
        let hasher = match mode {
            BucketMode::HashFixed(_) => BucketHasher::new(function, schema.bucket_fields()?),
            BucketMode::HashDynamic => BucketHasher::new(BucketFunction::Default, schema.key_fields()),
            BucketMode::KeyDynamic | BucketMode::Unaware | BucketMode::Postponed => None,
        };
        let mut memory = MemoryConsumer::new("PaimonBucketIndex").register(factory.context.pool());
        let mut partitions = Partitions::new(schema)?;
        let key_index = if schema.is_cross_partition() {
            Some(KeyIndex::open(state, &mut partitions, &mut memory, &factory.context).await?)
        } else {
            None
        };
        Ok(Self {
            partitions,
            destinations: Vec::new(),
            by_bucket: HashMap::new(),
            existing: ExistingFiles::new(builds_on_files.then(|| state.clone())),
            mode,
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
        let written = self.existing.total_buckets.get(&self.partitions.serialized[partition]).copied();
        written.filter(|count| *count > 0 && self.mode.is_fixed()).unwrap_or(self.mode.total_buckets())
    }

    /// Returns the records to write, and for each the index of its destination. Where a key moves
    /// between partitions, the records differ from the given ones.
    pub(super) async fn route(
        &mut self,
        mut records: RecordBatch,
        intent: Intent,
    ) -> Result<(RecordBatch, Vec<usize>)> {
        let mut partitions = self.partitions.of_rows(&records)?;
        let mut buckets = vec![0; records.num_rows()];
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
