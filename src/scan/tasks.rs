//! The units of work of a scan, and where each file's hidden rows come from.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::execution::memory_pool::MemoryPool;
use object_store::ObjectMeta;
use roaring::RoaringBitmap;
use tokio::sync::OnceCell;

use super::Filters;
use super::prune::{KeyPredicate, matching_files};
use crate::error::Result;
use crate::files::DataFile;
use crate::merge::{Merge, Section};
use crate::tasks::concurrently;
use crate::view::{Overlap, View};

/// Rides on a `PartitionedFile`.
#[derive(Debug, Clone)]
pub(super) enum Task {
    /// A plain Parquet scan of the view's file with this index.
    File(usize, Hidden),
    /// A streaming merge, for engines that compute new rows.
    Merge(Arc<OverlapTask>),
}

#[derive(Debug, Clone)]
pub(super) enum Hidden {
    /// The rows in the file's stored deletion vector, if it has one.
    Stored,
    Known(Arc<RoaringBitmap>),
    /// Found when the first file of the section opens. The number is this file's place in it.
    Unresolved(Arc<OverlapTask>, usize),
}

#[derive(Debug)]
pub(super) struct OverlapTask {
    pub merge: Merge,
    pub section: Arc<Section>,
    /// The key predicate, and which files it can match.
    narrowing: Option<(Arc<KeyPredicate>, Vec<bool>)>,
    hidden: OnceCell<Vec<Arc<RoaringBitmap>>>,
}

impl OverlapTask {
    /// The rows that can have a key that the query wants.
    pub(super) async fn rows(&self) -> Result<Vec<RoaringBitmap>> {
        let Some((predicate, matching)) = &self.narrowing else { return self.merge.stored_rows(&self.section).await };
        let rows = self.section.files.iter().zip(matching).map(|(file, matches)| async move {
            if *matches { self.merge.rows_matching(&file.data, &**predicate).await } else { Ok(RoaringBitmap::new()) }
        });
        concurrently(rows).await
    }

    pub(super) async fn hidden(&self) -> Result<&[Arc<RoaringBitmap>]> {
        Ok(self.hidden.get_or_try_init(|| self.resolve()).await?)
    }

    async fn resolve(&self) -> Result<Vec<Arc<RoaringBitmap>>> {
        if self.narrowing.is_some() {
            let rows = self.rows().await?;
            let stored: u64 = self.section.files.iter().map(|file| u64::from(file.data.rows)).sum();
            // A narrowed result cannot be cached, so it has to save a good part of the work.
            if rows.iter().map(RoaringBitmap::len).sum::<u64>() < stored / 4 {
                let superseded = self.merge.superseded(&self.section, rows.clone()).await?;
                let hidden = self
                    .section
                    .files
                    .iter()
                    .zip(rows)
                    .zip(superseded)
                    .map(|((file, read), lost)| (file.data.all_rows() - read) | lost);
                return Ok(hidden.map(Arc::new).collect());
            }
        }
        Ok(self.merge.resolve(&self.section).await?.hidden.clone())
    }
}

/// What `EXPLAIN` shows.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Summary {
    pub kept: usize,
    pub with_stored_vector: usize,
    /// Files whose superseded rows become deletion vectors.
    pub resolved: usize,
    pub merged: usize,
}

#[derive(Default)]
pub(super) struct Tasks {
    pub files: Vec<PartitionedFile>,
    pub summary: Summary,
    /// The view's index of each file that is read, and how many of its rows are hidden, if known.
    pub read: Vec<(usize, Option<u64>)>,
    with_addresses: bool,
}

impl Tasks {
    pub(super) fn plan(
        view: &View,
        filters: &Filters,
        pool: &Arc<dyn MemoryPool>,
        with_addresses: bool,
    ) -> Result<Self> {
        let mut tasks = Self { with_addresses, ..Self::default() };
        let by_value = matching_files(view, filters.values.as_ref());
        let merge = view.merge(pool).filter(|_| view.buckets.iter().any(|bucket| !bucket.overlaps.is_empty()));
        let by_key = merge.as_ref().zip(filters.key.as_ref()).map(|(merge, predicate)| {
            let column = merge.rules.key[0].name.clone();
            (Arc::new(KeyPredicate { predicate: Arc::clone(predicate), column }), matching_files(view, Some(predicate)))
        });
        for (bucket, _) in view.buckets.iter().zip(filters.matching_buckets(view)?).filter(|(_, matches)| *matches) {
            bucket
                .plain_files()
                .filter(|file| by_value[*file])
                .for_each(|file| tasks.add_file(view, file, Hidden::Stored));
            for (overlap, merge) in bucket.overlaps.iter().zip(merge.iter().cycle()) {
                let narrowing = by_key
                    .as_ref()
                    .map(|(predicate, matching)| (Arc::clone(predicate), matching[overlap.files.clone()].to_vec()));
                let task = OverlapTask {
                    merge: merge.clone(),
                    section: Arc::clone(&overlap.section),
                    narrowing,
                    hidden: OnceCell::new(),
                };
                if merge.rules.engine.picks_a_stored_row() {
                    tasks.add_resolved(view, overlap, task, &by_value);
                } else {
                    tasks.add_merge(view, overlap, task);
                }
            }
        }
        Ok(tasks)
    }

    /// A file that its values exclude is not scanned, but it still takes part in resolving.
    fn add_resolved(&mut self, view: &View, overlap: &Overlap, task: OverlapTask, by_value: &[bool]) {
        if !by_value[overlap.files.clone()].contains(&true) {
            return;
        }
        let (cached, task) = (task.merge.cached(&task.section), Arc::new(task));
        for (place, file) in overlap.files.clone().enumerate().filter(|(_, file)| by_value[*file]) {
            let hidden = match &cached {
                Some(resolution) => Hidden::Known(Arc::clone(&resolution.hidden[place])),
                None => Hidden::Unresolved(Arc::clone(&task), place),
            };
            self.summary.resolved += 1;
            self.add_file(view, file, hidden);
        }
    }

    /// No stored value need be the merged one, so only key predicates skip anything here.
    fn add_merge(&mut self, view: &View, overlap: &Overlap, task: OverlapTask) {
        let matches = |place: usize| task.narrowing.as_ref().is_none_or(|(_, matching)| matching[place]);
        let files: Vec<_> =
            overlap.files.clone().enumerate().filter(|(place, _)| matches(*place)).map(|(_, file)| file).collect();
        let Some(first) = files.first() else { return };
        let size = files.iter().map(|file| view.files[*file].data.size).sum();
        self.files.push(partitioned_file(&view.files[*first].data, size).with_extension(Task::Merge(Arc::new(task))));
        self.summary.merged += files.len();
        files.into_iter().for_each(|file| self.count(view, file, None));
    }

    fn add_file(&mut self, view: &View, index: usize, hidden: Hidden) {
        let data = &view.files[index].data;
        let hidden_rows = match &hidden {
            Hidden::Stored => data.vector.as_ref().map_or(Some(0), |vector| vector.cardinality),
            Hidden::Known(bitmap) => Some(bitmap.len()),
            Hidden::Unresolved(..) => None,
        };
        self.count(view, index, hidden_rows);
        let mut file = partitioned_file(data, data.size).with_extension(Task::File(index, hidden));
        if self.with_addresses {
            file.partition_values = vec![ScalarValue::Utf8View(Some(data.location.name().to_owned()))];
        }
        self.files.push(file);
    }

    fn count(&mut self, view: &View, file: usize, hidden_rows: Option<u64>) {
        self.summary.kept += 1;
        self.summary.with_stored_vector += usize::from(view.files[file].data.vector.is_some());
        self.read.push((file, hidden_rows));
    }
}

fn partitioned_file(file: &DataFile, size: u64) -> PartitionedFile {
    // A file with no bytes would get no byte range, and so no error.
    let (location, size) = (file.location.path().clone(), size.max(1));
    PartitionedFile::new_from_meta(ObjectMeta {
        location,
        size,
        last_modified: chrono::DateTime::UNIX_EPOCH,
        e_tag: None,
        version: None,
    })
}
