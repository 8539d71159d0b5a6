//! Parses the options that say which changes a compaction writes to the changelog. `TableConfig` holds the result.

use std::time::Duration;

use crate::error::Result;
use crate::paimon::options::{Options, keys};

#[derive(Debug)]
pub(crate) struct ChangelogConfig {
    /// Whether an update that changes no value is left out.
    pub deduplicates_rows: bool,
    /// The columns whose change alone does not count as one, when rows are deduplicated.
    pub ignored_fields: Vec<String>,
    pub ignores_update_before: bool,
    pub ignores_delete: bool,
    /// How long a streaming writer waits between the full compactions that produce the changelog.
    pub compaction_interval: Option<Duration>,
}

impl ChangelogConfig {
    pub(super) fn parse(options: &Options) -> Result<Self> {
        Ok(Self {
            deduplicates_rows: options.value(&keys::CHANGELOG_ROW_DEDUPLICATE)?,
            ignored_fields: options.list(&keys::CHANGELOG_IGNORED_FIELDS),
            ignores_update_before: options.value(&keys::CHANGELOG_IGNORES_UPDATE_BEFORE)?,
            ignores_delete: options.value(&keys::CHANGELOG_IGNORES_DELETE)?,
            compaction_interval: options.optional(&keys::CHANGELOG_COMPACTION_INTERVAL)?,
        })
    }
}

/// Returns whether an option has compaction look the keys of level 0 up in the older levels.
pub(super) fn asks_for_lookup(options: &Options) -> Result<bool> {
    let producer = options.text_or_default(&keys::CHANGELOG_PRODUCER);
    Ok(producer.trim().eq_ignore_ascii_case("lookup") || options.value(&keys::FORCE_LOOKUP)?)
}
