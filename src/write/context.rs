//! Holds what a write may use: memory, a progress counter, and the callback that follows its commits.
//! The caller makes a [`WriteContext`] from its session, and it is passed to all that writes files.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::prelude::SessionConfig;

use super::callback::CommitCallback;

/// Counts rows as they go into files. It is an extension of the session's configuration.
#[derive(Debug, Default)]
pub(crate) struct RowsWritten(pub AtomicU64);

/// Whether new rows join the stored ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum WriteMode {
    Append,
    /// Every partition that gets a row starts empty.
    Overwrite,
}

#[derive(Debug, Clone)]
pub(crate) struct WriteContext {
    pub runtime: Arc<RuntimeEnv>,
    pub progress: Arc<RowsWritten>,
    pub callback: Arc<dyn CommitCallback>,
    /// Whether more commits of the same job will follow, as in Flink's streaming mode. A statement is a batch job.
    pub is_streaming: bool,
}

impl WriteContext {
    pub(crate) fn new(runtime: &Arc<RuntimeEnv>, config: &SessionConfig, callback: Arc<dyn CommitCallback>) -> Self {
        let progress = config.get_extension().unwrap_or_default();
        Self { runtime: Arc::clone(runtime), progress, callback, is_streaming: false }
    }

    pub(crate) fn pool(&self) -> &Arc<dyn MemoryPool> {
        &self.runtime.memory_pool
    }

    /// Returns the pool's limit in bytes, divided by `parts`.
    pub(super) fn share_of_memory(&self, parts: usize) -> usize {
        match self.pool().memory_limit() {
            MemoryLimit::Finite(bytes) => bytes / parts,
            MemoryLimit::Infinite | MemoryLimit::Unknown => usize::MAX,
        }
    }
}
