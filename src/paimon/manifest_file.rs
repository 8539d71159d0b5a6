//! One manifest in memory. A partition's entries are decoded when they are first wanted.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use super::manifest::ManifestEntry;
use super::manifest_list::ManifestMeta;
use crate::avro::{Block, Container, Decoded, Records};
use crate::cache::Weigh;
use crate::error::Result;
use crate::storage::Location;
use crate::tasks::{cores, in_parallel};

/// About two MiB, once expanded.
const BLOCKS_A_TASK: usize = 32;

#[derive(Debug)]
pub(crate) struct ManifestFile {
    pub file: Location,
    pub runs: Vec<Run>,
}

/// Neighbouring entries of one partition.
#[derive(Debug)]
pub(crate) struct Run {
    pub partition: Bytes,
    records: Records,
    entries: OnceLock<Vec<Arc<ManifestEntry>>>,
}

impl ManifestFile {
    /// With `decodes`, all entries are decoded now, in parallel.
    pub(super) async fn read(file: Location, meta: &ManifestMeta, decodes: bool) -> Result<Self> {
        let container = Container::open(file.read_sized(Some(meta.file_size)).await?);
        let (mut blocks, mut tasks) = (container.map_err(|cause| file.damaged(cause))?.blocks.into_iter(), Vec::new());
        while blocks.len() > 0 {
            let (some, file) = (blocks.by_ref().take(BLOCKS_A_TASK).collect(), file.clone());
            tasks.push(async move { runs_of(some, decodes).map_err(|cause| file.damaged(cause)) });
        }
        let runs: Vec<Run> = in_parallel(2 * cores(), tasks).await?.into_iter().flatten().collect();
        let count: usize = runs.iter().map(|run| run.records.count()).sum();
        if meta.added_files.checked_add(meta.deleted_files) != Some(count as i64) {
            return Err(file.damaged("it does not hold as many entries as its manifest list says"));
        }
        Ok(Self { file, runs })
    }
}

fn runs_of(blocks: Vec<Block>, decodes: bool) -> Decoded<Vec<Run>> {
    let mut runs = Vec::new();
    for block in blocks {
        for (partition, records) in block.expand()?.split_by("_PARTITION")? {
            let run = Run { partition, records, entries: OnceLock::new() };
            if decodes {
                run.entries()?;
            }
            runs.push(run);
        }
    }
    Ok(runs)
}

impl Run {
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
        let run =
            |run: &Run| size_of::<Run>() + 2 * run.records.size() + run.records.count() * size_of::<ManifestEntry>();
        self.runs.iter().map(run).sum()
    }
}
