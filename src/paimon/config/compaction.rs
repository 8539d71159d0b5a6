//! Parses the options that say when files are compacted and how long snapshots are kept. `TableConfig` holds the
//! result.

use std::time::Duration;

use super::changelog::ChangelogConfig;
use crate::error::{Result, bail};
use crate::paimon::options::{ByteSize, Options, keys};
use crate::paimon::types::{Field, Kind};

/// The shape of a keyed bucket's LSM tree.
#[derive(Debug)]
pub(crate) struct LevelConfig {
    /// The number of sorted runs at which a bucket is compacted.
    pub compaction_trigger: usize,
    pub top_level: i32,
}

impl LevelConfig {
    pub(super) fn parse(options: &Options) -> Result<Self> {
        let trigger: u16 = options.value(&keys::COMPACTION_TRIGGER)?;
        let top_level = match options.optional::<u16>(&keys::NUM_LEVELS)? {
            Some(levels) => i32::from(levels) - 1,
            None => trigger.into(),
        };
        Ok(Self { compaction_trigger: trigger.into(), top_level })
    }
}

#[derive(Debug)]
pub(crate) struct CompactionConfig {
    pub max_size_amplification_percent: f64,
    pub size_ratio_percent: f64,
    /// A bucket below this size is always compacted fully.
    pub total_size_threshold: Option<usize>,
    /// So is one with more than this outside its top level.
    pub incremental_size_threshold: Option<usize>,
    /// Whether every write moves its files out of level 0.
    pub forces_up_level_zero: bool,
    pub full_compaction_delta_commits: Option<usize>,
    pub optimization_interval: Option<Duration>,
    /// How many small files of an append table are worth joining.
    pub min_files: usize,
    /// A file of an append table is rewritten once more than this part of its rows is deleted.
    pub delete_ratio_threshold: f64,
    /// Whether a write fails if the compaction after it does.
    pub is_forced: bool,
    /// Whether `sys.compact` rewrites even the files that it could leave as they are.
    pub rewrites_all_files: bool,
    pub changelog: ChangelogConfig,
    pub record_expiry: Option<RecordExpiry>,
}

impl CompactionConfig {
    pub(super) fn parse(options: &Options, fields: &[Field]) -> Result<Self> {
        let size = |spec| Result::<_>::Ok(options.optional(spec)?.map(|ByteSize(bytes)| bytes));
        Ok(Self {
            max_size_amplification_percent: options.value(&keys::MAX_SIZE_AMPLIFICATION)?,
            size_ratio_percent: options.value(&keys::SIZE_RATIO)?,
            total_size_threshold: size(&keys::TOTAL_SIZE_THRESHOLD)?,
            incremental_size_threshold: size(&keys::INCREMENTAL_SIZE_THRESHOLD)?,
            forces_up_level_zero: options.value(&keys::FORCE_UP_LEVEL_ZERO)?,
            full_compaction_delta_commits: options.optional(&keys::FULL_COMPACTION_DELTA_COMMITS)?,
            optimization_interval: options.optional(&keys::OPTIMIZATION_INTERVAL)?,
            min_files: options.value::<usize>(&keys::COMPACTION_MIN_FILES)?.max(2),
            delete_ratio_threshold: options.value(&keys::DELETE_RATIO_THRESHOLD)?,
            is_forced: options.value(&keys::COMMIT_FORCES_COMPACTION)?,
            rewrites_all_files: options.value(&keys::FORCE_REWRITE_ALL_FILES)?,
            changelog: ChangelogConfig::parse(options)?,
            record_expiry: RecordExpiry::parse(options, fields)?,
        })
    }
}

/// Compaction drops the records whose time field is older than this.
#[derive(Debug, Clone)]
pub(crate) struct RecordExpiry {
    pub time_field: Field,
    pub expire_time: Duration,
}

impl RecordExpiry {
    fn parse(options: &Options, fields: &[Field]) -> Result<Option<Self>> {
        let Some(expire_time) = options.optional(&keys::RECORD_EXPIRE_TIME)? else { return Ok(None) };
        let Some(name) = options.text(&keys::RECORD_TIME_FIELD) else {
            bail!(Invalid, "option 'record-level.expire-time' needs 'record-level.time-field' to name a column")
        };
        let is_time = |field: &&Field| {
            matches!(field.kind(), Kind::Int | Kind::BigInt | Kind::Timestamp(_) | Kind::TimestampLtz(_))
        };
        match fields.iter().find(|field| field.name == name).filter(is_time) {
            Some(field) => Ok(Some(Self { time_field: field.clone(), expire_time })),
            None => Err(options.invalid(keys::RECORD_TIME_FIELD.key, "a column of type INT, BIGINT or TIMESTAMP")),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct RetentionConfig {
    pub min_snapshots: usize,
    pub max_snapshots: usize,
    /// How long a snapshot stays after it has been superseded.
    pub time_retained: Duration,
    /// How many snapshots one run drops at most.
    pub expire_limit: usize,
}

impl RetentionConfig {
    pub(super) fn parse(options: &Options) -> Result<Self> {
        Ok(Self {
            time_retained: options.value(&keys::SNAPSHOT_TIME_RETAINED)?,
            min_snapshots: options.value(&keys::SNAPSHOTS_RETAINED_MIN)?,
            max_snapshots: options.optional(&keys::SNAPSHOTS_RETAINED_MAX)?.unwrap_or(usize::MAX),
            expire_limit: options.value(&keys::SNAPSHOT_EXPIRE_LIMIT)?,
        })
    }

    /// This is apart from parsing, because `sys.expire_snapshots` can replace the numbers.
    pub(crate) fn check(&self) -> Result<()> {
        let Self { min_snapshots, max_snapshots, .. } = *self;
        if min_snapshots < 1 || max_snapshots < min_snapshots {
            bail!(
                Invalid,
                "the fewest snapshots to retain ({min_snapshots}) must be at least 1 and not above the most ({max_snapshots}); set 'snapshot.num-retained.min' or retain_min"
            );
        }
        Ok(())
    }

    /// Returns the instant before which a superseded snapshot may go, in milliseconds since 1970.
    pub(crate) fn cutoff_millis(&self) -> i64 {
        let retained = self.time_retained.as_millis().try_into().unwrap_or(i64::MAX);
        chrono::Utc::now().timestamp_millis().saturating_sub(retained)
    }
}
