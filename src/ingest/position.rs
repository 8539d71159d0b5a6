//! Defines the position of a record in the input. Every record has one, and `job` stores it with each commit.

use serde::{Deserialize, Serialize};

const CHECKSUM_BITS: u32 = 22;

/// The high bits count the records read so far. The low bits are a checksum of them that tells one input from another.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct InputPosition(pub i64);

impl InputPosition {
    pub(super) fn new(count: i64, checksum: u32) -> Self {
        Self(count << CHECKSUM_BITS | i64::from(checksum >> (32 - CHECKSUM_BITS)))
    }

    /// Returns the number of records up to and including this one.
    pub(super) fn count(self) -> u64 {
        (self.0 >> CHECKSUM_BITS) as u64
    }
}
