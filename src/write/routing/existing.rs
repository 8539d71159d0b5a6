//! Looks up what the table held before this write, for the partitions that get rows.
//! The router takes bucket counts, sequence numbers and index files from it.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;

use crate::error::Result;
use crate::paimon::bucket::POSTPONED_BUCKET;
use crate::paimon::index_manifest::IndexEntry;
use crate::view::{BucketId, TableState};

/// A write that keeps meeting new partitions reads all manifests once instead.
const MAX_LOOKUPS: usize = 4;

#[derive(Default)]
pub(super) struct ExistingFiles {
    /// `None` when nothing is left to look up.
    state: Option<TableState>,
    known: HashSet<Bytes>,
    lookups: usize,
    /// By partition: its number of buckets.
    pub total_buckets: HashMap<Bytes, i32>,
    pub max_sequence: HashMap<BucketId, i64>,
    pub index: HashMap<Bytes, Vec<IndexEntry>>,
}

impl ExistingFiles {
    pub(super) fn new(state: Option<TableState>) -> Self {
        Self { state, ..Self::default() }
    }

    /// Looks up the partitions that are new since the last call. `partitions` only ever grows at its end.
    pub(super) async fn load(&mut self, partitions: &[Bytes]) -> Result<()> {
        if partitions.len() <= self.known.len() {
            return Ok(());
        }
        let Some(state) = self.state.take() else { return Ok(()) };
        let new: HashSet<_> = partitions[self.known.len()..].iter().cloned().collect();
        self.lookups += 1;
        let is_last = self.lookups > MAX_LOOKUPS;
        let entries = if is_last {
            state.table.live_entries(&state.manifests().await?).await?
        } else {
            state.live_entries_of(&new, |_| true).await?
        };
        for entry in entries.iter().filter(|entry| entry.bucket != POSTPONED_BUCKET) {
            self.total_buckets.insert(entry.partition.clone(), entry.total_buckets);
            let max = self.max_sequence.entry(BucketId::of(entry)).or_insert(-1);
            *max = entry.max_sequence_number.max(*max);
        }
        let is_new = |partition| if is_last { !self.known.contains(partition) } else { new.contains(partition) };
        let index = state.table.index_entries(state.snapshot.as_deref()).await?;
        for entry in index.iter().filter(|entry| is_new(&entry.partition)) {
            self.index.entry(entry.partition.clone()).or_default().push(entry.clone());
        }
        self.known.extend(new);
        if !is_last {
            self.state = Some(state);
        }
        Ok(())
    }
}
