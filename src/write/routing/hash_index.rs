//! Tracks which dynamic bucket each key's hash went to in one partition, and writes Paimon's `HASH` index files.
//! The router opens one for each partition that gets rows, and leaves it in the cache for the next write.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::bucket_assigner::BucketAssigner;
use crate::cache::{Cache, Fingerprint, Weigh};
use crate::error::{Result, bail};
use crate::paimon::index_manifest::{HASH, IndexEntry};
use crate::write::changes::IndexChanges;
use crate::write::data_files::FileFactory;

/// Shards double in number once they average this many keys.
const SHARD_KEYS: usize = 256;

/// The two halves of a hash, and its bucket. At six bytes a key it is half the size of a hash map.
type Slot = [u16; 3];

pub(super) struct HashIndex {
    /// Sorted slots, by the leading bits of the hash.
    shards: Vec<Vec<Slot>>,
    keys: usize,
    assigner: BucketAssigner,
    /// The files that hold the same keys, apart from those of the changed buckets.
    stored: Vec<IndexEntry>,
    changed: BTreeSet<u16>,
}

fn hash_of(slot: &Slot) -> u32 {
    u32::from(slot[0]) << 16 | u32::from(slot[1])
}

fn cache_key(factory: &FileFactory, partition: &Bytes) -> Fingerprint {
    Fingerprint::of((&factory.paths.data_root, &factory.schema.options, partition))
}

impl Weigh for HashIndex {
    fn weight(&self) -> usize {
        self.size()
    }
}

impl HashIndex {
    /// Returns the index that these files hold. They are not read if an earlier write has left just that index.
    pub(super) async fn open(
        factory: &FileFactory,
        cache: &Cache,
        partition: &Bytes,
        mut stored: Vec<IndexEntry>,
        has_files: bool,
    ) -> Result<Self> {
        stored.retain(|entry| entry.index_type == HASH);
        if has_files && stored.is_empty() {
            bail!(
                Unsupported,
                "a partition has rows but no hash index, so a write could duplicate their keys; rewrite the table with INSERT OVERWRITE"
            );
        }
        stored.sort_by_key(|entry| entry.bucket);
        // Index files never change, so equal entries prove it, whatever became of that write.
        if let Some(index) = cache.take::<Self>(cache_key(factory, partition))
            && index.stored == stored
        {
            return Ok(index);
        }
        let mut index = Self {
            shards: vec![Vec::new()],
            keys: 0,
            assigner: BucketAssigner::new(&factory.schema)?,
            stored: Vec::new(),
            changed: BTreeSet::new(),
        };
        for entry in &stored {
            let file = factory.paths.index_file(entry)?;
            let bucket = u16::try_from(entry.bucket).map_err(|_| file.damaged("its bucket is out of range"))?;
            let bytes = entry.read_checked(&file).await?;
            for hash in bytes.as_chunks().0.iter().map(|hash| u32::from_be_bytes(*hash)) {
                if let Err(position) = index.find(hash) {
                    index.insert(position, hash, bucket);
                }
            }
            index.assigner.count(bucket.into(), bytes.len() as u64 / 4);
        }
        Ok(Self { stored, ..index })
    }

    fn shard(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.shards.len() as u64) >> 32) as usize
    }

    /// Returns the hash's bucket, or else the position in its shard at which to insert it.
    fn find(&self, hash: u32) -> Result<u16, usize> {
        let shard = &self.shards[self.shard(hash)];
        shard.binary_search_by_key(&hash, hash_of).map(|position| shard[position][2])
    }

    fn insert(&mut self, position: usize, hash: u32, bucket: u16) {
        let shard = self.shard(hash);
        let shard = &mut self.shards[shard];
        if shard.len() == shard.capacity() {
            shard.reserve_exact(8 + shard.len() / 8);
        }
        shard.insert(position, [(hash >> 16) as u16, hash as u16, bucket]);
        self.keys += 1;
        if self.keys > SHARD_KEYS * self.shards.len() {
            let next_bit = 1 << (31 - self.shards.len().ilog2());
            let split = |shard: Vec<Slot>| {
                <[&[Slot]; 2]>::from(shard.split_at(shard.partition_point(|slot| hash_of(slot) & next_bit == 0)))
                    .map(<[Slot]>::to_vec)
            };
            self.shards = std::mem::take(&mut self.shards).into_iter().flat_map(split).collect();
        }
    }

    pub(super) fn assign(&mut self, hash: i32) -> i32 {
        let hash = hash as u32;
        i32::from(self.find(hash).unwrap_or_else(|position| {
            let bucket = self.assigner.assign(hash as usize) as u16;
            self.insert(position, hash, bucket);
            self.changed.insert(bucket);
            bucket
        }))
    }

    pub(super) fn size(&self) -> usize {
        7 * self.keys + 256
    }

    /// Writes a new file for each changed bucket, with all its hashes.
    pub(super) async fn write(&mut self, factory: &FileFactory, partition: &Bytes) -> Result<IndexChanges> {
        let mut changes = IndexChanges::default();
        for bucket in &self.changed {
            let hashes = self.shards.iter().flatten().filter(|slot| slot[2] == *bucket);
            let bytes: Vec<u8> = hashes.flat_map(|slot| hash_of(slot).to_be_bytes()).collect();
            let entry = IndexEntry {
                partition: partition.clone(),
                bucket: (*bucket).into(),
                index_type: HASH.to_owned(),
                row_count: bytes.len() as i64 / 4,
                ..IndexEntry::default()
            };
            changes.removed.extend(self.stored.iter().filter(|stored| stored.bucket == entry.bucket).cloned());
            changes.write(factory, entry, bytes).await?;
        }
        self.stored.retain(|entry| !changes.removed.contains(entry));
        self.stored.extend(changes.added.iter().cloned());
        self.stored.sort_by_key(|entry| entry.bucket);
        self.changed.clear();
        Ok(changes)
    }

    /// Leaves the index, which has been written, for the next write to the partition.
    pub(super) fn retain(self, factory: &FileFactory, cache: &Cache, partition: &Bytes) {
        cache.put_exclusive(cache_key(factory, partition), self);
    }
}
