//! A file's Parquet footer, rewritten so that DataFusion's reader sees the table's columns.

use std::sync::Arc;

use parquet::basic::Type as Physical;
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};
use parquet::file::statistics::Statistics;
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor};

use super::column_mapping::{Naming, map_schema};
use super::read::{FileReader, blame_file};
use super::{Columns, DataFile};
use crate::cache::{Cache, Fingerprint, Weigh};
use crate::error::Result;
use crate::paimon::support::check_file_format;

/// Enough for the footer of most files in one request.
const FOOTER_PREFETCH: usize = 64 << 10;

#[derive(Debug)]
pub(crate) struct Footer(pub Arc<ParquetMetaData>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum PageIndex {
    Skip,
    Load,
}

impl Weigh for Footer {
    fn weight(&self) -> usize {
        self.0.memory_size()
    }
}

impl DataFile {
    /// The footer as it is stored.
    pub(crate) async fn stored_footer(&self) -> Result<ParquetMetaData> {
        check_file_format(self.location.name())?;
        let reader = ParquetMetaDataReader::new().with_prefetch_hint(Some(FOOTER_PREFETCH));
        let loaded = reader.load_and_finish(&mut FileReader::new(self.location.clone(), None), self.size).await;
        let footer = loaded.map_err(|cause| blame_file(&self.location, cause.into()))?;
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
        Ok(footer)
    }

    pub(crate) async fn footer(&self, columns: &Columns, index: PageIndex, cache: &Cache) -> Result<Arc<Footer>> {
        let mapping = match &self.naming {
            Naming::Schema(_) => None,
            Naming::Ids(mapping) => Some(mapping),
        };
        let key = |index| Fingerprint::of((&self.location, columns.fingerprint, mapping, index));
        if let Some(footer) = cache.get(key(PageIndex::Load)) {
            return Ok(footer);
        }
        let adapt = async {
            let adapted = adapt(&self.stored_footer().await?, &self.naming, columns);
            Ok(Footer(Arc::new(adapted.map_err(|error| error.context(format_args!("cannot read {}", self.location)))?)))
        };
        let footer = cache.get_or_load(key(PageIndex::Skip), adapt).await?;
        if index == PageIndex::Skip {
            return Ok(footer);
        }
        let add_index = async {
            let mut reader = ParquetMetaDataReader::new_with_metadata((*footer.0).clone())
                .with_page_index_policy(PageIndexPolicy::Optional);
            let loaded = reader
                .load_page_index(&mut FileReader::new(self.location.clone(), None))
                .await
                .and_then(|()| reader.finish());
            Ok(Footer(Arc::new(loaded.map_err(|cause| blame_file(&self.location, cause.into()))?)))
        };
        cache.get_or_load(key(PageIndex::Load), add_index).await
    }
}

fn adapt(stored: &ParquetMetaData, naming: &Naming, columns: &Columns) -> Result<ParquetMetaData> {
    let file = stored.file_metadata();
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
    if let Some(statistics) = chunk.statistics().and_then(trustworthy) {
        builder = builder.set_statistics(statistics);
    }
    if let Some(statistics) = chunk.geo_statistics() {
        builder = builder.set_geo_statistics(Box::new(statistics.clone()));
    }
    builder.build()
}

/// SQL puts NaN above every number, but writers leave it out of a maximum: `x > 5` would lose it.
fn trustworthy(statistics: &Statistics) -> Option<Statistics> {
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
