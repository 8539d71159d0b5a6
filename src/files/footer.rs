//! Reads, validates and caches a file's Parquet footer and page index. The cached footer is rewritten through
//! `column_mapping`, so that the Parquet readers of `read` and `scan` see the table's current columns.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parquet::DecodeResult;
use parquet::basic::Type as Physical;
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder,
    ParquetMetaDataReader, RowGroupMetaData,
};
use parquet::file::statistics::Statistics;
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor};

use super::checksum::Checksums;
use super::column_mapping::{Naming, map_schema};
use super::data_file::{Columns, DataFile};
use super::thrift;
use crate::cache::{Cache, Fingerprint, Weigh};
use crate::error::{Result, error};
use crate::paimon::data_format::DataFormat;

/// Enough for the footer of most files in one request.
const FOOTER_PREFETCH_BYTES: u64 = 64 << 10;
const MAX_FOOTER_BYTES: u64 = 128 << 20;

/// A footer that has the table's current column names, and the checksums that the stored one lists.
#[derive(Debug)]
pub(crate) struct Footer {
    pub metadata: Arc<ParquetMetaData>,
    pub checksums: Arc<Checksums>,
}

/// Whether a footer has to come with its page index.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum PageIndex {
    Skip,
    Load,
}

impl Weigh for Footer {
    fn weight(&self) -> usize {
        self.metadata.memory_size() + 32 * self.checksums.ranges().len()
    }
}

impl DataFile {
    /// Returns the footer as it is stored, without renaming its columns.
    pub(crate) async fn stored_footer(&self) -> Result<ParquetMetaData> {
        Ok(self.checked_footer().await?.0)
    }

    /// Reads and verifies every range of the file that has a checksum in its footer.
    pub(crate) async fn check_checksums(&self) -> Result<()> {
        if self.format != DataFormat::Parquet {
            return Ok(());
        }
        let (_, checksums) = self.checked_footer().await?;
        for range in checksums.ranges() {
            let bytes = self.location.read_range(range.clone()).await?;
            checksums.check(range, &bytes).map_err(|cause| self.location.damaged(cause))?;
        }
        Ok(())
    }

    /// Reads the stored footer, and checks it against its checksum and the size and row count in the manifest.
    async fn checked_footer(&self) -> Result<(ParquetMetaData, Checksums)> {
        if self.format != DataFormat::Parquet {
            return Err(error!(Engine, "file {} has no Parquet footer", self.location));
        }
        let bytes = self.footer_bytes().await?;
        thrift::check_footer(&bytes).map_err(|cause| self.location.damaged(cause))?;
        let footer = ParquetMetaDataReader::decode_metadata(&bytes)
            .map_err(|cause| self.location.damaged(&cause).with_source(cause))?;
        if footer.num_row_groups() > i16::MAX as usize {
            return Err(self.location.damaged(format!("it has more than Parquet's limit of {} row groups", i16::MAX)));
        }
        let rows = footer
            .row_groups()
            .iter()
            .try_fold(0_u32, |rows, group| rows.checked_add(group.num_rows().try_into().ok()?));
        if rows != Some(self.rows) {
            return Err(self
                .location
                .damaged(format!("it does not have the {} rows that its manifest records", self.rows)));
        }
        let is_inside =
            |offset: i64, length: i64| offset >= 0 && length >= 0 && offset as u64 + length as u64 <= self.size;
        let mut chunks = footer.row_groups().iter().flat_map(RowGroupMetaData::columns);
        if !chunks.all(|chunk| {
            is_inside(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()), chunk.compressed_size())
        }) {
            return Err(self.location.damaged("its footer points outside the file"));
        }
        let checksums = Checksums::read(&footer, &bytes, self.size - 8 - bytes.len() as u64);
        Ok((footer, checksums.map_err(|cause| self.location.damaged(cause))?))
    }

    async fn footer_bytes(&self) -> Result<Bytes> {
        let damaged = |cause: &str| self.location.damaged(cause);
        let start = self.size.saturating_sub(FOOTER_PREFETCH_BYTES);
        let tail = self.location.read_range(start..self.size).await?;
        let length = match tail.last_chunk::<8>() {
            Some([a, b, c, d, b'P', b'A', b'R', b'1']) => u64::from(u32::from_le_bytes([*a, *b, *c, *d])),
            Some([.., b'P', b'A', b'R', b'E']) => {
                let file = &self.location;
                return Err(error!(Unsupported, "file {file} is encrypted, which is not supported").naming_file(file));
            }
            _ => return Err(damaged("it does not end as a Parquet file, at the size that its manifest records")),
        };
        let end = self.size - 8;
        match end.checked_sub(length) {
            None => Err(damaged("its footer is longer than the file")),
            Some(_) if length > MAX_FOOTER_BYTES => Err(damaged("its footer is past the limit of 128 MiB")),
            Some(first) if first >= start => Ok(tail.slice((first - start) as usize..(end - start) as usize)),
            Some(first) => self.location.read_range(first..end).await,
        }
    }

    /// Returns a copy of the footer with the page index loaded, if the file has one.
    async fn with_page_index(&self, footer: &Footer) -> Result<Footer> {
        let chunks = || footer.metadata.row_groups().iter().flat_map(RowGroupMetaData::columns);
        let range = |offset: Option<i64>, length: Option<i32>| {
            offset.zip(length).map(|(at, length)| at..at.saturating_add(length.into()))
        };
        let offsets = || chunks().filter_map(|chunk| range(chunk.offset_index_offset(), chunk.offset_index_length()));
        let values = chunks().filter_map(|chunk| range(chunk.column_index_offset(), chunk.column_index_length()));
        let all: Vec<_> = offsets().chain(values).collect();
        let start = all.iter().map(|range| range.start).min();
        let end = all.iter().map(|range| range.end).max();
        let Some((start, end)) = start.zip(end) else {
            return Ok(Footer { metadata: Arc::clone(&footer.metadata), checksums: Arc::clone(&footer.checksums) });
        };
        if start < 0 || end as u64 > self.size || all.iter().any(|range| range.end < range.start) {
            return Err(self.location.damaged("its page index lies outside the file"));
        }
        let (start, end) = match &footer.checksums.page_index {
            Some(whole) => (start.min(whole.start as i64), end.max(whole.end as i64)),
            None => (start, end),
        };
        let bytes = self.location.read_range(start as u64..end as u64).await?;
        footer.checksums.check(&(start as u64..end as u64), &bytes).map_err(|cause| self.location.damaged(cause))?;
        let check = |range: Range<i64>| {
            thrift::check_struct(&bytes[(range.start - start) as usize..(range.end - start) as usize])
        };
        offsets().try_for_each(check).map_err(|cause| self.location.damaged(cause))?;
        let decode = || {
            let decoder = ParquetMetaDataPushDecoder::try_new_with_metadata(self.size, (*footer.metadata).clone())?;
            let mut decoder = decoder.with_page_index_policy(PageIndexPolicy::Optional);
            decoder.push_range(start as u64..end as u64, bytes)?;
            decoder.try_decode()
        };
        match decode().map_err(|cause| self.location.damaged(cause))? {
            DecodeResult::Data(indexed) => {
                Ok(Footer { metadata: Arc::new(indexed), checksums: Arc::clone(&footer.checksums) })
            }
            _ => Err(self.location.damaged("its page index is not where its footer says")),
        }
    }

    /// Returns the footer rewritten for `columns`, from the cache if it is there.
    pub(crate) async fn footer(&self, columns: &Columns, index: PageIndex, cache: &Cache) -> Result<Arc<Footer>> {
        let mapping = match &self.naming {
            Naming::Schema(_) => None,
            Naming::Ids(mapping) => Some(mapping),
        };
        let key = |index| Fingerprint::of((&self.location, columns.fingerprint, mapping, index));
        if let Some(footer) = cache.get(key(PageIndex::Load)) {
            return Ok(footer);
        }
        let load = async {
            let (stored, checksums) = self.checked_footer().await?;
            let adapted = adapt_metadata(&stored, &checksums, &self.naming, columns);
            let adapted = adapted.map_err(|error| {
                error.context(format_args!("cannot read {}", self.location)).naming_file(&self.location)
            })?;
            Ok(Footer { metadata: Arc::new(adapted), checksums: Arc::new(checksums) })
        };
        let footer = cache.get_or_load(key(PageIndex::Skip), load).await?;
        if index == PageIndex::Skip {
            return Ok(footer);
        }
        cache.get_or_load(key(PageIndex::Load), self.with_page_index(&footer)).await
    }
}

/// Returns the stored footer with the table's column names, and without statistics that are unsafe to prune by.
fn adapt_metadata(
    stored: &ParquetMetaData,
    checksums: &Checksums,
    naming: &Naming,
    columns: &Columns,
) -> Result<ParquetMetaData> {
    let file = stored.file_metadata();
    // Our files from before checksums can hold a NaN with the sign bit, which sorts below their minimum.
    let may_hold_negative_nans = checksums.ranges().len() == 0
        && file.created_by().is_some_and(|writer| writer.starts_with("datafusion-paimon"));
    let adapt_chunk = |chunk: &ColumnChunkMetaData, column| {
        let adapted = adapt_chunk(chunk, column)?;
        if may_hold_negative_nans && matches!(chunk.column_type(), Physical::FLOAT | Physical::DOUBLE) {
            return adapted.into_builder().clear_statistics().build();
        }
        Ok(adapted)
    };
    let schema = Arc::new(SchemaDescriptor::new(map_schema(file.schema(), naming, &columns.fields)?));
    let adapt_group = |(ordinal, group): (usize, &RowGroupMetaData)| {
        let chunks = group
            .columns()
            .iter()
            .zip(schema.columns())
            .map(|(chunk, column)| adapt_chunk(chunk, column))
            .collect::<ParquetResult<_>>()?;
        let builder = RowGroupMetaData::builder(Arc::clone(&schema))
            .set_num_rows(group.num_rows())
            .set_total_byte_size(group.total_byte_size());
        builder.set_ordinal(ordinal as i16).set_column_metadata(chunks).build()
    };
    let groups = stored.row_groups().iter().enumerate().map(adapt_group).collect::<ParquetResult<_>>()?;
    // Key-value metadata is left out, because an embedded Arrow schema would bring the old names back.
    let created_by = file.created_by().map(str::to_owned);
    Ok(ParquetMetaData::new(
        FileMetaData::new(file.version(), file.num_rows(), created_by, None, schema, file.column_orders().cloned()),
        groups,
    ))
}

/// Copies a column chunk's metadata for another column descriptor, without the statistics and indexes that are unsafe
/// to prune by.
pub(super) fn adapt_chunk(chunk: &ColumnChunkMetaData, column: &ColumnDescPtr) -> ParquetResult<ColumnChunkMetaData> {
    let mut builder = ColumnChunkMetaData::builder(Arc::clone(column))
        .set_encodings_mask(*chunk.encodings_mask())
        .set_compression_codec(chunk.compression_codec())
        .set_num_values(chunk.num_values())
        .set_total_compressed_size(chunk.compressed_size())
        .set_total_uncompressed_size(chunk.uncompressed_size())
        .set_data_page_offset(chunk.data_page_offset())
        .set_dictionary_page_offset(chunk.dictionary_page_offset())
        .set_offset_index_offset(chunk.offset_index_offset())
        .set_offset_index_length(chunk.offset_index_length());
    if !matches!(chunk.column_type(), Physical::INT96 | Physical::FLOAT | Physical::DOUBLE) {
        builder = builder
            .set_column_index_offset(chunk.column_index_offset())
            .set_column_index_length(chunk.column_index_length())
            .set_bloom_filter_offset(chunk.bloom_filter_offset())
            .set_bloom_filter_length(chunk.bloom_filter_length());
    }
    if let Some(statistics) = chunk.statistics().and_then(safe_statistics) {
        builder = builder.set_statistics(statistics);
    }
    if let Some(statistics) = chunk.geo_statistics() {
        builder = builder.set_geo_statistics(Box::new(statistics.clone()));
    }
    builder.build()
}

/// Returns the part of the statistics that is safe to prune by. SQL puts NaN above every number, but writers leave it
/// out of a maximum, so `x > 5` would lose it.
fn safe_statistics(statistics: &Statistics) -> Option<Statistics> {
    let nulls = Some(statistics.null_count_opt()?);
    match statistics {
        Statistics::Int96(_) => None,
        Statistics::Float(values) => {
            Some(Statistics::float(values.min_opt().copied().filter(|min| !min.is_nan()), None, None, nulls, false))
        }
        Statistics::Double(values) => {
            Some(Statistics::double(values.min_opt().copied().filter(|min| !min.is_nan()), None, None, nulls, false))
        }
        other => Some(other.clone()),
    }
}
