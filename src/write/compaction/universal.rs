//! Chooses which sorted runs of a primary-key bucket to merge, as Paimon's `UniversalCompaction` does. It looks only at
//! manifest entries. `schedule` asks it for a `CompactUnit`, and `keyed` merges that unit.

use std::collections::{BTreeMap, HashSet};

use crate::error::{Result, bail};
use crate::paimon::config::TableConfig;
use crate::paimon::manifest::ManifestEntry;
use crate::paimon::manifest_io::Entries;

/// The names of the files to merge, and the level that the output goes to.
#[derive(Debug)]
pub(in crate::write) struct CompactUnit {
    pub files: HashSet<String>,
    pub level: i32,
    /// No older run stays that a delete record would have to hide rows of.
    pub includes_all_runs: bool,
}

impl CompactUnit {
    pub(super) fn bytes(&self, files: &Entries) -> i64 {
        files
            .iter()
            .filter(|file| self.files.contains(&file.file_name))
            .map(|file| file.file_size)
            .fold(0, i64::saturating_add)
    }
}

/// A file of level 0, or a whole higher level.
struct SortedRun<'a> {
    level: i32,
    files: Vec<&'a ManifestEntry>,
    bytes: f64,
}

/// Groups a bucket's files into sorted runs, the newest first.
fn sorted_runs(files: &Entries) -> Vec<SortedRun<'_>> {
    let mut runs: BTreeMap<_, Vec<&ManifestEntry>> = BTreeMap::new();
    for file in files {
        let age = (file.level == 0).then_some((-file.max_sequence_number, &file.file_name));
        runs.entry((file.level, age)).or_default().push(file);
    }
    runs.into_iter()
        .map(|((level, _), files)| SortedRun {
            level,
            bytes: files.iter().map(|file| file.file_size as f64).sum(),
            files,
        })
        .collect()
}

#[derive(Debug)]
pub(super) struct UniversalCompaction {
    top_level: i32,
    run_count_trigger: usize,
    amplification_percent: f64,
    ratio_percent: f64,
    /// A bucket below this size is always compacted fully.
    total_size_threshold: f64,
    /// A bucket with more than this outside its top level is always compacted fully.
    incremental_size_threshold: f64,
}

impl UniversalCompaction {
    pub(super) fn new(config: &TableConfig) -> Result<Self> {
        let levels = config.levels()?;
        let compaction = config.compaction()?;
        if levels.top_level < 1 {
            bail!(
                Invalid,
                "options 'num-levels' and 'num-sorted-run.compaction-trigger' must leave the table at least two levels"
            );
        }
        Ok(Self {
            top_level: levels.top_level,
            run_count_trigger: levels.compaction_trigger.max(1),
            amplification_percent: compaction.max_size_amplification_percent,
            ratio_percent: compaction.size_ratio_percent,
            total_size_threshold: compaction.total_size_threshold.map_or(0.0, |bytes| bytes as f64),
            incremental_size_threshold: compaction.incremental_size_threshold.map_or(f64::MAX, |bytes| bytes as f64),
        })
    }

    /// Returns a unit with all files of the bucket.
    pub(super) fn pick_all(&self, files: &Entries) -> CompactUnit {
        let runs = sorted_runs(files);
        self.unit_of_newest_runs(&runs, runs.len())
    }

    pub(super) fn is_fully_compacted(&self, files: &Entries) -> bool {
        files.iter().all(|file| file.level >= self.top_level && file.level == files[0].level && !file.has_retractions())
    }

    /// Returns the unit that the table's size and run-count triggers ask for, if any.
    pub(super) fn pick_by_triggers(&self, files: &Entries) -> Option<CompactUnit> {
        let runs = sorted_runs(files);
        let (oldest, newer) = runs.split_last()?;
        let newer_bytes = newer.iter().map(|run| run.bytes).sum::<f64>();
        let is_early_full_compaction = !newer.is_empty()
            && (newer_bytes + oldest.bytes < self.total_size_threshold
                || newer_bytes > self.incremental_size_threshold);
        if is_early_full_compaction
            || (runs.len() >= self.run_count_trigger && newer_bytes * 100.0 > self.amplification_percent * oldest.bytes)
        {
            return Some(self.unit_of_newest_runs(&runs, runs.len()));
        }
        let count = match self.extend_by_size_ratio(&runs, 1) {
            similar if runs.len() >= self.run_count_trigger && similar > 1 => similar,
            _ if runs.len() > self.run_count_trigger => {
                self.extend_by_size_ratio(&runs, runs.len() - self.run_count_trigger + 1)
            }
            _ => return None,
        };
        Some(self.unit_of_newest_runs(&runs, count))
    }

    /// Returns a unit with at least all of level 0, or `None` if that level is empty.
    pub(super) fn pick_level_zero(&self, files: &Entries) -> Option<CompactUnit> {
        let runs = sorted_runs(files);
        let count = runs.iter().take_while(|run| run.level == 0).count();
        (count > 0).then(|| self.unit_of_newest_runs(&runs, self.extend_by_size_ratio(&runs, count)))
    }

    /// Extends the newest `count` runs by each next one that is not much larger than they are together, and returns the
    /// new count.
    fn extend_by_size_ratio(&self, runs: &[SortedRun], count: usize) -> usize {
        let mut bytes: f64 = runs[..count].iter().map(|run| run.bytes).sum();
        let mut extended = count;
        for run in &runs[count..] {
            let is_similar = bytes * (100.0 + self.ratio_percent) / 100.0 >= run.bytes;
            if !is_similar {
                break;
            }
            bytes += run.bytes;
            extended += 1;
        }
        extended
    }

    /// Returns a unit with at least the newest `count` runs. Its output goes just below the next run, and never to
    /// level 0.
    fn unit_of_newest_runs(&self, runs: &[SortedRun], mut count: usize) -> CompactUnit {
        while runs.get(count).is_some_and(|next| next.level <= 1) {
            count += 1;
        }
        let highest = runs.last().map_or(0, |run| run.level).max(self.top_level);
        let files = runs[..count].iter().flat_map(|run| &run.files).map(|file| file.file_name.clone()).collect();
        CompactUnit {
            files,
            level: runs.get(count).map_or(highest, |next| next.level - 1),
            includes_all_runs: count == runs.len(),
        }
    }
}
