//! Where each key lives, for tables whose primary key leaves out a partition column.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, Int8Array, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::Int8Type;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::TryStreamExt;

use super::{BucketFiller, Partitions, Projection};
use crate::cache::Fingerprint;
use crate::error::{Result, error};
use crate::merge::{Intent, MergeRules, Retractions, Section};
use crate::paimon::datum::Datum;
use crate::paimon::options::MergeEngine;
use crate::paimon::paths::Paths;
use crate::paimon::schema::row_kind::{DELETE, UPDATE_AFTER, is_retraction};
use crate::view::{Levels, TableState};
use crate::write::WriteContext;

/// A partition's number, and a bucket.
type Place = (usize, i32);

pub(super) struct KeyIndex {
    key: Projection,
    places: HashMap<Fingerprint, Place>,
    /// The buckets of keys that are in a further partition too, as Java leaves them in a table with fixed buckets.
    twins: HashMap<(Fingerprint, usize), i32>,
    empty_filler: BucketFiller,
    fillers: HashMap<usize, BucketFiller>,
    rules: Arc<MergeRules>,
    paths: Paths,
    memory: MemoryReservation,
}

impl KeyIndex {
    /// Reads every live key, as Java does when a job starts.
    pub(super) async fn load(
        state: &TableState,
        partitions: &mut Partitions,
        memory: MemoryReservation,
        context: &WriteContext,
    ) -> Result<Self> {
        let schema = &state.schema;
        let mut index = Self {
            key: Projection::new(schema.fields_named(&schema.primary_keys)?)?,
            places: HashMap::new(),
            twins: HashMap::new(),
            empty_filler: BucketFiller::new(schema)?,
            fillers: HashMap::new(),
            rules: MergeRules::new(schema)?,
            paths: state.paths()?,
            memory,
        };
        let view = state.view(Levels::All).await?;
        let Some(merge) = view.merge(context.pool()) else { return Ok(index) };
        let input = merge.rules.input_schema(|field| schema.primary_keys.contains(&field.name));
        for bucket in &view.buckets {
            let files = &view.files[bucket.files.clone()];
            let Some(entry) = files.first().and_then(|file| file.entry()) else { continue };
            let place = (partitions.number(entry.partition.clone()), bucket.number);
            for section in Section::split(files.iter().map(|file| view.sorted(file)).collect::<Result<_>>()?) {
                let mut batches =
                    merge.combine(&section, merge.stored_rows(&section).await?, &input, Retractions::Drop)?;
                while let Some(batch) = batches.try_next().await? {
                    index.reserve(batch.num_rows())?;
                    for key in index.key.rows(&batch)?.iter().map(|key| Fingerprint::of(key.data())) {
                        if let Some((partition, bucket)) = index.places.insert(key, place) {
                            index.twins.insert((key, partition), bucket);
                        }
                    }
                    index.filler(place.0).count(place.1.max(0) as usize, batch.num_rows() as u64);
                }
            }
        }
        Ok(index)
    }

    fn reserve(&mut self, more: usize) -> Result<()> {
        let bytes = (self.places.len() + more) * 2 * size_of::<(Fingerprint, Place)>();
        let advice = "raise the memory limit, or put the partition columns into the primary key";
        self.memory
            .try_resize(bytes)
            .map_err(|_| error!(OutOfMemory, "finding keys across partitions needs {} MiB; {advice}", bytes >> 20))
    }

    fn filler(&mut self, partition: usize) -> &mut BucketFiller {
        self.fillers.entry(partition).or_insert_with(|| self.empty_filler.clone())
    }

    /// Returns the records to write, with their partitions and buckets. When a key arrives in a new
    /// partition, `deduplicate` deletes it from the old one, and the other engines leave it where it is
    /// unless an `UPDATE` moves it.
    pub(super) fn place(
        &mut self,
        records: &RecordBatch,
        wanted: &[usize],
        partitions: &Partitions,
        intent: Intent,
    ) -> Result<(RecordBatch, Vec<usize>, Vec<i32>)> {
        self.reserve(records.num_rows())?;
        let kinds = records.column(records.num_columns() - 1).as_primitive::<Int8Type>().values();
        let mut output: Vec<(u32, i8, Place)> = Vec::with_capacity(records.num_rows());
        for (row, key) in self.key.rows(records)?.iter().enumerate() {
            let (key, kind, partition) = (Fingerprint::of(key.data()), kinds[row], wanted[row]);
            let moves =
                self.rules.engine == MergeEngine::Deduplicate || (intent == Intent::Replace && kind == UPDATE_AFTER);
            let is_new = !self.places.contains_key(&key);
            let twin = self.twins.get(&(key, partition)).map(|bucket| (partition, *bucket));
            let place = match twin.or(self.places.get(&key).copied()) {
                Some(old) if old.0 == partition || !moves || is_retraction(kind) => old,
                old => {
                    output.extend(old.map(|old| (row as u32, DELETE, old)));
                    let place = (partition, self.filler(partition).assign(row) as i32);
                    self.places.insert(key, place);
                    place
                }
            };
            output.push((row as u32, kind, place));
            // A key that comes back starts afresh, as it would in a later statement.
            let is_removed = match self.rules.engine {
                MergeEngine::Deduplicate => false,
                _ if kind == DELETE && (self.rules.delete_removes_row || intent == Intent::Replace) => true,
                _ => is_retraction(kind) && is_new,
            };
            if is_removed {
                self.places.remove(&key);
            }
        }
        let (numbers, buckets): (Vec<_>, Vec<_>) = output.iter().map(|(_, _, place)| *place).unzip();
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
