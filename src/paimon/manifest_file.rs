//! Holds one manifest in memory, for `manifest_io`. A partition's entries are decoded when they are first wanted.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use super::manifest::ManifestEntry;
use super::manifest_list::ManifestMeta;
use crate::avro::{Block, Container, Decoded, Records};
use crate::cache::Weigh;
use crate::error::Result;
use crate::storage::Location;
use crate::tasks::{concurrently, cores, in_parallel};

/// About two MiB, once expanded.
const BLOCKS_PER_TASK: usize = 32;
/// A manifest of this size has a few entries, which are decoded sooner than a task starts.
const MAX_INLINE_BYTES: i64 = 4096;

#[derive(Debug)]
pub(crate) struct ManifestFile {
    pub file: Location,
    pub runs: Vec<PartitionRun>,
}

/// Neighbouring entries of one partition.
#[derive(Debug)]
pub(crate) struct PartitionRun {
    pub partition: Bytes,
    records: Records,
    entries: OnceLock<Vec<Arc<ManifestEntry>>>,
}

/// When the entries of a manifest are decoded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Decoding {
    /// All of them while the file is read, in parallel.
    Eager,
    /// Those of a partition when they are first wanted.
    Lazy,
}

impl ManifestFile {
    /// Reads a manifest, and checks its size and its number of entries against its manifest list.
    pub(super) async fn read(file: Location, meta: &ManifestMeta, decoding: Decoding) -> Result<Self> {
        let container = Container::open(file.read_sized(Some(meta.file_size)).await?);
        let mut blocks = container.map_err(|cause| file.damaged(cause))?.blocks.into_iter();
        let mut tasks = Vec::new();
        while blocks.len() > 0 {
            let task_blocks = blocks.by_ref().take(BLOCKS_PER_TASK).collect();
            let file = file.clone();
            tasks.push(async move { split_into_runs(task_blocks, decoding).map_err(|cause| file.damaged(cause)) });
        }
        let runs =
            if meta.file_size <= MAX_INLINE_BYTES { concurrently(tasks) } else { in_parallel(2 * cores(), tasks) };
        let runs: Vec<PartitionRun> = runs.await?.into_iter().flatten().collect();
        let count: usize = runs.iter().map(|run| run.records.count()).sum();
        if meta.added_files.checked_add(meta.deleted_files) != Some(count as i64) {
            return Err(file.damaged("it does not hold as many entries as its manifest list says"));
        }
        Ok(Self { file, runs })
    }
}

fn split_into_runs(blocks: Vec<Block>, decoding: Decoding) -> Decoded<Vec<PartitionRun>> {
    let mut runs = Vec::new();
    for block in blocks {
        for (partition, records) in block.expand()?.split_by("_PARTITION")? {
            let run = PartitionRun { partition, records, entries: OnceLock::new() };
            if decoding == Decoding::Eager {
                run.entries()?;
            }
            runs.push(run);
        }
    }
    Ok(runs)
}

impl PartitionRun {
    pub(super) fn entries(&self) -> Decoded<&[Arc<ManifestEntry>]> {
        if let Some(entries) = self.entries.get() {
            return Ok(entries);
        }
        let entries = self.records.decode(|value| ManifestEntry::decode(value).map(Arc::new))?;
        Ok(self.entries.get_or_init(|| entries))
    }
}

impl Weigh for ManifestFile {
    /// As if all entries were decoded.
    fn weight(&self) -> usize {
        let run = |run: &PartitionRun| {
            size_of::<PartitionRun>() + 2 * run.records.size() + run.records.count() * size_of::<ManifestEntry>()
        };
        self.runs.iter().map(run).sum()
    }
}
