//! Keeps in the cache the key columns that a query has decoded to find superseded rows. The keys of the next commit are
//! looked up there, so its first query decodes no older file again.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::interleave_record_batch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use futures::{StreamExt, stream};
use roaring::RoaringBitmap;

use super::chunk::Chunk;
use super::constant_columns::ConstantColumns;
use super::keys::{KeyEncoder, Keys, columns_named};
use super::merger::{Merge, RowsByFile};
use super::runs::Positions;
use super::section::{Section, SortedFile};
use crate::cache::{Fingerprint, Weigh};
use crate::error::Result;
use crate::files::{BatchStream, DataFile, compact_string_views};
use crate::paimon::datum::Datum;

/// A search ends at a block of this many rows, and leaves the rest to the merge.
const BLOCK_ROWS: u32 = 16;
/// About what an index of one row takes.
const ENTRY_BYTES: usize = 4096;

/// Some columns of a file's rows, from its first one on.
struct Decoded {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    /// The position of each batch's first row.
    starts: Vec<u32>,
    rows: u32,
    bytes: usize,
}

impl Decoded {
    fn new(schema: SchemaRef) -> Self {
        Self { schema, batches: Vec::new(), starts: Vec::new(), rows: 0, bytes: 0 }
    }

    fn push(&mut self, batch: RecordBatch) {
        self.starts.push(self.rows);
        self.rows += batch.num_rows() as u32;
        self.bytes += batch.get_array_memory_size();
        self.batches.push(batch);
    }

    /// Returns the rows at these ascending positions.
    fn take(&self, positions: impl IntoIterator<Item = u32>) -> Result<RecordBatch> {
        let mut batch = 0;
        let place = |position: u32| {
            batch += self.starts[batch + 1..].iter().take_while(|start| **start <= position).count();
            (batch, (position - self.starts[batch]) as usize)
        };
        let places: Vec<_> = positions.into_iter().map(place).collect();
        // Otherwise these few rows would count for the text of all rows.
        compact_string_views(&interleave_record_batch(&self.batches.iter().collect::<Vec<_>>(), &places)?)
    }
}

/// All rows of a file, which a merge has found to be in key order.
pub(super) struct KeyIndex {
    decoded: Decoded,
    /// The first key of each block.
    first_keys: Keys,
}

impl Weigh for KeyIndex {
    fn weight(&self) -> usize {
        self.decoded.bytes + self.first_keys.size() + ENTRY_BYTES
    }
}

fn project(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = columns_named(batch, schema.fields().iter().map(|field| field.name()))?;
    Ok(RecordBatch::try_new(Arc::clone(schema), columns)?)
}

impl KeyIndex {
    fn new(decoded: Decoded, encoder: &KeyEncoder) -> Result<Self> {
        let first_keys = encoder.encode(&decoded.take((0..decoded.rows).step_by(BLOCK_ROWS as usize))?)?;
        Ok(Self { decoded, first_keys })
    }

    pub(super) fn has_columns_of(&self, schema: &Schema) -> bool {
        schema.fields().iter().all(|field| self.decoded.schema.fields().iter().any(|own| own == field))
    }

    /// Returns the rows of the blocks that can hold one of these keys.
    pub(super) fn rows_near(&self, encoder: &KeyEncoder, keys: &[RecordBatch]) -> Result<RoaringBitmap> {
        let keys = keys.iter().map(|batch| encoder.encode(batch)).collect::<Result<Vec<_>>>()?;
        let blocks = self.first_keys.prefixes.len();
        let mut rows = RoaringBitmap::new();
        for key in keys.iter().flat_map(|keys| (0..keys.prefixes.len()).map(|row| keys.get(row))) {
            let below = self.first_keys.count_below(key);
            // The records of one key can fill several blocks.
            let end = below + (below..blocks).take_while(|block| self.first_keys.get(*block) == key).count();
            let start = below.saturating_sub(1) as u32 * BLOCK_ROWS;
            rows.insert_range(start..(end as u32).saturating_mul(BLOCK_ROWS).min(self.decoded.rows));
        }
        Ok(rows)
    }

    /// Streams these columns of the rows at these positions.
    pub(super) fn read(self: Arc<Self>, rows: RoaringBitmap, schema: SchemaRef, batch_rows: usize) -> BatchStream {
        let are_small_enough = self.decoded.batches.iter().all(|batch| batch.num_rows() <= batch_rows);
        if rows.len() == u64::from(self.decoded.rows) && are_small_enough {
            return stream::iter(self.decoded.batches.clone()).map(move |batch| project(&batch, &schema)).boxed();
        }
        let mut positions = Positions::of(rows);
        let parts = std::iter::from_fn(move || Some(positions.take(batch_rows)).filter(|part| !part.is_empty()));
        stream::iter(parts).map(move |part| project(&self.decoded.take(part)?, &schema)).boxed()
    }
}

/// Makes indexes of what a merge reads anyway. It has an entry for each file of the section.
pub(super) struct KeyIndexBuilder(Vec<Option<Decoded>>);

impl KeyIndexBuilder {
    /// Chooses the files that get an index, and adds their other rows to those that the merge reads.
    pub(super) fn new(
        merge: &Merge,
        section: &Section,
        rows: &mut RowsByFile,
        schema: &SchemaRef,
        constants: &[ConstantColumns],
    ) -> Self {
        let start = |(index, (file, rows)): (usize, (&Arc<SortedFile>, &mut RoaringBitmap))| {
            let schema = constants.get(index).copied().unwrap_or_default().columns_to_read(schema);
            let is_worth_it = match merge.key_index(&file.data) {
                Some(index) => !index.has_columns_of(&schema),
                None => rows.len() >= u64::from(file.data.rows / 4),
            };
            // The merge must see every row, since that is what checks their order.
            let is_possible = file.data.vector.is_none() && row_bytes(file, &schema) <= merge.key_index_row_bytes;
            (!rows.is_empty() && is_worth_it && is_possible).then(|| {
                *rows = file.data.all_rows();
                Decoded::new(schema)
            })
        };
        Self(section.files.iter().zip(rows).enumerate().map(start).collect())
    }

    pub(super) fn add(&mut self, merge: &Merge, section: &Section, chunk: &Chunk) -> Result<()> {
        for input in &chunk.inputs {
            let slot = &mut self.0[input.file];
            // A batch takes part in several chunks.
            if let Some(decoded) = slot.as_mut().filter(|decoded| input.positions.first() == Some(&decoded.rows)) {
                decoded.push(compact_string_views(&project(&input.batch, &decoded.schema)?)?);
            }
            // Texts can be far longer than the estimate.
            let max_bytes = merge.key_index_row_bytes.saturating_mul(section.files[input.file].data.rows.into());
            slot.take_if(|decoded| decoded.bytes.saturating_sub(ENTRY_BYTES) as u64 > max_bytes);
        }
        Ok(())
    }

    /// Puts the indexes into the cache. Call it only if the merge has come to its end.
    pub(super) fn finish(self, merge: &Merge, section: &Section) -> Result<()> {
        for (file, decoded) in section.files.iter().zip(self.0) {
            if let Some(decoded) = decoded.filter(|decoded| decoded.rows == file.data.rows) {
                let index = KeyIndex::new(decoded, &KeyEncoder::new(&merge.rules.key)?)?;
                merge.context.cache.insert(merge.key_index_name(&file.data), Arc::new(index));
            }
        }
        Ok(())
    }
}

/// Returns about how much an index of these columns takes for each row.
fn row_bytes(file: &SortedFile, schema: &Schema) -> u64 {
    let widths = schema.fields().iter().map(|field| field.data_type().primitive_width().unwrap_or(16));
    let texts = file.max_key.iter().filter_map(Datum::bytes).map(<[u8]>::len);
    // One byte is the row's share of its block's first key.
    1 + widths.chain(texts).sum::<usize>() as u64
}

impl Merge {
    /// Makes `resolve` keep indexes of keys, if those of this many rows fit into half of the cache. Indexes that do not
    /// fit together would evict each other, and never be used.
    pub(crate) fn with_key_indexes(self, rows: u64) -> Self {
        Self { key_index_row_bytes: self.context.cache.capacity() / 2 / rows.max(1), ..self }
    }

    fn key_index_name(&self, file: &DataFile) -> Fingerprint {
        Fingerprint::of((&file.location, self.context.columns.fingerprint))
    }

    pub(super) fn drop_key_index(&self, file: &DataFile) {
        self.context.cache.remove::<KeyIndex>(self.key_index_name(file));
    }

    pub(super) fn key_index(&self, file: &DataFile) -> Option<Arc<KeyIndex>> {
        self.context.cache.get(self.key_index_name(file))
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{AsArray, Int64Array};
    use datafusion::arrow::datatypes::Int64Type;
    use futures::TryStreamExt;
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::paimon::arrow_types::arrow_schema;
    use crate::paimon::schema::sequence_number_field;

    proptest! {
        /// Old writers can leave many records of a key in one file.
        #[test]
        fn finds_every_record_of_a_key(
            mut stored in vec(-12..12_i64, 1..400),
            wanted in vec(-14..14_i64, 0..4),
            batch_rows in 1..70_usize,
        ) {
            stored.sort_unstable();
            let key = [sequence_number_field()];
            let (schema, encoder) = (arrow_schema(&key), KeyEncoder::new(&key)?);
            let batch = |keys: &[i64]| {
                RecordBatch::try_new(Arc::clone(&schema), vec![Arc::new(Int64Array::from(keys.to_vec()))]).unwrap()
            };
            let mut decoded = Decoded::new(Arc::clone(&schema));
            stored.chunks(batch_rows).for_each(|keys| decoded.push(batch(keys)));
            let index = Arc::new(KeyIndex::new(decoded, &encoder)?);

            let rows = index.rows_near(&encoder, &[batch(&wanted)])?;
            let matching = (0..stored.len() as u32).filter(|row| wanted.contains(&stored[*row as usize]));
            prop_assert!(matching.collect::<RoaringBitmap>().is_subset(&rows));
            let expected: Vec<_> = rows.iter().map(|row| stored[row as usize]).collect();
            let read: Vec<_> = futures::executor::block_on(index.read(rows, schema, 50).try_collect())?;
            let found = read.iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values().to_vec());
            prop_assert_eq!(found.collect::<Vec<_>>(), expected);
        }
    }
}
