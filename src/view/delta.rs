//! Finds a commit's changes, or the files of some buckets, without building the whole view. Writers and the publisher
//! use it.

use std::collections::{BTreeMap, HashMap, HashSet};

use bytes::Bytes;

use super::state::TableState;
use crate::error::Result;
use crate::paimon::datum::Datum;
use crate::paimon::index_manifest::IndexEntry;
use crate::paimon::manifest::ManifestEntry;
use crate::paimon::manifest_io::Entries;
use crate::paimon::manifest_list::ManifestMeta;
use crate::paimon::snapshot::Snapshot;
use crate::paimon::types::Field;

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct BucketId {
    pub partition: Bytes,
    pub bucket: i32,
}

impl BucketId {
    pub(crate) fn of(entry: &ManifestEntry) -> Self {
        Self { partition: entry.partition.clone(), bucket: entry.bucket }
    }

    pub(crate) fn of_index(entry: &IndexEntry) -> Self {
        Self { partition: entry.partition.clone(), bucket: entry.bucket }
    }
}

/// Groups files by their partition and bucket.
pub(crate) fn by_bucket(entries: Entries) -> BTreeMap<BucketId, Entries> {
    let mut buckets: BTreeMap<_, Entries> = BTreeMap::new();
    for entry in entries {
        buckets.entry(BucketId::of(&entry)).or_default().push(entry);
    }
    buckets
}

impl TableState {
    /// Returns the files that the snapshot's own commit added, and those that it removed.
    pub(crate) async fn committed_changes(&self) -> Result<(Entries, Entries)> {
        let Some(snapshot) = &self.snapshot else { return Ok(Default::default()) };
        let entries = self.table.entries(&self.table.delta_manifests(snapshot).await?).await?;
        Ok(self.table.net_changes(entries)?.into_iter().partition(|entry| entry.is_add))
    }

    /// Returns the data files, by name, whose stored vector is not where it was in an earlier snapshot.
    pub(crate) async fn files_with_new_vectors(&self, earlier: &Snapshot) -> Result<HashMap<String, BucketId>> {
        if self.snapshot.as_ref().is_none_or(|snapshot| snapshot.index_manifest == earlier.index_manifest) {
            return Ok(HashMap::new());
        }
        let (before, after) = futures::try_join!(
            self.table.index_entries(Some(earlier)),
            self.table.index_entries(self.snapshot.as_deref())
        )?;
        let before: HashSet<_> = before.iter().collect();
        let after: HashSet<_> = after.iter().collect();
        let changed = before.symmetric_difference(&after);
        Ok(changed
            .flat_map(|entry| entry.vectors.iter().map(|vector| (vector.data_file.clone(), BucketId::of_index(entry))))
            .collect())
    }

    /// Returns the live files of these buckets that the test accepts. It must not depend on an entry's kind or level.
    pub(crate) async fn live_entries_in(
        &self,
        buckets: &HashSet<BucketId>,
        accept: impl Fn(&ManifestEntry) -> bool,
    ) -> Result<Entries> {
        let partitions = buckets.iter().map(|bucket| bucket.partition.clone()).collect();
        let numbers: HashSet<_> = buckets.iter().map(|bucket| bucket.bucket).collect();
        self.live_entries_of(&partitions, |entry| {
            numbers.contains(&entry.bucket) && accept(entry) && buckets.contains(&BucketId::of(entry))
        })
        .await
    }

    /// Does what [`Self::live_entries_in`] does, for whole partitions.
    pub(crate) async fn live_entries_of(
        &self,
        partitions: &HashSet<Bytes>,
        accept: impl Fn(&ManifestEntry) -> bool,
    ) -> Result<Entries> {
        if partitions.is_empty() {
            return Ok(Entries::new());
        }
        let paths = self.paths()?;
        let values =
            partitions.iter().map(|partition| paths.partition_values(partition)).collect::<Result<Vec<_>>>()?;
        let mut manifests = self.manifests().await?;
        manifests.retain(|manifest| may_hold_any(manifest, &values, &paths.partition_fields));
        let manifests = self.table.manifest_files(&manifests).await?;
        let mut entries = self.table.entries_in(&manifests, |partition| partitions.contains(partition))?;
        entries.retain(|entry| accept(entry));
        self.table.still_live(entries)
    }
}

fn may_hold_any(manifest: &ManifestMeta, partitions: &[Vec<Datum>], fields: &[Field]) -> bool {
    let bounds: Vec<_> = fields
        .iter()
        .enumerate()
        .map(|(index, field)| manifest.partition_stats.bounds(index, fields.len(), field.kind()))
        .collect();
    partitions.iter().any(|partition| {
        partition.iter().zip(&bounds).all(|(value, bounds)| match value {
            Datum::Null => bounds.nulls != Some(0),
            Datum::Float(_) => true,
            _ => bounds.min.is_null() || bounds.max.is_null() || (&bounds.min..=&bounds.max).contains(&value),
        })
    })
}
