//! Plans a scan's tasks: a Parquet scan of each file that survives pruning, or a streaming merge of overlapping files.
//! It also decides where each file's hidden rows come from. `planner` calls it, and `open` runs the tasks.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::execution::memory_pool::MemoryPool;
use roaring::RoaringBitmap;
use tokio::sync::{Mutex, OnceCell};

use super::filters::Filters;
use super::post_decode::evaluate_filter;
use super::prune::{KeyPredicate, matching_files};
use crate::error::Result;
use crate::merge::{Merge, Section};
use crate::tasks::{REQUESTS_IN_FLIGHT, in_parallel};
use crate::view::{Overlap, View};

/// Up to this many rows, keys are tested before anything else is read.
const MAX_KEY_FILTERED_ROWS: u64 = 1 << 18;

#[derive(Debug, Clone)]
pub(super) enum Task {
    /// A plain Parquet scan of the view's file with this index.
    File(usize, HiddenRows),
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

    /// Returns the bytes of the task's files. It is never zero: a file with no bytes would get no byte range, and so no
    /// error.
    pub(super) fn size(&self, view: &View) -> u64 {
        self.files().iter().map(|file| view.files[*file].data.size).fold(0, u64::saturating_add).max(1)
    }
}

/// Where the rows that a file's scan must leave out come from.
#[derive(Debug, Clone)]
pub(super) enum HiddenRows {
    /// The rows in the file's stored deletion vector, if it has one.
    Stored,
    Known(Arc<RoaringBitmap>),
    /// They are found when the first file of the section opens. The number is this file's index in the section.
    Unresolved(Arc<OverlapTask>, usize),
}

/// The work on one section of overlapping files, which all tasks of those files share.
#[derive(Debug)]
pub(super) struct OverlapTask {
    pub merge: Merge,
    pub section: Arc<Section>,
    /// The key predicate, and which files it can match.
    key_filter: Option<(Arc<KeyPredicate>, Vec<bool>)>,
    /// The rows of all overlapping files that the scan reads.
    overlapping_rows: u64,
    /// Held by the partition that is finding the hidden rows.
    resolving: Mutex<()>,
    hidden: OnceCell<Vec<Arc<RoaringBitmap>>>,
}

/// The rows of a section that can have a key that the query wants.
pub(super) struct CandidateRows {
    pub by_file: Vec<RoaringBitmap>,
    /// Whether they are a small part of the section.
    are_few: bool,
}

impl OverlapTask {
    /// Returns the rows that the key predicate leaves, or all stored rows if there is none.
    pub(super) async fn candidate_rows(&self) -> Result<CandidateRows> {
        let merge = &self.merge;
        let files = &self.section.files;
        let Some((predicate, matching)) = &self.key_filter else {
            return Ok(CandidateRows { by_file: merge.stored_rows(&self.section).await?, are_few: false });
        };
        let pages =
            files.iter().zip(matching).map(|(file, matches)| {
                let merge = merge.clone();
                let file = Arc::clone(file);
                let predicate = Arc::clone(predicate);
                let matches = *matches;
                async move {
                    if matches { merge.prune_pages(&file.data, &*predicate).await } else { Ok(RoaringBitmap::new()) }
                }
            });
        let pages = in_parallel(REQUESTS_IN_FLIGHT, pages).await?;
        let count: u64 = pages.iter().map(RoaringBitmap::len).sum();
        let are_few = count < files.iter().map(|file| u64::from(file.data.rows)).sum::<u64>() / 4;
        if !are_few || count > MAX_KEY_FILTERED_ROWS {
            return Ok(CandidateRows { by_file: pages, are_few });
        }
        // Most runs have a page that could hold a key, and few have the key. Their other columns are then never read.
        let (columns, filter) = predicate.row_predicate()?;
        let exact =
            files.iter().zip(pages).map(|(file, rows)| {
                let merge = merge.clone();
                let file = Arc::clone(file);
                let columns = Arc::clone(&columns);
                let filter = Arc::clone(&filter);
                async move {
                    merge.filter_rows(&file.data, rows, columns, &|batch| Ok(evaluate_filter(&filter, batch)?)).await
                }
            });
        Ok(CandidateRows { by_file: in_parallel(REQUESTS_IN_FLIGHT, exact).await?, are_few: true })
    }

    /// Returns the hidden rows of each file of the section. Only the first call computes them. Another one does not wait
    /// idly for that, and resolves some of the scan's other sections meanwhile.
    pub(super) async fn hidden(&self, others: &Unresolved) -> Result<&[Arc<RoaringBitmap>]> {
        while self.is_being_resolved() {
            let Some(other) = others.next_open() else { break };
            // If that fails, whoever reads the section tries again and reports it.
            let _ = other.resolve_once().await;
        }
        self.resolve_once().await
    }

    fn is_being_resolved(&self) -> bool {
        self.resolving.try_lock().is_err()
    }

    async fn resolve_once(&self) -> Result<&[Arc<RoaringBitmap>]> {
        Ok(self.hidden.get_or_try_init(|| self.resolve()).await?)
    }

    async fn resolve(&self) -> Result<Vec<Arc<RoaringBitmap>>> {
        let _resolving = self.resolving.lock().await;
        // A narrowed result cannot be cached, so it has to save a good part of the work.
        if self.key_filter.is_some()
            && let CandidateRows { by_file: rows, are_few: true } = self.candidate_rows().await?
        {
            let superseded = match self.merge.cached(&self.section) {
                Some(resolution) => {
                    rows.iter().zip(&resolution.hidden).map(|(rows, hidden)| rows & &**hidden).collect()
                }
                None => self.merge.superseded(&self.section, rows.clone()).await?,
            };
            let files = self.section.files.iter().zip(rows).zip(superseded);
            return Ok(files
                .map(|((file, read), superseded)| Arc::new((file.data.all_rows() - read) | superseded))
                .collect());
        }
        let resolution = self.merge.clone().with_key_indexes(self.overlapping_rows).resolve(&self.section).await?;
        Ok(resolution.hidden.clone())
    }
}

/// The sections of a scan whose hidden rows were not known when it was planned.
#[derive(Debug, Default)]
pub(super) struct Unresolved {
    sections: Vec<Arc<OverlapTask>>,
    next: AtomicUsize,
}

impl Unresolved {
    /// Returns a section that no partition has taken on. It returns none of them twice.
    fn next_open(&self) -> Option<&OverlapTask> {
        let mut rest = std::iter::from_fn(|| self.sections.get(self.next.fetch_add(1, Ordering::Relaxed)));
        rest.find(|section| !section.is_being_resolved() && !section.hidden.initialized()).map(|section| &**section)
    }
}

/// The counts of files that `EXPLAIN` shows.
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
    pub unresolved: Unresolved,
}

impl Tasks {
    pub(super) fn plan(view: &View, filters: &Filters, pool: &Arc<dyn MemoryPool>) -> Result<Self> {
        let mut tasks = Self::default();
        let mut by_value = matching_files(view, filters.values.as_ref());
        for file in &filters.ruled_out_by_index {
            by_value[*file] = false;
        }
        let has_overlaps = view.buckets.iter().any(|bucket| !bucket.overlaps.is_empty());
        let merge = if has_overlaps { view.merge(pool) } else { None };
        let by_key = merge.as_ref().zip(filters.key.as_ref()).map(|(merge, predicate)| {
            let column = merge.rules.key[0].name.clone();
            (Arc::new(KeyPredicate { predicate: Arc::clone(predicate), column }), matching_files(view, Some(predicate)))
        });
        let buckets = filters.buckets_to_read(view)?;
        let overlapping = buckets.iter().flat_map(|bucket| &bucket.overlaps).flat_map(|overlap| &overlap.section.files);
        let overlapping_rows = overlapping.map(|file| u64::from(file.data.rows)).sum();
        for bucket in buckets {
            for file in bucket.plain_files().filter(|file| by_value[*file]) {
                tasks.add_file(view, file, HiddenRows::Stored);
            }
            let Some(merge) = &merge else { continue };
            for overlap in &bucket.overlaps {
                let key_filter = by_key
                    .as_ref()
                    .map(|(predicate, matching)| (Arc::clone(predicate), matching[overlap.files.clone()].to_vec()));
                let task = OverlapTask {
                    merge: merge.clone(),
                    section: Arc::clone(&overlap.section),
                    key_filter,
                    overlapping_rows,
                    resolving: Mutex::new(()),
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

    /// Adds a file task for each file of the section that can match. A file that its values exclude is not scanned, but
    /// it still takes part in resolving.
    fn add_resolved(&mut self, view: &View, overlap: &Overlap, task: OverlapTask, by_value: &[bool]) {
        if !by_value[overlap.files.clone()].contains(&true) {
            return;
        }
        let cached = if task.key_filter.is_none() { task.merge.cached(&task.section) } else { None };
        let task = Arc::new(task);
        self.unresolved.sections.extend(cached.is_none().then(|| Arc::clone(&task)));
        for (index, file) in overlap.files.clone().enumerate().filter(|(_, file)| by_value[*file]) {
            let hidden = match &cached {
                Some(resolution) => HiddenRows::Known(Arc::clone(&resolution.hidden[index])),
                None => HiddenRows::Unresolved(Arc::clone(&task), index),
            };
            self.summary.resolved += 1;
            self.add_file(view, file, hidden);
        }
    }

    /// Adds one merge task for the section. A merged value can differ from every stored one, so only key predicates
    /// skip anything here.
    fn add_merge(&mut self, view: &View, overlap: &Overlap, task: OverlapTask) {
        let matches = |index: usize| task.key_filter.as_ref().is_none_or(|(_, matching)| matching[index]);
        let files: Arc<[_]> =
            overlap.files.clone().enumerate().filter(|(index, _)| matches(*index)).map(|(_, file)| file).collect();
        if !files.is_empty() {
            self.summary.merged += files.len();
            for file in files.iter() {
                self.record_file(view, *file, None);
            }
            self.list.push(Task::Merge(files, Arc::new(task)));
        }
    }

    fn add_file(&mut self, view: &View, index: usize, hidden: HiddenRows) {
        let data = &view.files[index].data;
        let hidden_rows = match &hidden {
            HiddenRows::Stored => data.vector.as_ref().map_or(Some(0), |vector| vector.cardinality),
            HiddenRows::Known(bitmap) => Some(bitmap.len()),
            HiddenRows::Unresolved(..) => None,
        };
        self.record_file(view, index, hidden_rows);
        self.list.push(Task::File(index, hidden));
    }

    fn record_file(&mut self, view: &View, file: usize, hidden_rows: Option<u64>) {
        self.summary.kept += 1;
        self.summary.with_stored_vector += usize::from(view.files[file].data.vector.is_some());
        self.read.push((file, hidden_rows));
    }
}
