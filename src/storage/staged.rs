//! Tracks files that are written before the snapshot or metadata file that will refer to them, and deletes them if that
//! never comes.

use std::collections::HashSet;

use parking_lot::Mutex;

use super::location::Location;
use super::operations::delete_all;

/// Files that nothing refers to yet. They are deleted unless they are released.
#[derive(Debug, Default)]
pub(crate) struct StagedFiles(Mutex<Vec<Location>>);

impl StagedFiles {
    pub(crate) fn add(&self, files: impl IntoIterator<Item = Location>) {
        self.0.lock().extend(files);
    }

    /// From here on something may refer to the files, so nothing deletes them.
    pub(crate) fn release(&self) -> Vec<Location> {
        std::mem::take(&mut self.0.lock())
    }

    /// Releases only the files with these names. The others were steps on the way to them.
    pub(crate) fn release_named(&self, names: &HashSet<&str>) -> Vec<Location> {
        self.0.lock().extract_if(.., |file| names.contains(file.name())).collect()
    }

    pub(crate) async fn discard(&self) {
        discard(self.release()).await;
    }
}

/// Deletes files that nothing refers to. If that fails, they are harmless.
pub(crate) async fn discard(files: Vec<Location>) {
    if let Err(error) = delete_all(&files).await {
        log::warn!("left unused files for remove_orphan_files: {error}");
    }
}

/// Work that is cancelled cleans up in the background.
impl Drop for StagedFiles {
    fn drop(&mut self) {
        let files = self.release();
        if !files.is_empty()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(discard(files));
        }
    }
}
