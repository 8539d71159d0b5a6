//! Parses the options that say what a writer does with rows and how it commits them. `write` applies them.

use std::time::Duration;

use crate::avro::Codec;
use crate::error::Result;
use crate::paimon::options::{ByteSize, Options, keys};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ChangelogProducer {
    None,
    Input,
    FullCompaction,
    Lookup,
}

#[derive(Debug)]
pub(crate) struct WriteConfig {
    /// Whether compaction and expiry are left to another job.
    pub write_only: bool,
    pub buffer_bytes: usize,
    /// The column in which an inserted row says what kind of record it is.
    pub rowkind_field: Option<String>,
    pub ignore_update_before: bool,
    pub primary_key_nullable: bool,
    pub changelog_producer: ChangelogProducer,
    pub delete_forces_changelog: bool,
    pub dynamic_partition_overwrite: bool,
    /// Whether an overwrite puts its files in the top level.
    pub overwrite_upgrade: bool,
    /// Whether deletion vectors are written with 64-bit positions.
    pub bitmap64: bool,
    pub dynamic_bucket_target_rows: u64,
    pub dynamic_bucket_max_buckets: Option<usize>,
    /// An insert looks for a key in other partitions only in the buckets that got a file within this time.
    pub key_index_ttl: Option<Duration>,
    pub commit_user_prefix: Option<String>,
}

impl WriteConfig {
    pub(super) fn parse(options: &Options) -> Result<Self> {
        let producers = [
            ("none", ChangelogProducer::None),
            ("input", ChangelogProducer::Input),
            ("full-compaction", ChangelogProducer::FullCompaction),
            ("lookup", ChangelogProducer::Lookup),
        ];
        let max_buckets: i32 = options.value(&keys::DYNAMIC_BUCKET_MAX_BUCKETS)?;
        Ok(Self {
            write_only: options.value(&keys::WRITE_ONLY)?,
            buffer_bytes: options.value::<ByteSize>(&keys::WRITE_BUFFER_SIZE)?.0,
            rowkind_field: options.text(&keys::ROWKIND_FIELD).map(str::to_owned),
            ignore_update_before: options.value(&keys::IGNORE_UPDATE_BEFORE)?,
            primary_key_nullable: options.value(&keys::PRIMARY_KEY_NULLABLE)?,
            changelog_producer: options.choice(&keys::CHANGELOG_PRODUCER, &producers)?,
            delete_forces_changelog: options.value(&keys::DELETE_FORCES_CHANGELOG)?,
            dynamic_partition_overwrite: options.value(&keys::DYNAMIC_PARTITION_OVERWRITE)?,
            overwrite_upgrade: options.value(&keys::OVERWRITE_UPGRADE)?,
            bitmap64: options.value(&keys::DELETION_VECTORS_BITMAP64)?,
            dynamic_bucket_target_rows: options.value::<u64>(&keys::DYNAMIC_BUCKET_TARGET_ROWS)?.max(1),
            dynamic_bucket_max_buckets: (max_buckets > 0).then_some(max_buckets as usize),
            key_index_ttl: options.optional(&keys::CROSS_PARTITION_INDEX_TTL)?,
            commit_user_prefix: options.text(&keys::COMMIT_USER_PREFIX).map(str::to_owned),
        })
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct ManifestConfig {
    pub codec: Codec,
    pub target_size: usize,
    /// How many small manifests are worth merging.
    pub merge_min_count: usize,
}

impl ManifestConfig {
    pub(super) fn parse(options: &Options) -> Result<Self> {
        let codec = Codec::from_name(options.text_or_default(&keys::MANIFEST_COMPRESSION));
        Ok(Self {
            codec: codec
                .ok_or_else(|| options.invalid(keys::MANIFEST_COMPRESSION.key, "zstd, snappy, deflate or null"))?,
            target_size: options.value::<ByteSize>(&keys::MANIFEST_TARGET_SIZE)?.0,
            merge_min_count: options.value::<usize>(&keys::MANIFEST_MERGE_MIN_COUNT)?.max(2),
        })
    }
}

/// How often a change is tried again when other writers get in its way.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RetryConfig {
    pub max_retries: u32,
    pub min_wait: Duration,
    pub max_wait: Duration,
}

impl RetryConfig {
    pub(crate) fn parse(options: &Options) -> Result<Self> {
        Ok(Self {
            max_retries: options.value(&keys::COMMIT_MAX_RETRIES)?,
            min_wait: options.value(&keys::COMMIT_MIN_RETRY_WAIT)?,
            max_wait: options.value(&keys::COMMIT_MAX_RETRY_WAIT)?,
        })
    }
}
