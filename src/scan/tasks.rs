//! The units of work of a scan, and where each file's hidden rows come from.

use std::sync::Arc;

use datafusion::execution::memory_pool::MemoryPool;

use roaring::RoaringBitmap;
use tokio::sync::OnceCell;

use super::Filters;
use super::prune::{KeyPredicate, matching_files};
use super::sieve::accepted;
use crate::error::Result;

use crate::merge::{Merge, Section};
use crate::tasks::{REQUESTS_IN_FLIGHT, in_parallel};
use crate::view::{Overlap, View};

/// Up to this many rows, keys are tested before anything else is read.
const MOST_TESTED_ROWS: u64 = 1 << 18;

#[derive(Debug, Clone)]
pub(super) enum Task {
    /// A plain Parquet scan of the view's file with this index.
    File(usize, Hidden),
    /// A streaming merge of these files, for engines that compute new rows.
    Merge(Arc<[usize]>, Arc<OverlapTask>),
}

impl Task {
    fn files(&self) -> &[usize] {
        match self {
            Self::File(file, _) => std::slice::from_ref(file),
            Self::Merge(files, _) => files,
        }
    }

    pub(super) fn first_file(&self) -> usize {
        self.files()[0]
    }

    /// Never zero: a file with no bytes would get no byte range, and so no error.
    pub(super) fn size(&self, view: &View) -> u64 {
        self.files().iter().map(|file| view.files[*file].data.size).fold(0, u64::saturating_add).max(1)
    }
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
    /// The rows that can have a key that the query wants, and whether they are few.
    pub(super) async fn rows(&self) -> Result<(Vec<RoaringBitmap>, bool)> {
        let (merge, files) = (&self.merge, &self.section.files);
        let Some((predicate, matching)) = &self.narrowing else {
            return Ok((merge.stored_rows(&self.section).await?, false));
        };
        let pages = files.iter().zip(matching).map(|(file, matches)| {
            let (merge, file, predicate, matches) = (merge.clone(), Arc::clone(file), Arc::clone(predicate), *matches);
            async move {
                if matches { merge.rows_matching(&file.data, &*predicate).await } else { Ok(RoaringBitmap::new()) }
            }
        });
        let pages = in_parallel(REQUESTS_IN_FLIGHT, pages).await?;
        let count: u64 = pages.iter().map(RoaringBitmap::len).sum();
        let are_few = count < files.iter().map(|file| u64::from(file.data.rows)).sum::<u64>() / 4;
        if !are_few || count > MOST_TESTED_ROWS {
            return Ok((pages, are_few));
        }
        // Most runs have a page that could hold a key, and few have the key. Their other columns are then never read.
        let (columns, filter) = predicate.on_rows()?;
        let exact = files.iter().zip(pages).map(|(file, rows)| {
            let (merge, file, columns, filter) =
                (merge.clone(), Arc::clone(file), Arc::clone(&columns), Arc::clone(&filter));
            async move { merge.rows_passing(&file.data, rows, columns, &|batch| Ok(accepted(&filter, batch)?)).await }
        });
        Ok((in_parallel(REQUESTS_IN_FLIGHT, exact).await?, true))
    }

    pub(super) async fn hidden(&self) -> Result<&[Arc<RoaringBitmap>]> {
        Ok(self.hidden.get_or_try_init(|| self.resolve()).await?)
    }

    async fn resolve(&self) -> Result<Vec<Arc<RoaringBitmap>>> {
        // A narrowed result cannot be cached, so it has to save a good part of the work.
        if self.narrowing.is_some()
            && let (rows, true) = self.rows().await?
        {
            let superseded = match self.merge.cached(&self.section) {
                Some(resolution) => {
                    rows.iter().zip(&resolution.hidden).map(|(rows, hidden)| rows & &**hidden).collect()
                }
                None => self.merge.superseded(&self.section, rows.clone()).await?,
            };
            let files = self.section.files.iter().zip(rows).zip(superseded);
            return Ok(files.map(|((file, read), lost)| Arc::new((file.data.all_rows() - read) | lost)).collect());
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
    pub list: Vec<Task>,
    pub summary: Summary,
    /// The view's index of each file that is read, and how many of its rows are hidden, if known.
    pub read: Vec<(usize, Option<u64>)>,
}

impl Tasks {
    pub(super) fn plan(view: &View, filters: &Filters, pool: &Arc<dyn MemoryPool>) -> Result<Self> {
        let mut tasks = Self::default();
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
        let (cached, task) = (task.merge.cached(&task.section).filter(|_| task.narrowing.is_none()), Arc::new(task));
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
        let files: Arc<[_]> =
            overlap.files.clone().enumerate().filter(|(place, _)| matches(*place)).map(|(_, file)| file).collect();
        if !files.is_empty() {
            self.summary.merged += files.len();
            files.iter().for_each(|file| self.count(view, *file, None));
            self.list.push(Task::Merge(files, Arc::new(task)));
        }
    }

    fn add_file(&mut self, view: &View, index: usize, hidden: Hidden) {
        let data = &view.files[index].data;
        let hidden_rows = match &hidden {
            Hidden::Stored => data.vector.as_ref().map_or(Some(0), |vector| vector.cardinality),
            Hidden::Known(bitmap) => Some(bitmap.len()),
            Hidden::Unresolved(..) => None,
        };
        self.count(view, index, hidden_rows);
        self.list.push(Task::File(index, hidden));
    }

    fn count(&mut self, view: &View, file: usize, hidden_rows: Option<u64>) {
        self.summary.kept += 1;
        self.summary.with_stored_vector += usize::from(view.files[file].data.vector.is_some());
        self.read.push((file, hidden_rows));
    }
}
