//! Parses the options that say when a partition is done or has expired, and how its values give a time.
//! `write::maintenance` applies them.

use std::time::Duration;

use crate::error::{Result, bail, error};
use crate::paimon::options::{Options, keys};
use crate::paimon::partition_time::{Formatter, PartitionTimeExtractor};

#[derive(Debug, Default)]
pub(crate) struct PartitionConfig {
    /// `None` for a table whose partitions never expire.
    pub expiry: Option<PartitionExpiryConfig>,
    /// Set if every written partition has to stand for a time.
    pub required_time: Option<PartitionTimeExtractor>,
    /// Whether a job that ends leaves a `_SUCCESS` file in each partition that it has written.
    pub marks_done: bool,
}

impl PartitionConfig {
    pub(super) fn parse(options: &Options, partition_keys: &[String]) -> Result<Self> {
        if partition_keys.is_empty() {
            return Ok(Self::default());
        }
        let marks_done = options.value(&keys::MARK_DONE_AT_END_OF_INPUT)?;
        if marks_done
            && let Some(action) = options.list(&keys::MARK_DONE_ACTION).iter().find(|action| *action != "success-file")
        {
            bail!(
                Unsupported,
                "option 'partition.mark-done-action' = '{action}' is not supported; use 'success-file', or write the table with Java Paimon"
            );
        }
        Ok(Self { expiry: PartitionExpiryConfig::parse(options)?, required_time: required_time(options)?, marks_done })
    }
}

/// What a partition's age is counted from.
#[derive(Debug)]
pub(crate) enum ExpiryStrategy {
    /// The time that its values stand for.
    ValuesTime(PartitionTimeExtractor),
    /// The time when its newest file was written.
    UpdateTime,
}

#[derive(Debug)]
pub(crate) struct PartitionExpiryConfig {
    pub expiration_time: Duration,
    pub strategy: ExpiryStrategy,
    pub check_interval: Duration,
    /// Whether a job also checks when its input ends.
    pub checks_at_end_of_input: bool,
    /// How many partitions one check drops at most.
    pub max_partitions: usize,
    /// How many partitions one snapshot drops at most.
    pub batch_size: usize,
}

impl PartitionExpiryConfig {
    fn parse(options: &Options) -> Result<Option<Self>> {
        let Some(expiration_time) = options.optional(&keys::PARTITION_EXPIRATION_TIME)? else { return Ok(None) };
        let strategy = match options.text_or_default(&keys::PARTITION_EXPIRATION_STRATEGY) {
            "values-time" => ExpiryStrategy::ValuesTime(time_extractor(options)?),
            "update-time" => ExpiryStrategy::UpdateTime,
            other => bail!(
                Unsupported,
                "option 'partition.expiration-strategy' = '{other}' is not supported; use 'values-time' or 'update-time', or write the table with Java Paimon"
            ),
        };
        let batch_size: Option<i32> = options.optional(&keys::PARTITION_EXPIRATION_BATCH_SIZE)?;
        Ok(Some(Self {
            expiration_time,
            strategy,
            check_interval: options.value(&keys::PARTITION_EXPIRATION_CHECK_INTERVAL)?,
            checks_at_end_of_input: options.value(&keys::END_INPUT_CHECK_PARTITION_EXPIRE)?,
            max_partitions: options.value(&keys::PARTITION_EXPIRATION_MAX_NUM)?,
            batch_size: batch_size.filter(|size| *size > 0).map_or(usize::MAX, |size| size as usize),
        }))
    }
}

fn required_time(options: &Options) -> Result<Option<PartitionTimeExtractor>> {
    let has_format =
        options.is_set(&keys::PARTITION_TIMESTAMP_PATTERN) || options.is_set(&keys::PARTITION_TIMESTAMP_FORMATTER);
    if !has_format || !options.value::<bool>(&keys::PARTITION_TIMESTAMP_STRICT)? {
        return Ok(None);
    }
    time_extractor(options).map(Some)
}

fn time_extractor(options: &Options) -> Result<PartitionTimeExtractor> {
    let formatter = |pattern: &str| {
        Formatter::new(pattern).map_err(|reason| {
            error!(
                Unsupported,
                "option 'partition.timestamp-formatter' = '{pattern}' is not supported, because {reason}; write it with yyyy, MM, dd, HH, mm, ss and SSS, or write the table with Java Paimon"
            )
        })
    };
    Ok(PartitionTimeExtractor {
        pattern: options.text(&keys::PARTITION_TIMESTAMP_PATTERN).map(str::to_owned),
        formatter: options.text(&keys::PARTITION_TIMESTAMP_FORMATTER).map(formatter).transpose()?,
    })
}
