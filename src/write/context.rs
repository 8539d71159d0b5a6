//! What a write may use, and the files that it has made so far.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::prelude::SessionConfig;
use parking_lot::Mutex;

use crate::storage::{Location, delete_all};

/// Counts rows as they go into files. It is an extension of the session's configuration.
#[derive(Debug, Default)]
pub(crate) struct RowsWritten(pub AtomicU64);

#[derive(Debug, Clone)]
pub(crate) struct WriteContext {
    pub runtime: Arc<RuntimeEnv>,
    pub progress: Arc<RowsWritten>,
}

impl WriteContext {
    pub(crate) fn new(runtime: &Arc<RuntimeEnv>, config: &SessionConfig) -> Self {
        Self { runtime: Arc::clone(runtime), progress: config.get_extension().unwrap_or_default() }
    }

    pub(crate) fn pool(&self) -> &Arc<dyn MemoryPool> {
        &self.runtime.memory_pool
    }

    /// One part in `parts` of the pool.
    pub(super) fn share_of_memory(&self, parts: usize) -> usize {
        match self.pool().memory_limit() {
            MemoryLimit::Finite(bytes) => bytes / parts,
            MemoryLimit::Infinite | MemoryLimit::Unknown => usize::MAX,
        }
    }
}

/// Files that no snapshot refers to yet. They are deleted unless a commit takes them.
#[derive(Debug, Default)]
pub(super) struct Staging(Mutex<Vec<Location>>);

impl Staging {
    pub(super) fn add(&self, files: impl IntoIterator<Item = Location>) {
        self.0.lock().extend(files);
    }

    /// From here on a snapshot may refer to the files, so nothing deletes them.
    pub(super) fn release(&self) -> Vec<Location> {
        std::mem::take(&mut self.0.lock())
    }

    /// Releases only the files with these names. The others were steps on the way to them.
    pub(super) fn release_named(&self, names: &HashSet<&str>) -> Vec<Location> {
        self.0.lock().extract_if(.., |file| names.contains(file.name())).collect()
    }

    pub(super) async fn discard(&self) {
        discard(self.release()).await;
    }
}

pub(super) async fn discard(files: Vec<Location>) {
    if let Err(error) = delete_all(&files).await {
        log::warn!("left unused files for remove_orphan_files: {error}");
    }
}

/// A cancelled write cleans up in the background.
impl Drop for Staging {
    fn drop(&mut self) {
        let files = self.release();
        if let (false, Ok(runtime)) = (files.is_empty(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(discard(files));
        }
    }
}
