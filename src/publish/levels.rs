//! Tells which levels of a table Iceberg's readers are always shown. `changes` and `verify` both ask it.

use crate::view::ViewFile;

#[derive(Debug, Clone, Copy)]
pub(crate) struct PublishedLevels {
    pub(super) lowest: i32,
    /// Two sorted runs would need a merge that Iceberg's readers cannot make.
    pub(super) is_single_run: bool,
}

impl PublishedLevels {
    pub(super) fn includes_level_of(self, file: &ViewFile) -> bool {
        level(file) >= self.lowest
    }

    /// Returns whether Iceberg's readers are shown the file. Where the number of levels was lowered, a bucket can
    /// have several runs in the published levels, and the oldest is shown.
    pub(crate) fn shows_file(self, file: &ViewFile, bucket: &[ViewFile]) -> bool {
        self.includes_level_of(file) && (!self.is_single_run || bucket.iter().all(|other| level(other) <= level(file)))
    }
}

fn level(file: &ViewFile) -> i32 {
    file.entry().map_or(0, |entry| entry.level)
}
