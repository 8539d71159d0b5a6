//! Loads the indexes of one data file, and asks them which of its rows can have a value.

use std::sync::Arc;

use bytes::Bytes;
use roaring::RoaringBitmap;

use super::bitmap::BitmapIndex;
use super::bloom_filter::BloomFilter;
use super::container::{self, Container};
use super::value::Value;
use crate::cache::{Cache, Fingerprint, Weigh};
use crate::error::{Error, Result};
use crate::paimon::config::IndexType;
use crate::paimon::manifest::ManifestEntry;
use crate::paimon::types::Kind;
use crate::storage::Location;

/// How the name of an extra file with indexes ends.
pub(crate) const SUFFIX: &str = ".index";

/// Returns the extra file with the indexes of the data file at this location, if it has one.
pub(crate) fn index_file(entry: &ManifestEntry, data_file: &Location) -> Result<Option<Location>> {
    let name = entry.extra_files.iter().find(|name| name.ends_with(SUFFIX));
    name.zip(data_file.parent()).map(|(name, folder)| folder.child(name)).transpose()
}

#[derive(Debug)]
pub(crate) struct FileIndex {
    container: Container,
    /// The index file, or else the data file in whose manifest entry the indexes are.
    pub location: Location,
    rows: i64,
    size: usize,
}

impl Weigh for FileIndex {
    fn weight(&self) -> usize {
        self.size + 512
    }
}

impl FileIndex {
    /// Returns `None` if the data file has no indexes.
    pub(crate) async fn load(entry: &ManifestEntry, data_file: &Location, cache: &Cache) -> Result<Option<Arc<Self>>> {
        if let Some(bytes) = &entry.embedded_index {
            return Ok(Some(Arc::new(Self::decode(bytes, data_file, entry)?)));
        }
        let Some(file) = index_file(entry, data_file)? else { return Ok(None) };
        let load = async { Self::decode(&file.read().await?, &file, entry) };
        cache.get_or_load(Fingerprint::of(&file), load).await.map(Some)
    }

    fn decode(bytes: &Bytes, location: &Location, entry: &ManifestEntry) -> Result<Self> {
        let container = container::decode(bytes)
            .ok_or_else(|| Error::damaged_file(location, "its file index is cut off, or fails its checks"))?;
        Ok(Self { container, location: location.clone(), rows: entry.row_count, size: bytes.len() })
    }

    /// Returns the names of the indexed columns and map keys, as the data file's own schema has them.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.container.indexes.keys().map(String::as_str)
    }

    /// Returns the usable indexes under this name. `kind` is the type of their values in the data file's own schema.
    pub(crate) fn column(&self, name: &str, kind: &Kind) -> Result<ColumnReader<'_>> {
        let bytes = |index_type: IndexType| {
            let stored = self.container.indexes.get(name)?.get(index_type.name())?;
            index_type.applies_to(kind).then_some(stored)
        };
        let mut reader = ColumnReader { file: self, bloom_filter: None, bitmap: None };
        if let Some(bytes) = bytes(IndexType::BloomFilter) {
            reader.bloom_filter = Some(BloomFilter::parse(bytes).ok_or_else(|| self.malformed())?);
        }
        // Up to 1.0, Java kept the text values of a bitmap in buffers that later rows overwrote. It wrote version 1.
        let may_be_garbled = |bytes: &[u8]| kind.is_text() && bytes.first() == Some(&1) && !self.container.has_checksum;
        if let Some(bytes) = bytes(IndexType::Bitmap).filter(|bytes| !may_be_garbled(bytes)) {
            let bitmap = BitmapIndex::parse(bytes, kind).filter(|bitmap| i64::from(bitmap.rows) == self.rows);
            reader.bitmap = Some(bitmap.ok_or_else(|| self.malformed())?);
        }
        Ok(reader)
    }

    fn malformed(&self) -> Error {
        Error::damaged_file(&self.location, "an index in its file index is malformed")
    }
}

/// The indexes of one column or map key.
pub(crate) struct ColumnReader<'a> {
    file: &'a FileIndex,
    bloom_filter: Option<BloomFilter<&'a [u8]>>,
    bitmap: Option<BitmapIndex<'a>>,
}

impl ColumnReader<'_> {
    /// Returns `false` if a Bloom filter rules the value out.
    pub(crate) fn may_contain(&self, value: Value) -> bool {
        self.bloom_filter.as_ref().is_none_or(|filter| filter.may_contain(value))
    }

    /// Returns exactly the rows that have one of these values, if a bitmap tells. A value of `None` is NULL.
    pub(crate) fn rows_with<'v>(
        &self,
        values: impl IntoIterator<Item = Option<Value<'v>>>,
    ) -> Result<Option<RoaringBitmap>> {
        let Some(bitmap) = &self.bitmap else { return Ok(None) };
        let mut rows = RoaringBitmap::new();
        for value in values {
            rows |= bitmap.rows_with(value).ok_or_else(|| self.file.malformed())?;
        }
        Ok(Some(rows))
    }
}
