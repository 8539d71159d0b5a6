//! Finds the stored records of the keys that new files have, for `resolve` and for writers. It prunes a file's pages
//! by those keys, unless a query has left a `key_index` of the file or repeated searches have earned it a `lookup_file`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::disk_manager::DiskManager;
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringBitmap;

use super::key_filter::MAX_LISTED_KEYS;
use super::keys::KeyEncoder;
use super::lookup_blocks::Medium;
use super::lookup_file::{LookupColumns, LookupFile};
use super::merger::{Merge, RowsByFile};
use super::section::{Section, SortedFile};
use crate::cache::{Fingerprint, Weigh};
use crate::error::Result;
use crate::files::{BatchStream, DataFile, PageIndex};
use crate::paimon::arrow_types::arrow_schema;
use crate::paimon::data_format::DataFormat;
use crate::tasks::{concurrently, on_heap};

/// A smaller file is not worth an open file in the temporary folder.
pub(super) const MIN_ROWS_ON_DISK: u32 = 8192;

/// This release compacted tables with `force-lookup` without looking anything up.
const WRITER_WITHOUT_LOOKUP: &str = "datafusion-paimon version 0.1.0";

/// How many rows of a file have been decoded in search of keys.
#[derive(Default)]
struct DecodedRows(AtomicU64);

impl Weigh for DecodedRows {
    fn weight(&self) -> usize {
        size_of::<Self>()
    }
}

pub(super) fn chosen<'a>(section: &'a Section, mask: &[bool]) -> Vec<&'a SortedFile> {
    section.files.iter().zip(mask).filter(|(_, chosen)| **chosen).map(|(file, _)| &**file).collect()
}

pub(super) fn has_few_keys(files: &[&SortedFile]) -> bool {
    files.iter().map(|file| u64::from(file.data.rows)).sum::<u64>() <= MAX_LISTED_KEYS.into()
}

impl Merge {
    /// Returns all stored rows of the selected files, and the rows of other files that can share a key with them.
    pub(crate) async fn rows_overlapping(&self, section: &Section, selected: &[bool]) -> Result<RowsByFile> {
        if !selected.contains(&false) {
            return self.stored_rows(section).await;
        }
        let cache = &self.context.cache;
        let selected_files = chosen(section, selected);
        let ranges = &self.key_ranges_of(selected_files.clone()).await?;
        let is_indexed = |file: &DataFile| self.lookup_file(file).is_some() || self.key_index(file).is_some();
        let lists_keys = has_few_keys(&selected_files) && section.files.iter().any(|file| is_indexed(&file.data));
        let keys = &if lists_keys { Some(self.keys_of(&selected_files).await?) } else { None };
        let rows = section.files.iter().zip(selected).map(|(file, selected)| async move {
            if *selected {
                file.data.kept_rows(cache).await
            } else if !ranges.intersects(&file.min_key[0], &file.max_key[0]) {
                Ok(RoaringBitmap::new())
            } else if let Some((lookup, keys)) = self.lookup_file(&file.data).zip(keys.clone()) {
                Ok(lookup.positions_of(keys).await? - &*file.data.stored_deletes(cache).await?)
            } else if let Some((index, keys)) = self.key_index(&file.data).zip(keys.as_ref()) {
                Ok(index.rows_near(&KeyEncoder::new(&self.rules.key)?, keys)?
                    - &*file.data.stored_deletes(cache).await?)
            } else {
                self.prune_pages(&file.data, ranges).await
            }
        });
        concurrently(rows).await
    }

    async fn keys_of(&self, files: &[&SortedFile]) -> Result<Vec<RecordBatch>> {
        let mut keys = Vec::new();
        for file in files {
            let batches = self.context.read(&file.data, arrow_schema(&self.rules.key), file.data.all_rows()).await?;
            keys.extend(batches.try_collect::<Vec<_>>().await?);
        }
        Ok(keys)
    }

    /// Streams these rows of a file, as some of the columns of [`super::MergeRules::input_schema`].
    pub(super) async fn read_records(
        &self,
        file: &DataFile,
        schema: SchemaRef,
        rows: RoaringBitmap,
    ) -> Result<BatchStream> {
        if let Some(index) = self.key_index(file).filter(|index| index.has_columns_of(&schema)) {
            return Ok(index.read(rows, schema, self.context.batch_rows));
        }
        match self.lookup_file(file) {
            Some(lookup)
                if rows.len() <= u64::from(MAX_LISTED_KEYS.min(file.rows / 4)) && lookup.has_columns_of(&schema) =>
            {
                Ok(stream::iter([lookup.read(rows, schema).await]).boxed())
            }
            _ => self.context.read(file, schema, rows).await,
        }
    }

    /// Returns whether each record of the file includes those of its key in the older levels.
    pub(crate) async fn shadows_older_levels(&self, file: &SortedFile) -> Result<bool> {
        if !self.rules.newer_levels_shadow_older || file.level <= 0 {
            return Ok(false);
        }
        if file.data.format != DataFormat::Parquet {
            return Ok(true);
        }
        let footer = self.context.footer(&file.data, PageIndex::Skip).await?;
        Ok(footer.metadata.file_metadata().created_by() != Some(WRITER_WITHOUT_LOOKUP))
    }

    fn lookup_key(&self, file: &DataFile, columns: LookupColumns) -> Fingerprint {
        Fingerprint::of((&file.location, self.context.columns.fingerprint, columns))
    }

    fn lookup_file(&self, file: &DataFile) -> Option<Arc<LookupFile>> {
        self.lookup_file_with(file, LookupColumns::KeyAndOrder)
    }

    pub(super) fn lookup_file_with(&self, file: &DataFile, columns: LookupColumns) -> Option<Arc<LookupFile>> {
        let cached = |columns| self.context.cache.get(self.lookup_key(file, columns));
        cached(columns).or_else(|| cached(LookupColumns::All))
    }

    /// Notes that a writer is about to look the keys of the new files up in the files that stay.
    pub(crate) async fn prepare_lookups(
        &self,
        section: &Section,
        is_new: &[bool],
        stays: &[bool],
        columns: LookupColumns,
        disks: &Arc<DiskManager>,
    ) -> Result<()> {
        let new_files = chosen(section, is_new);
        let mut candidates = chosen(section, stays);
        candidates
            .retain(|file| file.data.rows >= MIN_ROWS_ON_DISK && self.lookup_file_with(&file.data, columns).is_none());
        if candidates.is_empty() || !has_few_keys(&new_files) {
            return Ok(());
        }
        let ranges = self.key_ranges_of(new_files).await?;
        for file in candidates.into_iter().filter(|file| ranges.intersects(&file.min_key[0], &file.max_key[0])) {
            let rows = self.prune_pages(&file.data, &ranges).await?.len();
            self.note_decoded(&file.data, rows, columns, Medium::Disk(disks)).await?;
        }
        Ok(())
    }

    /// Counts rows that are decoded in search of keys. A file gets a lookup file once earlier searches have decoded half
    /// of it, so whoever searches once never pays for one.
    pub(super) async fn note_decoded(
        &self,
        file: &DataFile,
        rows: u64,
        columns: LookupColumns,
        medium: Medium<'_>,
    ) -> Result<()> {
        let cache = &self.context.cache;
        let key = self.lookup_key(file, columns);
        let decoded = cache.get_or_load(key, async { Ok(DecodedRows::default()) }).await?;
        if rows == 0 || decoded.0.fetch_add(rows, Ordering::Relaxed) < u64::from(file.rows.div_ceil(2)) {
            return Ok(());
        }
        // If the lookup file is not made, or is evicted, the next one has to be earned again.
        decoded.0.store(0, Ordering::Relaxed);
        match on_heap(|| LookupFile::build(self, file, columns, medium)).await {
            Ok(Some(lookup)) => cache.insert(key, Arc::new(lookup)),
            Ok(None) => {}
            Err(cause) => log::warn!("{} gets no lookup file, so finding its keys is slower: {cause}", file.location),
        }
        Ok(())
    }

    /// Frees the space of a file's lookup file and its index of keys.
    pub(crate) fn drop_lookup_file(&self, file: &DataFile) {
        self.drop_key_index(file);
        for columns in [LookupColumns::All, LookupColumns::KeyAndOrder] {
            self.context.cache.remove::<LookupFile>(self.lookup_key(file, columns));
        }
    }
}
