//! Gives each new key of a partition its dynamic bucket. `hash_index` and `cross_partition` both use it.

use std::sync::Arc;

use crate::error::Result;
use crate::paimon::schema::TableSchema;

/// Fills buckets up to their target, lowest number first.
#[derive(Debug, Clone)]
pub(super) struct BucketAssigner {
    keys: Vec<u64>,
    first_open: usize,
    target: u64,
    max_buckets: usize,
}

impl BucketAssigner {
    pub(super) fn new(schema: &Arc<TableSchema>) -> Result<Self> {
        let config = schema.config().write()?;
        // A fixed bucket follows from the key's hash, which is not even computed where there is only one.
        let limit = if schema.config().bucket_mode()?.is_fixed() { Some(1) } else { config.dynamic_bucket_max_buckets };
        let target = config.dynamic_bucket_target_rows;
        // Java keeps bucket numbers in 16 signed bits.
        Ok(Self {
            keys: Vec::new(),
            first_open: 0,
            target,
            max_buckets: limit.unwrap_or(usize::MAX).min(i16::MAX as usize),
        })
    }

    pub(super) fn count(&mut self, bucket: usize, keys: u64) {
        self.keys.resize(self.keys.len().max(bucket + 1), 0);
        self.keys[bucket] += keys;
    }

    /// Returns the bucket for a new key. Once all buckets are full, `spread` chooses among them.
    pub(super) fn assign(&mut self, spread: usize) -> usize {
        while self.keys.get(self.first_open).is_some_and(|keys| *keys >= self.target) {
            self.first_open += 1;
        }
        let bucket = if self.first_open < self.max_buckets { self.first_open } else { spread % self.max_buckets };
        self.count(bucket, 1);
        bucket
    }
}
