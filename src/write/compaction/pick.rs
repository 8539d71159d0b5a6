//! Which sorted runs of a keyed bucket to merge: Paimon's universal compaction.

use std::collections::{BTreeMap, HashSet};

use crate::error::{Result, bail};
use crate::paimon::config::TableConfig;
use crate::paimon::manifest::ManifestEntry;
use crate::paimon::manifest_io::Entries;

#[derive(Debug)]
pub(in crate::write) struct Pick {
    pub files: HashSet<String>,
    pub level: i32,
    /// No older run stays that a delete record would have to hide rows of.
    pub is_everything: bool,
}

impl Pick {
    pub(super) fn bytes(&self, files: &Entries) -> i64 {
        files
            .iter()
            .filter(|file| self.files.contains(&file.file_name))
            .map(|file| file.file_size)
            .fold(0, i64::saturating_add)
    }
}

/// A file of level 0, or a whole higher level.
struct Run<'a> {
    level: i32,
    files: Vec<&'a ManifestEntry>,
    bytes: f64,
}

/// Newest first.
fn runs(files: &Entries) -> Vec<Run<'_>> {
    let mut runs: BTreeMap<_, Vec<&ManifestEntry>> = BTreeMap::new();
    for file in files {
        let age = (file.level == 0).then_some((-file.max_sequence_number, &file.file_name));
        runs.entry((file.level, age)).or_default().push(file);
    }
    runs.into_iter()
        .map(|((level, _), files)| Run { level, bytes: files.iter().map(|file| file.file_size as f64).sum(), files })
        .collect()
}

#[derive(Debug)]
pub(super) struct Strategy {
    top_level: i32,
    trigger: usize,
    amplification_percent: f64,
    ratio_percent: f64,
    /// A bucket below this size is always compacted fully.
    small_bucket_bytes: f64,
    /// So is one with more than this outside its top level.
    increment_bytes: f64,
}

impl Strategy {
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
            trigger: levels.compaction_trigger.max(1),
            amplification_percent: compaction.max_size_amplification_percent,
            ratio_percent: compaction.size_ratio_percent,
            small_bucket_bytes: compaction.total_size_threshold.map_or(0.0, |bytes| bytes as f64),
            increment_bytes: compaction.incremental_size_threshold.map_or(f64::MAX, |bytes| bytes as f64),
        })
    }

    pub(super) fn everything(&self, files: &Entries) -> Pick {
        let runs = runs(files);
        self.newest(&runs, runs.len())
    }

    pub(super) fn is_fully_compacted(&self, files: &Entries) -> bool {
        files.iter().all(|file| file.level >= self.top_level && file.level == files[0].level && !file.has_retractions())
    }

    /// What the table's triggers ask for.
    pub(super) fn triggered(&self, files: &Entries) -> Option<Pick> {
        let runs = runs(files);
        let (oldest, newer) = runs.split_last()?;
        let newer_bytes = newer.iter().map(|run| run.bytes).sum::<f64>();
        let is_early = !newer.is_empty()
            && (newer_bytes + oldest.bytes < self.small_bucket_bytes || newer_bytes > self.increment_bytes);
        if is_early || (runs.len() >= self.trigger && newer_bytes * 100.0 > self.amplification_percent * oldest.bytes) {
            return Some(self.newest(&runs, runs.len()));
        }
        let count = match self.of_like_size(&runs, 1) {
            similar if runs.len() >= self.trigger && similar > 1 => similar,
            _ if runs.len() > self.trigger => self.of_like_size(&runs, runs.len() - self.trigger + 1),
            _ => return None,
        };
        Some(self.newest(&runs, count))
    }

    /// At least all of level 0.
    pub(super) fn level_zero(&self, files: &Entries) -> Option<Pick> {
        let runs = runs(files);
        let count = runs.iter().take_while(|run| run.level == 0).count();
        (count > 0).then(|| self.newest(&runs, self.of_like_size(&runs, count)))
    }

    /// Extends the newest `count` runs by each next one that is not much larger than they are together.
    fn of_like_size(&self, runs: &[Run], count: usize) -> usize {
        let mut bytes: f64 = runs[..count].iter().map(|run| run.bytes).sum();
        let joins = |run: &&Run| {
            let is_alike = bytes * (100.0 + self.ratio_percent) / 100.0 >= run.bytes;
            bytes += run.bytes;
            is_alike
        };
        count + runs[count..].iter().take_while(joins).count()
    }

    /// The output goes just below the next run, and never to level 0.
    fn newest(&self, runs: &[Run], mut count: usize) -> Pick {
        while runs.get(count).is_some_and(|next| next.level <= 1) {
            count += 1;
        }
        let highest = runs.last().map_or(0, |run| run.level).max(self.top_level);
        let files = runs[..count].iter().flat_map(|run| &run.files).map(|file| file.file_name.clone()).collect();
        Pick {
            files,
            level: runs.get(count).map_or(highest, |next| next.level - 1),
            is_everything: count == runs.len(),
        }
    }
}
