//! Finds the snapshot and the files that a table's `scan.*` options choose, as Java's batch scan does.
//! Only queries come here. Writes, maintenance and publication work on the newest snapshot, whatever the options say.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;

use super::build::{Levels, PartitionFilter};
use super::model::View;
use super::state::TableState;
use crate::error::{Result, bail};
use crate::paimon::bucket::POSTPONED_BUCKET;
use crate::paimon::config::{BucketMode, ScanConfig, ScanStart};
use crate::paimon::manifest::ManifestEntry;
use crate::paimon::snapshot::{CommitKind, Snapshot};
use crate::paimon::snapshots::Snapshots;

/// What a query reads of one branch.
#[derive(Debug)]
pub(crate) struct Selection {
    pub state: TableState,
    bucket: Option<i32>,
    files_created_since: Option<i64>,
    reads_level_zero: bool,
    reads_postponed: bool,
}

impl Selection {
    /// Selects from exactly this state, whichever version the options name.
    pub(crate) fn at(state: TableState, config: &ScanConfig) -> Self {
        let ScanConfig { bucket, reads_level_zero, reads_postponed, .. } = *config;
        Self { state, bucket, files_created_since: None, reads_level_zero, reads_postponed }
    }

    /// Selects from the version that the options name. Snapshots after `latest` play no part.
    pub(crate) async fn of_options(latest: TableState, config: &ScanConfig) -> Result<Self> {
        let selected = Self::at(latest, config).starting_from(&config.start).await;
        match config.pinned_by {
            Some(option) => selected.map_err(|error| error.context(format_args!("option '{option}'"))),
            None => selected,
        }
    }

    async fn starting_from(mut self, start: &ScanStart) -> Result<Self> {
        if *start == ScanStart::Latest {
            return Ok(self);
        }
        let table = self.state.table.clone();
        let history = History { listed: table.snapshots().await?, newest: self.state.snapshot.clone() };
        let snapshot = match start {
            ScanStart::Latest => None,
            ScanStart::Compacted(delta_commits) => history.last_compaction(*delta_commits).await?,
            ScanStart::Snapshot(id) => Some(history.listed.get(*id).await?),
            ScanStart::Tag(name) => Some(table.tag(name).await?),
            ScanStart::Watermark(watermark) => Some(history.at_watermark(*watermark).await?),
            ScanStart::Version(name) => {
                let watermark = name.strip_prefix("watermark-").and_then(|number| number.parse().ok());
                Some(match (table.find_tag(name).await?, watermark, name.parse()) {
                    (Some(tag), ..) => tag,
                    (None, Some(watermark), _) => history.at_watermark(watermark).await?,
                    (None, None, Ok(id)) => history.listed.get(id).await?,
                    (None, None, Err(_)) => table.tag(name).await?,
                })
            }
            ScanStart::Timestamp(millis) => match history.as_of(*millis).await? {
                None => bail!(NotFound, "the table keeps no snapshot from that time or earlier; reset the option"),
                found => found,
            },
            ScanStart::FilesCreatedSince(millis) => {
                self.files_created_since = Some(*millis);
                None
            }
            ScanStart::CreatedSince(millis) => {
                let first = history.first_since(*millis).await?;
                self.files_created_since = first.is_none().then_some(*millis);
                first
            }
        };
        self.state.snapshot = snapshot.or(self.state.snapshot);
        Ok(self)
    }

    /// Returns a view with at least the partitions that the filter accepts, but for those in `taken`.
    pub(crate) async fn view(
        &self,
        levels: Levels,
        filter: Option<&dyn PartitionFilter>,
        taken: &HashSet<Bytes>,
    ) -> Result<Arc<View>> {
        let state = &self.state;
        if self.reads_postponed && levels == Levels::Readable {
            self.check_nothing_is_postponed(filter).await?;
        }
        let levels = if self.reads_level_zero && levels == Levels::Readable { Levels::All } else { levels };
        let view = state.view_where(levels, filter).await?;
        let is_selected = |file: &ManifestEntry| {
            let is_recent = |since| file.creation_millis().is_none_or(|created| created >= since);
            !taken.contains(&file.partition)
                && self.bucket.is_none_or(|bucket| bucket == file.bucket)
                && self.files_created_since.is_none_or(is_recent)
        };
        let files = view.files.iter().filter_map(|file| file.entry());
        if files.clone().all(|file| is_selected(file)) {
            return Ok(view);
        }
        let selected = state.view_of_entries(files.filter(|file| is_selected(file)).cloned().collect()).await?;
        Ok(Arc::new(View { total_files: view.total_files, ..selected }))
    }

    /// Postponed files are not sorted, so a scan cannot merge them.
    async fn check_nothing_is_postponed(&self, filter: Option<&dyn PartitionFilter>) -> Result<()> {
        if self.state.schema.config().bucket_mode()? != BucketMode::Postponed {
            return Ok(());
        }
        let view = self.state.view_where(Levels::Stored, filter).await?;
        if view.buckets_in(filter)?.contains(&POSTPONED_BUCKET) {
            bail!(
                Unsupported,
                "option 'postpone.merge-on-read' = 'true' is not supported while rows wait for a bucket; run CALL sys.compact first, or reset the option to read without them"
            );
        }
        Ok(())
    }
}

impl View {
    /// Returns the numbers of the buckets in the partitions that the filter accepts.
    pub(crate) fn buckets_in(&self, filter: Option<&dyn PartitionFilter>) -> Result<Vec<i32>> {
        let partitions: Vec<_> = self.buckets.iter().map(|bucket| &bucket.partition).collect();
        let accepted = match filter {
            Some(filter) => filter.partitions(&partitions, &self.partition_fields)?,
            None => vec![true; partitions.len()],
        };
        Ok(self
            .buckets
            .iter()
            .zip(accepted)
            .filter(|(_, accepted)| *accepted)
            .map(|(bucket, _)| bucket.number)
            .collect())
    }
}

/// The snapshots up to the one that the query has pinned, so that all its scans choose the same.
struct History {
    listed: Snapshots,
    newest: Option<Arc<Snapshot>>,
}

impl History {
    fn ids(&self) -> Vec<i64> {
        self.listed.ids().filter(|id| self.newest.as_ref().is_some_and(|newest| *id <= newest.id)).collect()
    }

    async fn as_of(&self, millis: i64) -> Result<Option<Arc<Snapshot>>> {
        match &self.newest {
            Some(newest) if newest.time_millis > millis => self.listed.as_of(millis).await,
            newest => Ok(newest.clone()),
        }
    }

    /// Returns the first snapshot at or after the time, if the one before it is kept and so shows that none is missed.
    async fn first_since(&self, millis: i64) -> Result<Option<Arc<Snapshot>>> {
        match self.as_of(millis.saturating_sub(1)).await? {
            Some(before) if self.ids().contains(&(before.id + 1)) => self.listed.get(before.id + 1).await.map(Some),
            _ => Ok(None),
        }
    }

    async fn last_compaction(&self, delta_commits: i64) -> Result<Option<Arc<Snapshot>>> {
        for id in self.ids().into_iter().rev() {
            let snapshot = self.listed.get(id).await?;
            // Batch jobs commit with the highest identifier.
            let is_due = snapshot.commit_identifier % delta_commits == 0 || snapshot.commit_identifier == i64::MAX;
            if snapshot.commit_kind == CommitKind::Compact && is_due {
                return Ok(Some(snapshot));
            }
        }
        Ok(None)
    }

    /// Follows Java's binary search step by step, since that decides among snapshots with the very same watermark.
    async fn at_watermark(&self, watermark: i64) -> Result<Arc<Snapshot>> {
        let mut snapshots = self.listed.all().await?;
        // Engines without watermarks record the lowest number. Once a snapshot has one, all later ones inherit it.
        snapshots.retain(|snapshot| {
            snapshot.watermark > Some(i64::MIN) && self.newest.as_ref().is_some_and(|newest| snapshot.id <= newest.id)
        });
        let mut found = snapshots.first().filter(|first| first.watermark >= Some(watermark));
        let mut candidates = if found.is_some() { &[] } else { &snapshots[..] };
        while !candidates.is_empty() {
            let middle = (candidates.len() - 1) / 2;
            let snapshot = &candidates[middle];
            if snapshot.watermark < Some(watermark) {
                candidates = &candidates[middle + 1..];
                continue;
            }
            found = Some(snapshot);
            candidates = if snapshot.watermark == Some(watermark) { &[] } else { &candidates[..middle] };
        }
        match found {
            Some(snapshot) => Ok(Arc::clone(snapshot)),
            None => bail!(NotFound, "no snapshot has reached watermark {watermark}; reset the option"),
        }
    }
}
