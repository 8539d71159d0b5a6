//! Which levels of a table Iceberg's readers are always shown.

use crate::view::ViewFile;

#[derive(Debug, Clone, Copy)]
pub(crate) struct PublishedLevels {
    pub(super) lowest: i32,
    /// Two sorted runs would need a merge that Iceberg's readers cannot make.
    pub(super) is_one_run: bool,
}

impl PublishedLevels {
    pub(super) fn reach(self, file: &ViewFile) -> bool {
        level(file) >= self.lowest
    }

    /// Where the number of levels was lowered, a bucket can have several runs in reach. The oldest is shown.
    pub(crate) fn show(self, file: &ViewFile, bucket: &[ViewFile]) -> bool {
        self.reach(file) && (!self.is_one_run || bucket.iter().all(|other| level(other) <= level(file)))
    }
}

fn level(file: &ViewFile) -> i32 {
    file.entry().map_or(0, |entry| entry.level)
}
