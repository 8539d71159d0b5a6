//! Defines a view and its buckets and files. `build` and `published` make views, and the scan and the publisher use them.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};

use datafusion::execution::memory_pool::MemoryPool;

use super::bounds::ColumnBounds;
use crate::cache::{Cache, Weigh};
use crate::error::Result;
use crate::files::{Columns, DataFile, Naming, ReadContext, trusted_manifest_bounds};
use crate::merge::{Merge, MergeRules, Section};
use crate::paimon::bucket::BucketHasher;
use crate::paimon::data_format::DataFormat;
use crate::paimon::datum::Datum;
use crate::paimon::manifest::{Bounds, ManifestEntry};
use crate::paimon::types::Field;

#[derive(Debug)]
pub(crate) struct View {
    /// The table's name in messages.
    pub name: Arc<str>,
    pub snapshot_id: Option<i64>,
    pub columns: Arc<Columns>,
    pub partition_fields: Vec<Field>,
    /// Each bucket's files are adjacent.
    pub files: Vec<ViewFile>,
    pub buckets: Vec<Bucket>,
    /// The snapshot's files, with those that the view leaves out.
    pub total_files: usize,
    pub rules: Option<Arc<MergeRules>>,
    /// Present when a key's value tells its bucket.
    pub hasher: Option<BucketHasher>,
    /// Weak, because the cache holds views.
    pub(super) cache: Weak<Cache>,
    /// For each column, filled when a query first asks.
    pub column_bounds: Vec<OnceLock<ColumnBounds>>,
}

#[derive(Debug, Clone)]
pub(crate) struct ViewFile {
    pub data: Arc<DataFile>,
    pub origin: Origin,
}

#[derive(Debug, Clone)]
pub(crate) enum Origin {
    Paimon(Arc<ManifestEntry>),
    /// Published metadata, with bounds by field id.
    Iceberg(Arc<HashMap<i32, Bounds>>),
}

/// The files of one partition and bucket.
#[derive(Debug)]
pub(crate) struct Bucket {
    pub partition: Vec<Datum>,
    pub number: i32,
    /// How many buckets its partition was written with, or zero if that does not follow from keys.
    pub total_buckets: i32,
    pub files: Range<usize>,
    /// The files that cannot be read as they are.
    pub overlaps: Vec<Overlap>,
}

#[derive(Debug)]
pub(crate) struct Overlap {
    pub section: Arc<Section>,
    /// The section's files in the view. They are adjacent and in the section's order.
    pub files: Range<usize>,
}

impl ViewFile {
    pub(crate) fn bounds(&self, field: &Field) -> Bounds {
        if self.data.may_misstate_partition()
            && let Some(value) = self.data.partition_value(field)
        {
            let nulls = if matches!(value, Datum::Null) { self.data.rows.into() } else { 0 };
            return Bounds { min: value.clone(), max: value.clone(), nulls: Some(nulls) };
        }
        match (&self.origin, &self.data.naming) {
            (Origin::Paimon(entry), Naming::Schema(written)) => match self.data.format {
                DataFormat::Orc => trusted_manifest_bounds(entry.bounds(written, field), written, field),
                DataFormat::Parquet | DataFormat::Avro => entry.bounds(written, field),
            },
            (Origin::Iceberg(bounds), _) => bounds.get(&field.id).cloned().unwrap_or(Bounds::UNKNOWN),
            (Origin::Paimon(_), Naming::Ids(_)) => Bounds::UNKNOWN,
        }
    }

    pub(crate) fn entry(&self) -> Option<&Arc<ManifestEntry>> {
        match &self.origin {
            Origin::Paimon(entry) => Some(entry),
            Origin::Iceberg(_) => None,
        }
    }
}

impl Bucket {
    /// Returns the files whose stored rows are their result. They come first.
    pub(crate) fn plain_files(&self) -> Range<usize> {
        self.files.start..self.overlaps.first().map_or(self.files.end, |overlap| overlap.files.start)
    }
}

impl View {
    pub(crate) fn cache(&self) -> Arc<Cache> {
        self.cache.upgrade().unwrap_or_else(|| Arc::new(Cache::new(0)))
    }

    pub(crate) fn read_context(&self, pool: &Arc<dyn MemoryPool>) -> ReadContext {
        ReadContext::new(Arc::clone(&self.columns), self.cache(), pool)
    }

    /// Returns `None` for an append table.
    pub(crate) fn merge(&self, pool: &Arc<dyn MemoryPool>) -> Option<Merge> {
        self.rules.clone().map(|rules| Merge::new(rules, self.read_context(pool)))
    }

    /// One column's bounds in every file.
    pub(crate) fn bounds(&self, column: usize) -> Result<&ColumnBounds> {
        let cell = &self.column_bounds[column];
        let field = &self.columns.fields[column];
        if let Some(bounds) = cell.get() {
            return Ok(bounds);
        }
        let bounds =
            ColumnBounds::new(field.kind(), &self.files.iter().map(|file| file.bounds(field)).collect::<Vec<_>>())?;
        Ok(cell.get_or_init(|| bounds))
    }
}

impl Weigh for View {
    fn weight(&self) -> usize {
        let per_file = 400 + 24 * self.columns.fields.len();
        self.files.iter().map(|file| per_file + file.entry().map_or(0, |entry| entry.weight())).sum::<usize>()
            + 256 * self.columns.fields.len()
    }
}
