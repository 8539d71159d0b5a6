//! Splits the files of a bucket into sections of overlapping key ranges, and a section into sorted runs, as Paimon's
//! `IntervalPartition` does. Views and compactions build sections, and every merge works on one.

use std::sync::Arc;

use crate::cache::Fingerprint;
use crate::files::DataFile;
use crate::paimon::datum::{Datum, compare_rows};

/// A file whose rows are sorted by key.
#[derive(Debug)]
pub(crate) struct SortedFile {
    pub data: Arc<DataFile>,
    pub min_key: Vec<Datum>,
    pub max_key: Vec<Datum>,
    pub has_retractions: bool,
    pub level: i32,
}

impl SortedFile {
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        compare_rows(&self.min_key, &other.max_key).is_le() && compare_rows(&other.min_key, &self.max_key).is_le()
    }

    /// Identifies the rows that the file contributes.
    pub(super) fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of((&self.data.location, &self.data.vector))
    }
}

/// Files whose key ranges chain together. No other file of the bucket has one of their keys.
#[derive(Debug)]
pub(crate) struct Section {
    /// The files, sorted by their smallest key.
    pub files: Vec<Arc<SortedFile>>,
}

impl Section {
    /// Splits files of one bucket into sections, by ascending key.
    pub(crate) fn split(mut files: Vec<Arc<SortedFile>>) -> Vec<Self> {
        files.sort_by(|left, right| compare_rows(&left.min_key, &right.min_key));
        let mut sections: Vec<Self> = Vec::new();
        let mut max_key_so_far: &[Datum] = &[];
        for file in &files {
            match sections.last_mut() {
                Some(section) if compare_rows(&file.min_key, max_key_so_far).is_le() => {
                    section.files.push(Arc::clone(file))
                }
                _ => sections.push(Self { files: vec![Arc::clone(file)] }),
            }
            if max_key_so_far.is_empty() || compare_rows(&file.max_key, max_key_so_far).is_gt() {
                max_key_so_far = &file.max_key;
            }
        }
        sections
    }

    pub(crate) fn run_count(&self) -> usize {
        self.runs(0..self.files.len()).len()
    }

    /// Chains the given files into few sorted runs.
    pub(super) fn runs(&self, files: impl Iterator<Item = usize>) -> Vec<Vec<usize>> {
        let mut runs: Vec<Vec<usize>> = Vec::new();
        for file in files {
            let fits = |run: &&mut Vec<usize>| {
                run.last()
                    .is_some_and(|last| compare_rows(&self.files[*last].max_key, &self.files[file].min_key).is_lt())
            };
            match runs.iter_mut().find(fits) {
                Some(run) => run.push(file),
                None => runs.push(vec![file]),
            }
        }
        runs
    }
}
