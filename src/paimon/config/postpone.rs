//! Parses the options that say how many buckets a partition gets under `bucket` = -2. `write` applies them.

use crate::error::Result;
use crate::paimon::options::{ByteSize, OptionSpec, Options, keys};

/// How much data a partition gets at once.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct DataSize {
    pub rows: u64,
    pub bytes: u64,
}

#[derive(Debug)]
pub(crate) struct PostponeConfig {
    /// Whether an insert goes to real buckets. If not, its rows wait for a compaction.
    pub writes_real_buckets: bool,
    /// The count for a partition that has none yet, whatever its size.
    pub default_buckets: Option<i32>,
    target_rows: Option<u64>,
    target_bytes: u64,
    max_buckets: u64,
    /// A write rescales a partition once it needs this many times the buckets that the partition has.
    rescale_load_factor: u64,
}

impl PostponeConfig {
    pub(super) fn parse(options: &Options) -> Result<Self> {
        let positive = |spec: &OptionSpec, value: u64| match value {
            0 => Err(options.invalid(spec.key, "above 0")),
            _ => Ok(value),
        };
        let required = |spec| positive(spec, options.value(spec)?);
        let optional = |spec| options.optional(spec)?.map(|value| positive(spec, value)).transpose();
        let ByteSize(target_bytes) = options.value(&keys::POSTPONE_TARGET_SIZE)?;
        Ok(Self {
            writes_real_buckets: options.value(&keys::POSTPONE_BATCH_WRITES_FIXED)?,
            default_buckets: optional(&keys::POSTPONE_DEFAULT_BUCKETS)?.map(to_count),
            target_rows: optional(&keys::POSTPONE_TARGET_ROWS)?,
            target_bytes: positive(&keys::POSTPONE_TARGET_SIZE, target_bytes as u64)?,
            max_buckets: required(&keys::POSTPONE_MAX_BUCKETS)?,
            rescale_load_factor: required(&keys::POSTPONE_RESCALE_LOAD_FACTOR)?,
        })
    }

    fn needed(&self, size: DataSize) -> u64 {
        let needed = match self.target_rows {
            Some(rows) => size.rows.div_ceil(rows),
            None => size.bytes.div_ceil(self.target_bytes),
        };
        needed.max(1)
    }

    fn rounded_up(&self, size: DataSize) -> i32 {
        to_count(self.needed(size).checked_next_power_of_two().unwrap_or(u64::MAX).min(self.max_buckets))
    }

    /// Returns the count for a new partition in which a compaction places this much.
    pub(crate) fn buckets_for_placement(&self, size: DataSize) -> i32 {
        self.default_buckets.unwrap_or_else(|| to_count(self.needed(size)))
    }

    /// Returns the count for a new partition that one write fills.
    pub(crate) fn buckets_for_batch(&self, size: DataSize) -> i32 {
        self.default_buckets.unwrap_or_else(|| self.rounded_up(size))
    }

    /// Returns a new count if a write is far too large for the buckets that its partition has.
    pub(crate) fn outgrown(&self, size: DataSize, buckets: i32) -> Option<i32> {
        let is_overloaded = self.needed(size) > self.rescale_load_factor.saturating_mul(buckets.unsigned_abs().into());
        let count = self.rounded_up(size);
        (is_overloaded && count > buckets).then_some(count)
    }
}

fn to_count(buckets: u64) -> i32 {
    buckets.try_into().unwrap_or(i32::MAX)
}
