//! Parses the options that say how a table's rows are spread over buckets. `TableConfig` holds the result.

use crate::error::{Result, bail};
use crate::paimon::bucket::{BucketFunction, POSTPONED_BUCKET};
use crate::paimon::options::{Options, keys};

/// Java's bucket modes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum BucketMode {
    /// The hash of the bucket key chooses among this many buckets.
    HashFixed(i32),
    /// Each partition's hash index remembers the bucket of each primary key.
    HashDynamic,
    /// A primary key can move between partitions, so a writer has to find each in the whole table.
    KeyDynamic,
    /// An append table, whose files are all in bucket 0.
    Unaware,
    /// Rows wait in a bucket of their own until a compaction places them.
    Postponed,
}

impl BucketMode {
    pub(crate) fn is_fixed(self) -> bool {
        matches!(self, Self::HashFixed(_))
    }

    /// Returns whether a row's bucket follows from its bucket key and its partition's count.
    pub(crate) fn hashes_keys(self) -> bool {
        matches!(self, Self::HashFixed(_) | Self::Postponed)
    }

    /// Returns whether writers assign keys to buckets.
    pub(crate) fn is_dynamic(self) -> bool {
        matches!(self, Self::HashDynamic | Self::KeyDynamic)
    }

    /// Returns the number of buckets as a manifest entry records it.
    pub(crate) fn total_buckets(self) -> i32 {
        match self {
            Self::HashFixed(buckets) => buckets,
            Self::HashDynamic | Self::KeyDynamic | Self::Unaware => -1,
            Self::Postponed => POSTPONED_BUCKET,
        }
    }
}

#[derive(Debug)]
pub(crate) struct BucketConfig {
    pub mode: BucketMode,
    pub function: BucketFunction,
    /// The columns of `bucket-key`. Without any, the primary key is hashed.
    pub key: Vec<String>,
}

impl BucketConfig {
    pub(super) fn parse(options: &Options, primary_keys: &[String], partition_keys: &[String]) -> Result<Self> {
        let mode = match options.value(&keys::BUCKET)? {
            buckets @ 1.. => BucketMode::HashFixed(buckets),
            -1 if primary_keys.is_empty() => BucketMode::Unaware,
            -1 if partition_keys.iter().all(|key| primary_keys.contains(key)) => BucketMode::HashDynamic,
            -1 => BucketMode::KeyDynamic,
            POSTPONED_BUCKET if primary_keys.is_empty() => bail!(Invalid, "option 'bucket' = '-2' needs a primary key"),
            POSTPONED_BUCKET => BucketMode::Postponed,
            _ => bail!(Invalid, "option 'bucket' must be above 0, -1 for dynamic buckets, or -2 for postponed ones"),
        };
        let functions =
            [("default", BucketFunction::Default), ("mod", BucketFunction::Mod), ("hive", BucketFunction::Hive)];
        Ok(Self {
            mode,
            function: options.choice(&keys::BUCKET_FUNCTION, &functions)?,
            key: options.list(&keys::BUCKET_KEY),
        })
    }
}
