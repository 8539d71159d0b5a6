//! Decodes an ORC file one stripe at a time. Only the wanted columns' streams are fetched, and they stay compressed in
//! memory while batches are cut from them.

use std::collections::HashMap;
use std::io::{self, Cursor};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool};
use futures::{StreamExt, TryStreamExt, stream};
use orc_rust::array_decoder::{ArrayBatchDecoder, array_decoder_factory};
use orc_rust::projection::ProjectionMask;
use orc_rust::proto::StripeFooter;
use orc_rust::proto::column_encoding::Kind as EncodingKind;
use orc_rust::proto::stream::Kind as StreamKind;
use orc_rust::proto::r#type::Kind as TypeKind;
use orc_rust::reader::ChunkReader;
use orc_rust::schema::RootDataType;
use orc_rust::stripe::{Stripe, StripeMetadata};
use prost_orc::Message;
use roaring::RoaringBitmap;

use super::lengths::{RunLengthEncoding, total_length};
use super::tail::{OrcTail, StripeEntry, decompress, uncompressed_chunks};
use super::values::decoded_field;
use crate::avro::Decoded;
use crate::error::Result;
use crate::files::batches::{BATCH_ROWS, BatchStream, keep_rows};
use crate::storage::Location;

/// Streams these rows of the top-level columns with these ascending indexes, as `orc-rust` decodes them.
pub(in crate::files) fn read_stripes(
    location: Location,
    tail: Arc<OrcTail>,
    columns: &[usize],
    rows: RoaringBitmap,
    pool: Arc<dyn MemoryPool>,
) -> BatchStream {
    let root = tail.metadata.root_data_type();
    let roots = columns.iter().map(|column| root.children()[*column].data_type().column_index());
    let projected = root.project(&ProjectionMask::roots(root, roots));
    let is_wanted = |stripe: &usize| rows.range_cardinality(tail.stripes[*stripe].rows.clone()) > 0;
    let stripes: Vec<_> = (0..tail.stripes.len()).filter(is_wanted).collect();
    let reader = Arc::new(StripeReader { location, tail, projected, rows, pool });
    stream::iter(stripes).then(move |stripe| Arc::clone(&reader).open(stripe)).try_flatten().boxed()
}

struct StripeReader {
    location: Location,
    tail: Arc<OrcTail>,
    projected: RootDataType,
    rows: RoaringBitmap,
    pool: Arc<dyn MemoryPool>,
}

/// The bytes of one column that hold, say, its values or its lengths.
struct Stream {
    column: usize,
    kind: StreamKind,
    range: Range<u64>,
}

impl StripeReader {
    async fn open(self: Arc<Self>, index: usize) -> Result<BatchStream> {
        let damaged = |cause: String| self.location.damaged(cause);
        let entry = &self.tail.stripes[index];
        let encoded = self.location.read_range(entry.footer.clone()).await?;
        let encoded = decompress(encoded, &self.tail.metadata).map_err(damaged)?;
        let footer = StripeFooter::decode(encoded).map_err(|cause| self.location.damaged(cause))?;
        let streams = self.wanted_streams(entry, &footer).map_err(damaged)?;

        let ranges: Vec<_> = streams.iter().map(|stream| stream.range.clone()).collect();
        let memory = MemoryConsumer::new("PaimonOrcStripe").register(&self.pool);
        memory.try_grow(ranges.iter().map(|range| (range.end - range.start) as usize).sum())?;
        let parts = if ranges.is_empty() { Vec::new() } else { self.location.read_ranges(&ranges).await? };
        self.check_sizes(entry, &footer, &streams, &parts).map_err(damaged)?;

        let zone = footer.writer_timezone();
        let fields = self.projected.children().iter();
        let fields = fields.map(|column| decoded_field(column.name(), column.data_type(), &self.tail.kinds, zone));
        let fields: Vec<_> = fields.collect();
        let fetched = Fetched(ranges.iter().map(|range| range.start).zip(parts).collect());
        let mut decoders = self.decoders(entry, footer, fetched, &fields).map_err(damaged)?;

        let schema = Arc::new(Schema::new(fields));
        let end = self.rows.range(entry.rows.clone()).next_back().map_or(0, |last| last + 1);
        let starts = (entry.rows.start..end).step_by(BATCH_ROWS);
        let decode = move |start: u32| -> Result<RecordBatch> {
            let _held_while_decoding = &memory;
            let count = BATCH_ROWS.min((end - start) as usize);
            let columns: Result<Vec<_>, _> =
                decoders.iter_mut().map(|decoder| decoder.next_batch(count, None)).collect();
            let columns = columns.map_err(|cause| self.location.damaged(cause))?;
            let options = RecordBatchOptions::new().with_row_count(Some(count));
            keep_rows(RecordBatch::try_new_with_options(Arc::clone(&schema), columns, &options)?, start, &self.rows)
        };
        Ok(stream::iter(starts).map(decode).boxed())
    }

    /// Returns the streams of the projected columns, without their indexes and Bloom filters.
    fn wanted_streams(&self, entry: &StripeEntry, footer: &StripeFooter) -> Decoded<Vec<Stream>> {
        let mut streams = Vec::new();
        let mut start = entry.streams.start;
        for stream in &footer.streams {
            let range = start..start.saturating_add(stream.length());
            start = range.end;
            let column = stream.column() as usize;
            let has_values = (0..=StreamKind::Secondary.into()).contains(&stream.kind.unwrap_or_default());
            if has_values && !range.is_empty() && self.projected.contains_column_index(column) {
                streams.push(Stream { column, kind: stream.kind(), range });
            }
        }
        if start != entry.streams.end {
            return Err("the streams of a stripe do not add up to its length".to_owned());
        }
        Ok(streams)
    }

    /// Rejects the sizes of dictionaries and collections that the stripe cannot hold, before anything is allocated by them.
    fn check_sizes(
        &self,
        entry: &StripeEntry,
        footer: &StripeFooter,
        streams: &[Stream],
        parts: &[Bytes],
    ) -> Decoded<()> {
        const MAX_VALUES: u64 = i32::MAX as u64;
        let encodings = &footer.columns;
        if encodings.len() != self.tail.kinds.len() {
            return Err("a stripe does not have an encoding for each column".to_owned());
        }
        for (column, encoding) in encodings.iter().enumerate() {
            let values = entry.statistics.get(column).and_then(|statistics| statistics.number_of_values);
            if u64::from(encoding.dictionary_size()) > values.unwrap_or(MAX_VALUES) {
                return Err("a dictionary has more entries than its column has values".to_owned());
            }
        }
        for (stream, bytes) in streams.iter().zip(parts) {
            let is_collection = matches!(self.tail.kinds[stream.column], TypeKind::List | TypeKind::Map);
            if !is_collection || stream.kind != StreamKind::Length {
                continue;
            }
            let is_v2 = encodings[stream.column].kind() >= EncodingKind::DirectV2;
            let encoding = if is_v2 { RunLengthEncoding::V2 } else { RunLengthEncoding::V1 };
            let total = total_length(decompress(bytes.clone(), &self.tail.metadata)?, encoding);
            // The elements or keys are the next column. Its statistics count them all if none is NULL.
            let elements = entry.statistics.get(stream.column + 1).filter(|elements| elements.has_null == Some(false));
            let limit = elements.and_then(|elements| elements.number_of_values).unwrap_or(MAX_VALUES);
            if total.is_none_or(|total| total > limit) {
                return Err("the lengths of an array or a map do not fit its elements".to_owned());
            }
        }
        Ok(())
    }

    fn decoders(
        &self,
        entry: &StripeEntry,
        footer: StripeFooter,
        mut fetched: Fetched,
        fields: &[Field],
    ) -> Decoded<Vec<Box<dyn ArrayBatchDecoder>>> {
        let metadata = &self.tail.metadata;
        // `orc-rust` panics on a zone such as GMT+08:00. It needs none, since `values` applies the real one.
        let mut footer = StripeFooter { writer_timezone: Some("UTC".to_owned()), ..footer }.encode_to_vec();
        if metadata.compression().is_some() {
            footer = uncompressed_chunks(&footer);
        }
        let information = entry.information(footer.len());
        fetched.0.insert(entry.footer.start, footer.into());
        let stripe = StripeMetadata::try_from(&information)
            .and_then(|information| Stripe::new(&mut fetched, metadata, &self.projected, &information))
            .map_err(|cause| cause.to_string())?;
        let columns = stripe.columns().iter().zip(fields);
        let decoders = columns.map(|(column, field)| array_decoder_factory(column, field.data_type(), &stripe));
        decoders.collect::<Result<_, _>>().map_err(|cause| cause.to_string())
    }
}

/// The fetched parts of a stripe, by their offset. The streams that were not fetched read as empty.
struct Fetched(HashMap<u64, Bytes>);

impl ChunkReader for Fetched {
    type T = Cursor<Bytes>;

    fn len(&self) -> u64 {
        self.0.iter().map(|(offset, bytes)| offset + bytes.len() as u64).max().unwrap_or_default()
    }

    fn get_read(&self, offset: u64) -> io::Result<Self::T> {
        Ok(Cursor::new(self.0.get(&offset).cloned().unwrap_or_default()))
    }

    fn get_bytes(&self, offset: u64, length: u64) -> io::Result<Bytes> {
        Ok(if length == 0 { Bytes::new() } else { self.get_read(offset)?.into_inner() })
    }
}
