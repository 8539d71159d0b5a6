//! Completes a write to a table with `bucket` = -2, once its files show which partitions it has and how large they
//! are. `commit_builder` calls it before the commit.
//!
//! A new partition is first written as one bucket, and written again only if its size asks for more. Whatever this
//! module commits on the way is a concurrent change to the write, which `conflicts` then numbers its rows above.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::context::WriteMode;
use super::data_files::FileFactory;
use super::fanout_writer::Written;
use super::postpone::{bucket_counts, place_before_write, sizes_by_partition};
use super::redistribute::{Redistribution, Source};
use super::rescale::rescale;
use super::routing::{BucketCounts, Routing};
use crate::error::Result;
use crate::paimon::bucket::{POSTPONED_BUCKET, POSTPONED_WRITER};
use crate::paimon::manifest::ManifestEntry;
use crate::paimon::manifest_io::Entries;
use crate::view::TableState;

pub(super) struct PostponedWrite<'a> {
    /// The state that the files were written on.
    pub state: &'a TableState,
    pub factory: &'a Arc<FileFactory>,
    pub mode: WriteMode,
    pub routing: &'a Routing,
}

impl PostponedWrite<'_> {
    /// Returns the files to commit in place of the written ones.
    pub(super) async fn complete(&self, written: Written) -> Result<Written> {
        let partitions: HashSet<_> = written.files.iter().map(|file| file.partition.clone()).collect();
        let stored = if self.mode == WriteMode::Append {
            self.state.live_entries_of(&partitions, |_| true).await?
        } else {
            Entries::new()
        };
        if *self.routing == Routing::Postponed {
            return self.queue_behind(stored, written).await;
        }

        let config = self.state.schema.config().postpone()?;
        let sizes = sizes_by_partition(&written.files);
        let mut counts = bucket_counts(&stored)?;
        // Any other write has read the table, and so has had all postponed records placed before it began.
        if *self.routing == Routing::Insert {
            let mut latest = self.state.clone();
            let postponed = stored.iter().filter(|file| file.bucket == POSTPONED_BUCKET);
            let waiting: HashSet<_> = postponed.map(|file| file.partition.clone()).collect();
            if !waiting.is_empty() {
                latest = place_before_write(latest, &waiting, &self.factory.context).await?;
                counts.extend(bucket_counts(&latest.live_entries_of(&waiting, |_| true).await?)?);
            }
            let outgrown: BucketCounts = counts
                .iter()
                .filter_map(|(partition, count)| Some((partition.clone(), config.outgrown(sizes[partition], *count)?)))
                .collect();
            if !outgrown.is_empty() {
                rescale(latest, &outgrown, &self.factory.context).await?;
                counts.extend(outgrown);
            }
        }
        for (partition, size) in sizes {
            counts.entry(partition).or_insert_with(|| config.buckets_for_batch(size));
        }
        self.with_counts(written, counts).await
    }

    /// Writes those partitions again whose files are for another bucket count.
    async fn with_counts(&self, mut written: Written, counts: BucketCounts) -> Result<Written> {
        let is_misplaced = |file: &mut Arc<ManifestEntry>| counts[&file.partition] != file.total_buckets;
        let data: Entries = written.files.extract_if(.., is_misplaced).collect();
        let changelog: Entries = written.changelog.extract_if(.., is_misplaced).collect();
        if data.is_empty() {
            return Ok(written);
        }
        // The changelog has all of the input, where a data file has only the last record of each key.
        let input = if changelog.is_empty() { data } else { changelog };
        let mut redistribution = Redistribution::new(self.state, self.factory, self.mode, counts).await?;
        redistribution.replay(&input, Source::Staged).await?;
        let again = redistribution.finish().await?;
        written.files.extend(again.files);
        written.changelog.extend(again.changelog);
        Ok(written)
    }

    /// Makes sure that new postponed files are placed after the stored ones. Java keeps the order only among the files
    /// of one writer, by their creation times. So those of other writers are placed now.
    async fn queue_behind(&self, mut stored: Entries, mut written: Written) -> Result<Written> {
        stored.retain(|file| file.bucket == POSTPONED_BUCKET);
        let (own, foreign): (Entries, Entries) =
            stored.into_iter().partition(|file| file.file_name.contains(POSTPONED_WRITER));
        let waiting: HashSet<_> = foreign.iter().map(|file| file.partition.clone()).collect();
        if !waiting.is_empty() {
            place_before_write(self.state.clone(), &waiting, &self.factory.context).await?;
        }
        // The clock of an earlier write may have been ahead of this one's.
        let mut newest = HashMap::new();
        for file in own {
            let time = newest.entry(file.partition.clone()).or_default();
            *time = file.creation_time.max(*time);
        }
        for file in &mut written.files {
            let time: &mut Option<i64> = newest.entry(file.partition.clone()).or_default();
            *time = file.creation_time.max(time.map(|time| time.saturating_add(1)));
            Arc::make_mut(file).creation_time = *time;
        }
        Ok(written)
    }
}
