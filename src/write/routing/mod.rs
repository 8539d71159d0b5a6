//! Sends each record to its partition and bucket.

mod existing;
mod hash_index;
mod key_index;

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};

use self::existing::Existing;
use self::hash_index::HashIndex;
use self::key_index::KeyIndex;
use super::commit::IndexChanges;
use super::data_files::FileFactory;
use crate::error::{Result, error};
use crate::merge::Intent;
use crate::paimon::binary_row;
use crate::paimon::bucket::{BucketFunction, BucketHasher};
use crate::paimon::datum::Datum;

use crate::paimon::schema::TableSchema;
use crate::paimon::types::Field;
use crate::view::{BucketId, TableState};

/// A bucket that records go to.
#[derive(Debug, Clone)]
pub(super) struct Destination {
    pub id: BucketId,
    pub total_buckets: i32,
    /// Above every sequence number that the bucket has.
    pub first_sequence: i64,
}

/// Some columns of a table, as comparable bytes or as single values.
pub(super) struct Projection {
    fields: Vec<Field>,
    converter: RowConverter,
}

impl Projection {
    pub(super) fn new(fields: Vec<Field>) -> Result<Self> {
        Ok(Self {
            converter: RowConverter::new(
                fields.iter().map(|field| SortField::new(field.kind().column_type())).collect(),
            )?,
            fields,
        })
    }

    fn columns(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.fields
            .iter()
            .map(|field| Ok(Arc::clone(batch.column(batch.schema_ref().index_of(&field.name)?))))
            .collect()
    }

    pub(super) fn rows(&self, batch: &RecordBatch) -> Result<Rows> {
        self.rows_of(&self.columns(batch)?)
    }

    pub(super) fn rows_of(&self, columns: &[ArrayRef]) -> Result<Rows> {
        Ok(self.converter.convert_columns(columns)?)
    }
}

fn values_at(columns: &[ArrayRef], row: usize, values: &mut Vec<Datum>) -> Result<()> {
    values.clear();
    columns.iter().try_for_each(|column| Datum::from_array(column, row).map(|value| values.push(value)))
}

/// Numbers the partitions that rows belong to.
pub(super) struct Partitions {
    columns: Projection,
    by_row: HashMap<Box<[u8]>, usize>,
    by_bytes: HashMap<Bytes, usize>,
    /// Each partition as manifests hold it.
    pub serialized: Vec<Bytes>,
}

impl Partitions {
    pub(super) fn new(schema: &TableSchema) -> Result<Self> {
        Ok(Self {
            columns: Projection::new(schema.partition_fields())?,
            by_row: HashMap::new(),
            by_bytes: HashMap::new(),
            serialized: Vec::new(),
        })
    }

    fn number(&mut self, serialized: Bytes) -> usize {
        *self.by_bytes.entry(serialized).or_insert_with_key(|serialized| {
            self.serialized.push(serialized.clone());
            self.serialized.len() - 1
        })
    }

    pub(super) fn of_rows(&mut self, batch: &RecordBatch) -> Result<Vec<usize>> {
        if self.columns.fields.is_empty() {
            return Ok(vec![self.number(binary_row::serialize(&[], &[])); batch.num_rows()]);
        }
        let (columns, mut values) = (self.columns.columns(batch)?, Vec::new());
        let mut numbers = Vec::with_capacity(batch.num_rows());
        for (index, row) in self.columns.rows_of(&columns)?.iter().enumerate() {
            if !self.by_row.contains_key(row.data()) {
                values_at(&columns, index, &mut values)?;
                let number = self.number(binary_row::serialize(&values, &self.columns.fields));
                self.by_row.insert(row.data().into(), number);
            }
            numbers.push(self.by_row[row.data()]);
        }
        Ok(numbers)
    }
}

pub(super) struct Router {
    pub partitions: Partitions,
    pub destinations: Vec<Destination>,
    by_bucket: HashMap<(usize, i32), usize>,
    existing: Existing,
    buckets: i32,
    /// `None` where all rows of a partition share a bucket, or where the key index assigns them.
    hasher: Option<BucketHasher>,
    /// For dynamic buckets, by partition.
    hash_indexes: HashMap<usize, HashIndex>,
    key_index: Option<KeyIndex>,
    factory: Arc<FileFactory>,
    memory: MemoryReservation,
}

impl Router {
    /// With `replaces`, every partition that gets a row starts empty.
    pub(super) async fn new(state: &TableState, factory: &Arc<FileFactory>, replaces: bool) -> Result<Self> {
        let (schema, buckets) = (&state.schema, state.schema.options.bucket()?);
        let builds_on_files = (schema.is_keyed() || buckets > 0) && (!replaces || schema.is_cross_partition());
        let existing = Existing::new(builds_on_files.then(|| state.clone()));
        let hasher = match buckets {
            1.. => BucketHasher::new(schema.options.bucket_function()?, schema.bucket_fields()?),
            _ if schema.is_keyed() && !schema.is_cross_partition() => {
                BucketHasher::new(BucketFunction::Default, schema.key_fields())
            }
            _ => None,
        };
        let (mut partitions, memory) =
            (Partitions::new(schema)?, MemoryConsumer::new("PaimonBucketIndex").register(factory.context.pool()));
        let key_index = if schema.is_cross_partition() {
            Some(KeyIndex::load(state, &mut partitions, memory.new_empty(), &factory.context).await?)
        } else {
            None
        };
        let (destinations, by_bucket, hash_indexes) = Default::default();
        Ok(Self {
            partitions,
            destinations,
            by_bucket,
            existing,
            buckets,
            hasher,
            hash_indexes,
            key_index,
            factory: Arc::clone(factory),
            memory,
        })
    }

    /// A partition keeps the bucket count that it was written with until it is overwritten.
    fn total_buckets(&self, partition: usize) -> i32 {
        let written = self.existing.total_buckets.get(&self.partitions.serialized[partition]).copied();
        written.filter(|count| *count > 0 && self.buckets > 0).unwrap_or(self.buckets)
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
            (records, partitions, buckets) = index.place(&records, &partitions, &self.partitions, intent)?;
        }
        self.existing.load(&self.partitions.serialized).await?;
        if let Some(mut hasher) = self.hasher.clone() {
            let (columns, mut key) = (Projection::new(hasher.fields().to_vec())?.columns(&records)?, Vec::new());
            let mut start = 0;
            for run in partitions.chunk_by(|left, right| left == right) {
                let (rows, total) = (start..start + run.len(), self.total_buckets(run[0]));
                start = rows.end;
                let mut index = if total < 0 { Some(self.hash_index(run[0]).await?) } else { None };
                for row in rows.filter(|_| total != 1) {
                    values_at(&columns, row, &mut key)?;
                    let hash = hasher.hash(&key);
                    buckets[row] =
                        index.as_mut().map_or_else(|| hasher.bucket(hash, total), |index| index.assign(hash as i32));
                }
            }
            let bytes = self.hash_indexes.values().map(HashIndex::size).sum();
            let advice = "raise the memory limit, or use a table with a fixed 'bucket' count";
            self.memory
                .try_resize(bytes)
                .map_err(|_| error!(OutOfMemory, "the dynamic buckets' index needs {} MiB; {advice}", bytes >> 20))?;
        }
        let mut last = None;
        let destination = |place: (usize, i32)| match last {
            Some((known, destination)) if known == place => destination,
            _ => last.insert((place, self.destination(place))).1,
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
                slot.insert(
                    HashIndex::load(&self.factory, stored, self.existing.total_buckets.contains_key(serialized))
                        .await?,
                )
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

    /// Writes the hash index files that gained keys.
    pub(super) async fn finish(self) -> Result<IndexChanges> {
        let mut changes = IndexChanges::default();
        for (partition, index) in self.hash_indexes {
            changes.extend(index.write(&self.factory, &self.partitions.serialized[partition]).await?);
        }
        Ok(changes)
    }
}

/// Fills buckets up to their target, lowest number first.
#[derive(Debug, Clone)]
struct BucketFiller {
    keys: Vec<u64>,
    first_open: usize,
    target: u64,
    most_buckets: usize,
}

impl BucketFiller {
    fn new(schema: &TableSchema) -> Result<Self> {
        let most = match schema.options.bucket()? {
            // A fixed bucket follows from the key's hash, which is not even computed where there is only one.
            1.. => Some(1),
            _ => schema.options.number::<i32>("dynamic-bucket.max-buckets")?,
        };
        let most = most.and_then(|most| usize::try_from(most).ok()).filter(|most| *most > 0);
        let target = schema.options.number("dynamic-bucket.target-row-num")?.unwrap_or(2_000_000).max(1);
        // Java keeps bucket numbers in 16 signed bits.
        Ok(Self {
            keys: Vec::new(),
            first_open: 0,
            target,
            most_buckets: most.unwrap_or(usize::MAX).min(i16::MAX as usize),
        })
    }

    fn count(&mut self, bucket: usize, keys: u64) {
        self.keys.resize(self.keys.len().max(bucket + 1), 0);
        self.keys[bucket] += keys;
    }

    /// Once all buckets are full, `spread` chooses among them.
    fn assign(&mut self, spread: usize) -> usize {
        while self.keys.get(self.first_open).is_some_and(|keys| *keys >= self.target) {
            self.first_open += 1;
        }
        let bucket = if self.first_open < self.most_buckets { self.first_open } else { spread % self.most_buckets };
        self.count(bucket, 1);
        bucket
    }
}
