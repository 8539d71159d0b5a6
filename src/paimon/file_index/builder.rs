//! Builds the indexes of one data file from its rows, in the order in which they are stored.

use datafusion::arrow::array::RecordBatch;

use super::bitmap::BitmapBuilder;
use super::bloom_filter::BloomFilter;
use super::container::{self, Indexes};
use super::value::{Value, indexed_values};
use crate::error::{Result, error};
use crate::paimon::config::{ColumnIndex, FileIndexConfig, IndexLayout};
use crate::paimon::options::IndexedColumn;

pub(crate) struct FileIndexBuilder(Vec<(ColumnIndex, ColumnBuilder)>);

enum ColumnBuilder {
    BloomFilter(BloomFilter<Vec<u8>>),
    Bitmap(BitmapBuilder, Option<usize>),
}

impl FileIndexBuilder {
    pub(crate) fn new(config: &FileIndexConfig) -> Self {
        let builder = |layout| match layout {
            IndexLayout::BloomFilter { bytes, hashes } => ColumnBuilder::BloomFilter(BloomFilter::new(bytes, hashes)),
            IndexLayout::Bitmap { block_bytes } => ColumnBuilder::Bitmap(BitmapBuilder::default(), block_bytes),
        };
        Self(config.indexes.iter().map(|index| (index.clone(), builder(index.layout))).collect())
    }

    /// The batch starts with the table's columns.
    pub(crate) fn add(&mut self, rows: &RecordBatch) -> Result<()> {
        for (index, builder) in &mut self.0 {
            let values = indexed_values(rows.column(index.position), IndexedColumn::parse(&index.name).map_key)?;
            for row in 0..values.len() {
                match (&mut *builder, Value::at(&values, row, &index.kind)?) {
                    (ColumnBuilder::BloomFilter(filter), Some(value)) => filter.add(value),
                    (ColumnBuilder::BloomFilter(_), None) => {}
                    (ColumnBuilder::Bitmap(bitmaps, _), value) => bitmaps.add(value),
                }
            }
        }
        Ok(())
    }

    /// Returns the bytes of the container.
    pub(crate) fn finish(self) -> Result<Vec<u8>> {
        let mut indexes = Indexes::new();
        for (index, builder) in self.0 {
            let bytes = match builder {
                ColumnBuilder::BloomFilter(filter) => filter.finish(),
                ColumnBuilder::Bitmap(bitmaps, block_bytes) => bitmaps.finish(&index.kind, block_bytes)?,
            };
            indexes.entry(index.name).or_default().insert(index.layout.index_type().name().to_owned(), bytes.into());
        }
        container::encode(&indexes).ok_or_else(|| {
            error!(
                Invalid,
                "the indexes of a data file are too large; index fewer columns, or lower 'target-file-size'"
            )
        })
    }
}
