//! A local copy of a sorted data file, in which one key is found with one small read. `lookup` makes and uses it. It
//! lives for as long as the cache holds its index.
//!
//! It is a series of blocks of records. A record is a 32-bit length and a row in Arrow's row format, with the key
//! columns first. That format sorts as bytes, and no key in it is the start of another.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use futures::TryStreamExt;
use roaring::RoaringBitmap;

use super::lookup_blocks::{BLOCK_BYTES, Block, Blocks, Medium};
use super::merger::Merge;
use crate::cache::Weigh;
use crate::error::{Result, bail, error};
use crate::files::DataFile;
use crate::tasks::{blocking, read_ahead};

/// What a lookup file has of each record.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum LookupColumns {
    All,
    /// Enough to tell which record of a key wins.
    KeyAndOrder,
}

pub(super) struct LookupFile {
    blocks: Blocks,
    /// The columns of a record.
    schema: SchemaRef,
    key_columns: usize,
    key_converter: RowConverter,
    row_converter: RowConverter,
    /// The first key of each block, and its position in the data file.
    first_keys: Rows,
    first_positions: Vec<u32>,
    rows: u32,
}

impl Weigh for LookupFile {
    fn weight(&self) -> usize {
        self.blocks.weight() + self.first_keys.size() + size_of_val(&self.first_positions[..]) + 1024
    }
}

/// Returns the rows of a block.
fn records(mut block: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = block.split_first_chunk()?;
        let (row, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        block = rest;
        Some(row)
    })
}

impl LookupFile {
    /// Returns `None` if the session lacks the medium, or the file has several records for a key.
    pub(super) async fn build(
        merge: &Merge,
        file: &DataFile,
        columns: LookupColumns,
        medium: Medium<'_>,
    ) -> Result<Option<Self>> {
        let key = &merge.rules.key;
        let mut fields = merge.rules.input_schema(|_| columns == LookupColumns::All).fields().to_vec();
        fields.sort_by_key(|field| key.iter().position(|key| key.name == *field.name()).unwrap_or(usize::MAX));
        let key_columns = key.len();
        let Some(mut lookup) = Self::create(medium, Arc::new(Schema::new(fields)), key_columns)? else {
            return Ok(None);
        };
        let mut batches = read_ahead(merge.context.read(file, Arc::clone(&lookup.schema), file.all_rows()).await?);
        let mut last_key = Vec::new();
        while let Some(batch) = batches.try_next().await? {
            let keys = lookup.key_converter.convert_columns(&batch.columns()[..key_columns])?;
            if !std::iter::once(&last_key[..]).chain(keys.iter().map(|key| key.data())).is_sorted_by(|a, b| a < b) {
                return Ok(None);
            }
            if let Some(key) = keys.iter().next_back() {
                last_key = key.data().to_vec();
            }
            lookup = blocking(move || lookup.append(&batch, &keys).map(|()| lookup)).await??;
        }
        lookup.blocks.finish();
        Ok((lookup.rows == file.rows).then_some(lookup))
    }

    fn create(medium: Medium, schema: SchemaRef, key_columns: usize) -> Result<Option<Self>> {
        let columns: Vec<_> = schema.fields().iter().map(|field| SortField::new(field.data_type().clone())).collect();
        if !RowConverter::supports_fields(&columns) {
            return Ok(None);
        }
        let Some(blocks) = Blocks::create(medium)? else { return Ok(None) };
        let key_converter = RowConverter::new(columns[..key_columns].to_vec())?;
        Ok(Some(Self {
            blocks,
            schema,
            key_columns,
            first_keys: key_converter.empty_rows(0, 0),
            first_positions: Vec::new(),
            key_converter,
            row_converter: RowConverter::new(columns)?,
            rows: 0,
        }))
    }

    fn append(&mut self, batch: &RecordBatch, keys: &Rows) -> Result<()> {
        let rows = self.row_converter.convert_columns(batch.columns())?;
        let mut rows = rows.iter().zip(keys).peekable();
        let mut blocks = Vec::new();
        while let Some((_, first_key)) = rows.peek() {
            self.first_keys.push(*first_key);
            self.first_positions.push(self.rows);
            let mut block = Vec::with_capacity(2 * BLOCK_BYTES);
            while let Some((row, _)) = rows.next_if(|_| block.len() < BLOCK_BYTES) {
                let length =
                    u32::try_from(row.data().len()).map_err(|_| error!(Unsupported, "a row is above 4 GiB"))?;
                block.extend(length.to_le_bytes());
                block.extend(row.data());
                self.rows += 1;
            }
            let lengths: Vec<_> = records(&block).map(<[u8]>::len).collect();
            let are_equal = lengths.iter().all(|length| *length == lengths[0]);
            blocks.push(Block { bytes: block, equal_records: if are_equal { lengths.len() as u16 } else { 1 } });
        }
        self.blocks.append(&blocks)
    }

    pub(super) fn has_columns_of(&self, schema: &Schema) -> bool {
        schema.fields().iter().all(|field| self.schema.column_with_name(field.name()).is_some())
    }

    /// Returns the only block that can have the key.
    fn block_of(&self, key: &[u8]) -> Option<usize> {
        let (mut low, mut high) = (0, self.first_keys.num_rows());
        while low < high {
            let middle = low.midpoint(high);
            if self.first_keys.row(middle).data() <= key { low = middle + 1 } else { high = middle }
        }
        low.checked_sub(1)
    }

    /// Returns the positions in the data file of those of these keys that it has.
    pub(super) async fn positions_of(self: Arc<Self>, keys: Vec<RecordBatch>) -> Result<RoaringBitmap> {
        let find = move || {
            let mut positions = RoaringBitmap::new();
            let mut current = (usize::MAX, Vec::new());
            for batch in keys {
                for key in &self.key_converter.convert_columns(&batch.columns()[..self.key_columns])? {
                    let Some(block) = self.block_of(key.data()) else { continue };
                    if current.0 != block {
                        current = (block, self.blocks.read(block)?);
                    }
                    let found = records(&current.1).position(|row| row.starts_with(key.data()));
                    positions.extend(found.map(|index| self.first_positions[block] + index as u32));
                }
            }
            Ok(positions)
        };
        blocking(find).await?
    }

    /// Returns the position and these columns of the record with this key, which is in Arrow's row format.
    /// It reads one block on the calling thread, since handing that over would take longer.
    pub(super) fn record_of(&self, key: &[u8], schema: &SchemaRef) -> Result<Option<(u32, RecordBatch)>> {
        let Some(block) = self.block_of(key) else { return Ok(None) };
        let bytes = self.blocks.read(block)?;
        let found = (self.first_positions[block]..).zip(records(&bytes)).find(|(_, row)| row.starts_with(key));
        let Some((position, row)) = found else { return Ok(None) };
        let stored = self.row_converter.convert_rows([self.row_converter.parser().parse(row)])?;
        Ok(Some((position, self.to_batch(&stored, 1, schema)?)))
    }

    /// Returns these columns of the rows at these positions.
    pub(super) async fn read(self: Arc<Self>, positions: RoaringBitmap, schema: SchemaRef) -> Result<RecordBatch> {
        let read = move || {
            let parser = self.row_converter.parser();
            let mut rows = self.row_converter.empty_rows(positions.len() as usize, 0);
            let mut remaining = positions.iter().peekable();
            while let Some(&first) = remaining.peek() {
                let block = self.first_positions.partition_point(|start| *start <= first).saturating_sub(1);
                for (position, row) in (self.first_positions[block]..).zip(records(&self.blocks.read(block)?)) {
                    if remaining.next_if_eq(&position).is_some() {
                        rows.push(parser.parse(row));
                    }
                }
                if remaining.peek() == Some(&first) {
                    bail!(Engine, "a lookup file has no row at position {first}");
                }
            }
            self.to_batch(&self.row_converter.convert_rows(&rows)?, rows.num_rows(), &schema)
        };
        blocking(read).await?
    }

    fn to_batch(&self, stored: &[ArrayRef], rows: usize, schema: &SchemaRef) -> Result<RecordBatch> {
        // Apart from the key's, the columns are in the same order, so each search starts at the last find.
        let names = self.schema.fields();
        let mut last = 0;
        let column = |field: &FieldRef| {
            let found = (last..names.len()).chain(0..last).find(|index| names[*index].name() == field.name());
            last = found.ok_or_else(|| error!(Engine, "a lookup file has no column \"{}\"", field.name()))?;
            Ok(Arc::clone(&stored[last]))
        };
        let columns = schema.fields().iter().map(column).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
    }
}
