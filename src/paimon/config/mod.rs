//! A table's options as typed values. `TableSchema::config` parses them once for each schema.
//!
//! Each section is parsed by itself, and fails only for those who ask for it. So a bad option for writers does not
//! stop a query, and a table with any bad option can still be listed and altered.

mod buckets;
mod changelog;
mod compaction;
mod files;
mod merging;
mod writing;

pub(crate) use buckets::{BucketConfig, BucketMode};
pub(crate) use changelog::ChangelogConfig;
pub(crate) use compaction::{CompactionConfig, LevelConfig, RecordExpiry, RetentionConfig};
pub(crate) use files::{FileConfig, LayoutConfig, ParquetConfig, StatsMode};
pub(crate) use merging::{AggregateConfig, Aggregates, MergeConfig, MergeEngine, NullKeyStrategy, SequenceGroup};
pub(crate) use writing::{ChangelogProducer, ManifestConfig, RetryConfig, WriteConfig};

use super::options::{AppliesTo, Options, keys};
use super::types::Field;
use crate::error::{Error, Result};

#[derive(Debug)]
pub(crate) struct TableConfig {
    buckets: Result<BucketConfig>,
    merge: Result<MergeConfig>,
    aggregates: Result<Aggregates>,
    levels: Result<LevelConfig>,
    asks_for_lookup: Result<bool>,
    layout: Result<LayoutConfig>,
    files: Result<FileConfig>,
    write: Result<WriteConfig>,
    manifests: Result<ManifestConfig>,
    retries: Result<RetryConfig>,
    compaction: Result<CompactionConfig>,
    retention: Result<RetentionConfig>,
}

impl TableConfig {
    pub(crate) fn parse(
        options: &Options,
        fields: &[Field],
        primary_keys: &[String],
        partition_keys: &[String],
    ) -> Self {
        let buckets = BucketConfig::parse(options, primary_keys, partition_keys);
        let applies = |key: &str| match keys::find(key).map(|spec| (spec, spec.applies_to)) {
            None | Some((_, AppliesTo::AnyTable)) => true,
            Some((_, AppliesTo::KeyedTables)) => !primary_keys.is_empty(),
            Some((_, AppliesTo::AppendTables)) => primary_keys.is_empty(),
            Some((_, AppliesTo::DynamicBuckets)) => buckets.as_ref().is_ok_and(|buckets| buckets.mode.is_dynamic()),
            Some((spec, AppliesTo::ItsColumn)) => fields.iter().any(|field| spec.wildcard_in(key) == Some(&field.name)),
        };
        let mut options = options.clone();
        options.0.retain(|key, _| applies(key));
        let options = &options;
        Self {
            buckets,
            merge: MergeConfig::parse(options, primary_keys),
            aggregates: Aggregates::parse(options),
            levels: LevelConfig::parse(options),
            asks_for_lookup: changelog::asks_for_lookup(options),
            layout: LayoutConfig::parse(options),
            files: FileConfig::parse(options, primary_keys),
            write: WriteConfig::parse(options),
            manifests: ManifestConfig::parse(options),
            retries: RetryConfig::parse(options),
            compaction: CompactionConfig::parse(options, fields),
            retention: RetentionConfig::parse(options),
        }
    }

    /// Refuses a bad value in any section.
    pub(crate) fn check(&self) -> Result<()> {
        self.buckets()?;
        if !self.merge()?.engine.picks_a_stored_row() {
            self.aggregates()?;
        }
        self.levels()?;
        self.needs_lookup()?;
        self.layout()?;
        self.files()?;
        self.write()?;
        self.manifests()?;
        self.retries()?;
        self.compaction()?;
        self.retention()?.check()
    }

    pub(crate) fn bucket_mode(&self) -> Result<BucketMode> {
        Ok(self.buckets()?.mode)
    }

    pub(crate) fn buckets(&self) -> Result<&BucketConfig> {
        self.buckets.as_ref().map_err(Error::clone)
    }

    pub(crate) fn merge(&self) -> Result<&MergeConfig> {
        self.merge.as_ref().map_err(Error::clone)
    }

    pub(crate) fn aggregates(&self) -> Result<&Aggregates> {
        self.aggregates.as_ref().map_err(Error::clone)
    }

    pub(crate) fn levels(&self) -> Result<&LevelConfig> {
        self.levels.as_ref().map_err(Error::clone)
    }

    /// Returns whether a compaction of level 0 looks its keys up in the older levels.
    pub(crate) fn needs_lookup(&self) -> Result<bool> {
        Ok(self.merge()?.levels_are_merged() || self.asks_for_lookup.clone()?)
    }

    /// Returns whether a record above level 0 stands for all records of its key in the older levels, which readers
    /// must then pass over. Where the newest record wins anyway, or the older ones are gone, that needs no rule.
    pub(crate) fn newer_levels_shadow_older(&self) -> Result<bool> {
        let merge = self.merge()?;
        let newest_record_wins = merge.engine.picks_a_stored_row() && merge.sequence_fields.is_empty();
        Ok(!newest_record_wins && !merge.levels_are_merged() && self.needs_lookup()?)
    }

    pub(crate) fn layout(&self) -> Result<&LayoutConfig> {
        self.layout.as_ref().map_err(Error::clone)
    }

    pub(crate) fn files(&self) -> Result<&FileConfig> {
        self.files.as_ref().map_err(Error::clone)
    }

    pub(crate) fn write(&self) -> Result<&WriteConfig> {
        self.write.as_ref().map_err(Error::clone)
    }

    pub(crate) fn manifests(&self) -> Result<&ManifestConfig> {
        self.manifests.as_ref().map_err(Error::clone)
    }

    pub(crate) fn retries(&self) -> Result<&RetryConfig> {
        self.retries.as_ref().map_err(Error::clone)
    }

    pub(crate) fn compaction(&self) -> Result<&CompactionConfig> {
        self.compaction.as_ref().map_err(Error::clone)
    }

    pub(crate) fn retention(&self) -> Result<&RetentionConfig> {
        self.retention.as_ref().map_err(Error::clone)
    }
}
