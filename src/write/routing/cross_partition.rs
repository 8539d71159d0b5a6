//! Tracks the partition and bucket of each key, for tables whose primary key leaves out a partition column.
//! The router asks it where a record goes. It is built from the stored keys, and kept in the cache between writes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{AsArray, Int8Array, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::Int8Type;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::TryStreamExt;

use super::bucket_assigner::BucketAssigner;
use super::partitions::{Partitions, Projection};
use crate::cache::{Fingerprint, Weigh};
use crate::error::{Result, error};
use crate::merge::{Intent, MergeRules, Retractions, Section};
use crate::paimon::config::MergeEngine;
use crate::paimon::datum::Datum;
use crate::paimon::manifest::ManifestEntry;
use crate::paimon::paths::Paths;
use crate::paimon::schema::row_kind::{DELETE, UPDATE_AFTER, is_retraction};
use crate::paimon::snapshot::{CommitKind, Snapshot};
use crate::storage::if_readable;
use crate::view::{Levels, TableState};
use crate::write::WriteContext;

/// A partition's number, and a bucket.
type KeyLocation = (usize, i32);

pub(super) struct KeyIndex {
    key: Projection,
    locations: HashMap<Fingerprint, KeyLocation>,
    /// The buckets of keys that are in a further partition too, as Java leaves them in a table with fixed buckets.
    duplicates: HashMap<(Fingerprint, usize), i32>,
    empty_assigner: BucketAssigner,
    assigners: HashMap<usize, BucketAssigner>,
    rules: Arc<MergeRules>,
    paths: Paths,
    /// The keys whose last record in this write is a retraction.
    retracted: HashSet<Fingerprint>,
}

/// A write looks this far back for the commit whose index was retained.
const MAX_COMPACTIONS_SINCE: usize = 4;

/// The index after a write. It holds for the next write if only compactions come between the two.
pub(crate) struct RetainedKeyIndex {
    index: KeyIndex,
    partitions: Partitions,
    /// The write's snapshot, once it is committed.
    snapshot: Option<Arc<Snapshot>>,
}

impl Weigh for RetainedKeyIndex {
    fn weight(&self) -> usize {
        bytes_for(self.index.locations.len()) + 256 * self.partitions.serialized.len()
    }
}

fn has_outlived(file: &ManifestEntry, ttl: Duration) -> bool {
    let age = file.creation_millis().map(|created| chrono::Utc::now().timestamp_millis().saturating_sub(created));
    age.is_some_and(|age| i128::from(age) > ttl.as_millis() as i128)
}

fn bytes_for(keys: usize) -> usize {
    keys * 2 * size_of::<(Fingerprint, KeyLocation)>()
}

impl RetainedKeyIndex {
    /// Leaves the index for the next write. `committed` has the snapshot that its own write made.
    pub(in crate::write) fn retain(self, committed: &TableState) {
        let retained = Self { snapshot: committed.snapshot.clone(), ..self };
        committed.table.cache.put_exclusive(Fingerprint::of(&committed.table.branch_root), retained);
    }

    /// Returns the index that an earlier write has left, if the table still has the same keys in the same places.
    async fn take(state: &TableState) -> Result<Option<Self>> {
        let Some(retained) = state.table.cache.take::<Self>(Fingerprint::of(&state.table.branch_root)) else {
            return Ok(None);
        };
        let mut last_write = state.snapshot.clone();
        for _ in 0..MAX_COMPACTIONS_SINCE {
            let Some(compaction) = last_write.take_if(|snapshot| snapshot.commit_kind == CommitKind::Compact) else {
                break;
            };
            let parent = if_readable(state.table.find_snapshot(compaction.id - 1).await)?.flatten();
            // Only this crate's own compactions say what they build on.
            last_write = parent.filter(|parent| compaction.parent_identity == Some(parent.identity())).map(Arc::new);
        }
        let is_current =
            last_write.is_some() && last_write == retained.snapshot && retained.index.rules.schema == state.schema;
        Ok(is_current.then_some(retained))
    }
}

impl KeyIndex {
    /// Returns the index of the state, and numbers its partitions in `partitions`, which is empty. With a `ttl` it leaves
    /// out the buckets that have got no file for that long, as Java does.
    pub(super) async fn open(
        state: &TableState,
        ttl: Option<Duration>,
        partitions: &mut Partitions,
        memory: &mut MemoryReservation,
        context: &WriteContext,
    ) -> Result<Self> {
        let Some(retained) = RetainedKeyIndex::take(state).await? else {
            return Self::load(state, ttl, partitions, memory, context).await;
        };
        *partitions = retained.partitions;
        retained.index.reserve(0, memory)?;
        Ok(retained.index)
    }

    /// Returns the index for the next write, if it is just what reading the table after this one would give.
    pub(super) fn finish(mut self, partitions: Partitions) -> Option<RetainedKeyIndex> {
        // Under another engine or a sequence field, only a merge can tell whether a retraction has removed its key.
        let retraction_removes = self.rules.engine == MergeEngine::Deduplicate && self.rules.sequence.is_empty();
        let is_exact = self.retracted.is_empty() || retraction_removes;
        let keys_expire = self.rules.schema.config().write().is_ok_and(|config| config.key_index_ttl.is_some());
        if !is_exact || keys_expire || !self.duplicates.is_empty() {
            return None;
        }
        for key in std::mem::take(&mut self.retracted) {
            self.locations.remove(&key);
        }
        Some(RetainedKeyIndex { index: self, partitions, snapshot: None })
    }

    /// Reads every live key, as Java does when a job starts.
    async fn load(
        state: &TableState,
        ttl: Option<Duration>,
        partitions: &mut Partitions,
        memory: &mut MemoryReservation,
        context: &WriteContext,
    ) -> Result<Self> {
        let schema = &state.schema;
        let mut index = Self {
            key: Projection::new(schema.fields_named(&schema.primary_keys)?)?,
            locations: HashMap::new(),
            duplicates: HashMap::new(),
            empty_assigner: BucketAssigner::new(schema)?,
            assigners: HashMap::new(),
            rules: MergeRules::new(schema)?,
            paths: state.paths()?,
            retracted: HashSet::new(),
        };
        let view = state.view(Levels::All).await?;
        let Some(merge) = view.merge(context.pool()) else { return Ok(index) };
        let input = merge.rules.input_schema(|field| schema.primary_keys.contains(&field.name));
        for bucket in &view.buckets {
            let files = &view.files[bucket.files.clone()];
            let Some(entry) = files.first().and_then(|file| file.entry()) else { continue };
            if ttl.is_some_and(|ttl| files.iter().filter_map(|file| file.entry()).all(|file| has_outlived(file, ttl))) {
                continue;
            }
            let location = (partitions.number(entry.partition.clone()), bucket.number);
            for section in Section::split(files.iter().map(|file| view.sorted(file)).collect::<Result<_>>()?) {
                let mut batches =
                    merge.combine(&section, merge.stored_rows(&section).await?, &input, Retractions::Drop)?;
                while let Some(batch) = batches.try_next().await? {
                    index.reserve(batch.num_rows(), memory)?;
                    for key in index.key.rows(&batch)?.iter().map(|key| Fingerprint::of(key.data())) {
                        if let Some((partition, bucket)) = index.locations.insert(key, location) {
                            index.duplicates.insert((key, partition), bucket);
                        }
                    }
                    index.assigner(location.0).count(location.1.max(0) as usize, batch.num_rows() as u64);
                }
            }
        }
        Ok(index)
    }

    fn reserve(&self, more: usize, memory: &mut MemoryReservation) -> Result<()> {
        let bytes = bytes_for(self.locations.len() + self.retracted.len() + more);
        let advice = "raise the memory limit, or put the partition columns into the primary key";
        memory.try_resize(bytes).map_err(|cause| {
            error!(OutOfMemory, source: cause, "finding keys across partitions needs {} MiB; {advice}", bytes >> 20)
        })
    }

    fn assigner(&mut self, partition: usize) -> &mut BucketAssigner {
        self.assigners.entry(partition).or_insert_with(|| self.empty_assigner.clone())
    }

    /// Returns the records to write, with their partitions and buckets. When a key arrives in a new
    /// partition, `deduplicate` deletes it from the old one, and the other engines leave it where it is
    /// unless an `UPDATE` moves it.
    pub(super) fn assign(
        &mut self,
        records: &RecordBatch,
        wanted: &[usize],
        partitions: &Partitions,
        intent: Intent,
        memory: &mut MemoryReservation,
    ) -> Result<(RecordBatch, Vec<usize>, Vec<i32>)> {
        self.reserve(records.num_rows(), memory)?;
        let kinds = records.column(records.num_columns() - 1).as_primitive::<Int8Type>().values();
        let mut output: Vec<(u32, i8, KeyLocation)> = Vec::with_capacity(records.num_rows());
        for (row, key) in self.key.rows(records)?.iter().enumerate() {
            let key = Fingerprint::of(key.data());
            let kind = kinds[row];
            let partition = wanted[row];
            let moves =
                self.rules.engine == MergeEngine::Deduplicate || (intent == Intent::Replace && kind == UPDATE_AFTER);
            let is_new = !self.locations.contains_key(&key);
            let duplicate = self.duplicates.get(&(key, partition)).map(|bucket| (partition, *bucket));
            let location = match duplicate.or(self.locations.get(&key).copied()) {
                Some(old) if old.0 == partition || !moves || is_retraction(kind) => old,
                old => {
                    output.extend(old.map(|old| (row as u32, DELETE, old)));
                    let location = (partition, self.assigner(partition).assign(row) as i32);
                    self.locations.insert(key, location);
                    location
                }
            };
            output.push((row as u32, kind, location));
            if is_retraction(kind) {
                self.retracted.insert(key);
            } else if self.rules.engine == MergeEngine::Deduplicate && !self.retracted.is_empty() {
                self.retracted.remove(&key);
            }
            // A key that comes back starts afresh, as it would in a later statement.
            let is_removed = match self.rules.engine {
                MergeEngine::Deduplicate => false,
                _ if kind == DELETE && (self.rules.delete_removes_row || intent == Intent::Replace) => true,
                _ => is_retraction(kind) && is_new,
            };
            if is_removed {
                self.locations.remove(&key);
            }
        }
        let (numbers, buckets): (Vec<_>, Vec<_>) = output.iter().map(|(_, _, location)| *location).unzip();
        if numbers == wanted {
            return Ok((records.clone(), numbers, buckets));
        }
        let rows = UInt32Array::from_iter_values(output.iter().map(|(row, ..)| *row));
        let mut columns =
            records.columns().iter().map(|column| take(column, &rows, None)).collect::<Result<Vec<_>, _>>()?;
        let values = numbers
            .iter()
            .map(|number| self.paths.partition_values(&partitions.serialized[*number]))
            .collect::<Result<Vec<_>>>()?;
        for (index, field) in self.paths.partition_fields.iter().enumerate() {
            columns[records.schema_ref().index_of(&field.name)?] =
                Datum::to_array(field.kind(), values.iter().map(|values| &values[index]))?;
        }
        columns[records.num_columns() - 1] =
            Arc::new(Int8Array::from_iter_values(output.iter().map(|(_, kind, _)| *kind)));
        Ok((RecordBatch::try_new(records.schema(), columns)?, numbers, buckets))
    }
}
