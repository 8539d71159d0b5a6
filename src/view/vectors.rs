//! Finds a data file's deletion vector in a snapshot's index.

use std::collections::HashMap;
use std::sync::Arc;

use super::state::TableState;
use crate::cache::{Fingerprint, Weigh};
use crate::error::{Result, bail};
use crate::paimon::index_manifest::{DELETION_VECTORS, IndexEntry, VectorRange};

pub(super) struct Vectors {
    index: Arc<Vec<IndexEntry>>,
    /// By data file: the entry's place in the index, and the vector's in the entry.
    positions: HashMap<String, (usize, usize)>,
}

impl Vectors {
    /// Cached, because a compaction builds a view for each bucket.
    pub(super) async fn of(state: &TableState) -> Result<Arc<Self>> {
        let table = &state.table;
        let snapshot = state.snapshot.as_deref();
        let key = Fingerprint::of((&table.root, snapshot.and_then(|snapshot| snapshot.index_manifest.as_ref())));
        table.cache.get_or_load(key, async { Self::new(table.index_entries(snapshot).await?) }).await
    }

    fn new(index: Arc<Vec<IndexEntry>>) -> Result<Self> {
        let mut positions = HashMap::new();
        let entries = index.iter().enumerate();
        for (entry_index, entry) in entries.filter(|(_, entry)| entry.is_add && entry.index_type == DELETION_VECTORS) {
            for (vector_index, VectorRange { data_file, .. }) in entry.vectors.iter().enumerate() {
                if positions.insert(data_file.clone(), (entry_index, vector_index)).is_some() {
                    bail!(
                        Damaged,
                        advice: "read an earlier snapshot", "the index manifest has two deletion vectors for {data_file}"
                    );
                }
            }
        }
        Ok(Self { index, positions })
    }

    pub(super) fn get(&self, data_file: &str) -> Option<(&IndexEntry, &VectorRange)> {
        let (entry_index, vector_index) = *self.positions.get(data_file)?;
        Some((&self.index[entry_index], &self.index[entry_index].vectors[vector_index]))
    }
}

impl Weigh for Vectors {
    fn weight(&self) -> usize {
        self.index.weight() + 128 * self.positions.len()
    }
}
