//! Reads Avro data files from front to back, a window of bytes at a time. `arrow-avro` decodes the records. The container
//! is taken apart here, so that blocks without a wanted row are passed over and the others expand within a limit.

use std::io::Read;
use std::sync::Arc;

use arrow_avro::reader::{ReaderBuilder, read_header_info};
use bytes::{Buf, Bytes};
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::Schema;
use futures::{StreamExt, stream};
use roaring::RoaringBitmap;
use serde_json::{Value as Json, json};

use super::batches::{BATCH_ROWS, BatchStream, keep_rows};
use super::data_file::DataFile;
use crate::avro::{Codec, Decoded, long_at};
use crate::error::Result;

/// A merge has many files open, so each fetches and decodes about this much at a time.
const WINDOW_BYTES: usize = 4 << 20;
/// Writers cut blocks near 64 KiB, unless one row is larger.
const MAX_BLOCK_BYTES: usize = 64 << 20;
const SYNC_BYTES: usize = 16;
/// The most that a block's count and size take.
const MAX_BLOCK_HEADER_BYTES: usize = 20;

/// An open file, from the block that comes next.
pub(super) struct AvroFile {
    file: DataFile,
    header: Header,
    /// Bytes that are fetched and not yet consumed. They end at the offset `fetched`.
    window: Bytes,
    fetched: u64,
    next_row: u32,
}

struct Header {
    length: usize,
    /// A record, even where the file's is a union of one with null.
    schema: Json,
    codec_name: String,
    /// `None` for bzip2 and xz, which `arrow-avro` expands.
    codec: Option<Codec>,
    sync: [u8; SYNC_BYTES],
}

/// Consecutive records, and the position of the first.
struct Block {
    start: u32,
    count: usize,
    bytes: Bytes,
}

impl AvroFile {
    pub(super) async fn open(file: &DataFile) -> Result<Self> {
        let fetched = file.size.min(WINDOW_BYTES as u64);
        let mut window = file.location.read_range(0..fetched).await?;
        let header = Header::parse(&window).map_err(|cause| file.location.damaged(cause))?;
        window.advance(header.length);
        Ok(Self { file: file.clone(), header, window, fetched, next_row: 0 })
    }

    pub(super) fn column_names(&self) -> Vec<&str> {
        let fields = self.header.schema["fields"].as_array().into_iter().flatten();
        fields.map(|field| field["name"].as_str().unwrap_or_default()).collect()
    }

    /// Streams these rows of the top-level columns with these ascending indexes, as `arrow-avro` decodes them.
    pub(super) fn read(self, columns: Vec<usize>, rows: RoaringBitmap) -> BatchStream {
        let step = |(mut file, columns, rows): (Self, Vec<usize>, RoaringBitmap)| async move {
            let Some(block) = file.next_wanted_blocks(&rows).await? else { return Ok(None) };
            let batch = file.header.decode(&block, &columns).map_err(|cause| file.file.location.damaged(cause))?;
            Ok(Some((keep_rows(batch, block.start, &rows)?, (file, columns, rows))))
        };
        stream::try_unfold((self, columns, rows), step).boxed()
    }

    /// Returns the next blocks that have wanted rows, expanded and joined into about a batch.
    ///
    /// It goes on to the file's end even if no more rows are wanted, because only the total shows a damaged count.
    async fn next_wanted_blocks(&mut self, wanted: &RoaringBitmap) -> Result<Option<Block>> {
        let mut start = self.next_row;
        let mut count = 0;
        let mut expanded = Vec::new();
        while count < BATCH_ROWS && expanded.len() < WINDOW_BYTES {
            let Some(block) = self.next_block().await? else { break };
            if wanted.range_cardinality(block.start..self.next_row) == 0 {
                if count > 0 {
                    break;
                }
                start = self.next_row;
                continue;
            }
            let Some(codec) = self.header.codec else { return Ok(Some(block)) };
            let damaged = |cause| self.file.location.damaged(format!("cannot decompress an Avro block: {cause}"));
            expanded.extend_from_slice(&codec.decompress(block.bytes).map_err(damaged)?);
            count += block.count;
        }
        Ok((count > 0).then(|| Block { start, count, bytes: expanded.into() }))
    }

    /// Returns the next block as it is stored.
    async fn next_block(&mut self) -> Result<Option<Block>> {
        self.fill(MAX_BLOCK_HEADER_BYTES).await?;
        let wrong_count = "it does not have the rows that its manifest records";
        if self.window.is_empty() {
            return if self.next_row == self.file.rows {
                Ok(None)
            } else {
                Err(self.file.location.damaged(wrong_count))
            };
        }
        let Some((count, size)) = take_block_header(&mut self.window) else {
            return Err(self.file.location.damaged("an Avro block has a bad count, or is past the limit of 64 MiB"));
        };
        self.fill(size + SYNC_BYTES).await?;
        if self.window.get(size..size + SYNC_BYTES) != Some(&self.header.sync[..]) {
            return Err(self.file.location.damaged("an Avro block does not end with the sync marker"));
        }
        if count > self.file.rows - self.next_row {
            return Err(self.file.location.damaged(wrong_count));
        }
        let block = Block { start: self.next_row, count: count as usize, bytes: self.window.split_to(size) };
        self.window.advance(SYNC_BYTES);
        self.next_row += count;
        Ok(Some(block))
    }

    /// Fetches until the window has this many bytes, or the rest of the file.
    async fn fill(&mut self, length: usize) -> Result<()> {
        if self.window.len() < length && self.fetched < self.file.size {
            let end = self.file.size.min(self.fetched + length.max(WINDOW_BYTES) as u64);
            let more = self.file.location.read_range(self.fetched..end).await?;
            self.window = [&self.window[..], &more[..]].concat().into();
            self.fetched = end;
        }
        Ok(())
    }
}

/// Consumes a block's count of records and its size in bytes.
fn take_block_header(window: &mut Bytes) -> Option<(u32, usize)> {
    let (count, after_count) = long_at(window, 0)?;
    let (size, after_size) = long_at(window, after_count)?;
    window.advance(after_size);
    Some((count.try_into().ok()?, usize::try_from(size).ok().filter(|size| *size <= MAX_BLOCK_BYTES)?))
}

impl Header {
    fn parse(first_bytes: &[u8]) -> Decoded<Self> {
        let header = read_header_info(first_bytes).map_err(|cause| format!("it is not an Avro file: {cause}"))?;
        let schema = header.writer_schema().map_err(|cause| cause.to_string())?;
        let mut schema: Json = serde_json::from_str(&schema.json_string)
            .map_err(|cause| format!("its Avro schema is not JSON: {cause}"))?;
        // Older releases make the row nullable. Each record then starts with its branch, which reads as one more field.
        if let Some([_, record]) = schema.as_array().map(Vec::as_slice) {
            schema = record.clone();
            let fields = schema.get_mut("fields").and_then(Json::as_array_mut).ok_or("its rows are not records")?;
            fields.insert(0, json!({"name": "__paimon_union_branch", "type": "int"}));
        }
        let compression = header.compression().map_err(|cause| cause.to_string())?;
        let codec_name = compression.map_or("null".to_owned(), |codec| format!("{codec:?}").to_lowercase());
        let codec = Codec::from_name(&codec_name);
        Ok(Self { length: header.header_len() as usize, schema, codec_name, codec, sync: header.sync() })
    }

    /// Decodes a block by handing it to `arrow-avro` as a file of its own.
    fn decode(&self, block: &Block, columns: &[usize]) -> Decoded<RecordBatch> {
        if columns.is_empty() {
            let options = RecordBatchOptions::new().with_row_count(Some(block.count));
            let batch = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &options);
            return batch.map_err(|cause| cause.to_string());
        }
        let codec_name = if self.codec.is_some() { "null" } else { &self.codec_name };
        let mut start = b"Obj\x01".to_vec();
        put_length(&mut start, 2);
        for text in ["avro.schema", &self.schema.to_string(), "avro.codec", codec_name] {
            put_length(&mut start, text.len());
            start.extend(text.as_bytes());
        }
        put_length(&mut start, 0);
        start.extend(self.sync);
        put_length(&mut start, block.count);
        put_length(&mut start, block.bytes.len());
        let file = Read::chain(Read::chain(&start[..], &block.bytes[..]), &self.sync[..]);
        // One batch of exactly the block's records. Asked for more, the reader would loop on any bytes left over.
        let reader = ReaderBuilder::new().with_batch_size(block.count).with_projection(columns.to_vec()).build(file);
        let batch = reader.and_then(|mut reader| reader.next().transpose()).map_err(|cause| cause.to_string())?;
        batch.filter(|batch| batch.num_rows() == block.count).ok_or_else(|| "an Avro block lacks records".to_owned())
    }
}

/// Avro's `long` is a zigzag varint, as in Protocol Buffers.
fn put_length(bytes: &mut Vec<u8>, length: usize) {
    prost_orc::encoding::encode_varint((length as u64) << 1, bytes);
}
