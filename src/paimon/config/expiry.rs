//! Parses the options that say what else goes or stays when snapshots expire: changelogs, consumers and empty folders.
//! `write::maintenance` applies them.

use std::time::Duration;

use super::compaction::RetentionConfig;
use crate::error::{Result, bail};
use crate::paimon::options::{Options, keys};

#[derive(Debug, Clone, Copy)]
pub(crate) struct ExpiryConfig {
    /// Set where changelogs outlive their snapshots. Its counts include the snapshots that the table still has.
    pub changelogs: Option<RetentionConfig>,
    /// Whether a snapshot stays until every consumer has read it. If not, its changelog does.
    pub consumers_hold_snapshots: bool,
    /// How long a consumer stays after it has last recorded its progress.
    pub consumer_lifetime: Option<Duration>,
    pub cleans_empty_folders: bool,
}

impl ExpiryConfig {
    pub(super) fn parse(options: &Options) -> Result<Self> {
        let changelogs = changelog_retention(options)?;
        Ok(Self {
            changelogs,
            consumers_hold_snapshots: changelogs.is_none() || !options.value::<bool>(&keys::CONSUMER_CHANGELOG_ONLY)?,
            consumer_lifetime: options.optional(&keys::CONSUMER_EXPIRATION_TIME)?,
            cleans_empty_folders: options.value(&keys::CLEAN_EMPTY_DIRECTORIES)?,
        })
    }
}

/// Each of the three options defaults to its counterpart for snapshots.
fn changelog_retention(options: &Options) -> Result<Option<RetentionConfig>> {
    let specs = [&keys::CHANGELOGS_RETAINED_MIN, &keys::CHANGELOGS_RETAINED_MAX, &keys::CHANGELOG_TIME_RETAINED];
    if !specs.iter().any(|spec| options.is_set(spec)) {
        return Ok(None);
    }
    let snapshots = RetentionConfig::parse(options)?;
    let min = options.optional(&keys::CHANGELOGS_RETAINED_MIN)?.unwrap_or(snapshots.min_snapshots);
    let max = options.optional(&keys::CHANGELOGS_RETAINED_MAX)?.unwrap_or(snapshots.max_snapshots);
    let time_retained = options.optional(&keys::CHANGELOG_TIME_RETAINED)?.unwrap_or(snapshots.time_retained);
    if min < 1 || max < min {
        bail!(
            Invalid,
            "the fewest changelogs to retain ({min}) must be at least 1 and not above the most ({max}); set 'changelog.num-retained.min' or 'changelog.num-retained.max'"
        );
    }
    let outlive_snapshots =
        min > snapshots.min_snapshots || max > snapshots.max_snapshots || time_retained > snapshots.time_retained;
    Ok(outlive_snapshots.then_some(RetentionConfig {
        min_snapshots: min,
        max_snapshots: max,
        time_retained,
        ..snapshots
    }))
}
