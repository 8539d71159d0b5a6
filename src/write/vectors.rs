//! Writes changed deletion vectors into index files, for `removal` and for compactions.

use std::collections::BTreeMap;
use std::sync::Arc;

use roaring::RoaringBitmap;

use super::changes::IndexChanges;
use super::data_files::FileFactory;
use crate::error::Result;
use crate::paimon::config::BucketMode;
use crate::paimon::deletion_vector::{self, FRAME_BYTES, StoredVector, Width};
use crate::paimon::index_manifest::{DELETION_VECTORS, IndexEntry, VectorRange};
use crate::view::{BucketId, TableState};

const INDEX_FILE_VERSION: u8 = 1;

/// A data file's whole new vector, by the file's name. An empty one drops it.
pub(super) type NewVectors = BTreeMap<String, Arc<RoaringBitmap>>;

/// Replaces the bucket's index file. An append table without buckets can have many, and only those
/// that hold a changed vector are replaced.
pub(super) async fn write_vectors(
    state: &TableState,
    factory: &FileFactory,
    bucket: &BucketId,
    mut vectors: NewVectors,
) -> Result<IndexChanges> {
    let schema = &state.schema;
    let mut changes = IndexChanges::default();
    let index = state.table.index_entries(state.snapshot.as_deref()).await?;
    let own = index.iter().filter(|entry| {
        entry.index_type == DELETION_VECTORS && entry.bucket == bucket.bucket && entry.partition == bucket.partition
    });
    let has_one_file =
        schema.config().bucket_mode()? != BucketMode::Unaware && vectors.values().any(|vector| !vector.is_empty());
    changes.removed.extend(
        own.filter(|entry| has_one_file || entry.vectors.iter().any(|range| vectors.contains_key(&range.data_file)))
            .cloned(),
    );
    for entry in &changes.removed {
        for range in &entry.vectors {
            if !vectors.contains_key(&range.data_file) {
                let stored = StoredVector::in_index(factory.paths.index_file(entry)?, entry, range);
                vectors.insert(range.data_file.clone(), stored.load(u64::MAX, &state.table.cache).await?);
            }
        }
    }
    let width = if schema.config().write()?.bitmap64 { Width::Bits64 } else { Width::Bits32 };
    let mut bytes = vec![INDEX_FILE_VERSION];
    let mut ranges = Vec::new();
    for (data_file, vector) in vectors.into_iter().filter(|(_, vector)| !vector.is_empty()) {
        let offset = bytes.len();
        deletion_vector::encode(&vector, width, &mut bytes);
        let length = bytes.len() - offset - if width == Width::Bits32 { FRAME_BYTES } else { 0 };
        ranges.push(VectorRange {
            data_file,
            offset: offset as i64,
            length: length as i64,
            cardinality: Some(vector.len() as i64),
        });
    }
    if !ranges.is_empty() {
        let partition = bucket.partition.clone();
        let index_type = DELETION_VECTORS.to_owned();
        let entry = IndexEntry {
            partition,
            bucket: bucket.bucket,
            index_type,
            row_count: ranges.len() as i64,
            vectors: ranges,
            ..IndexEntry::default()
        };
        changes.write(factory, entry, bytes).await?;
    }
    Ok(changes)
}
