//! Writes the changelog of the `lookup` and `full-compaction` producers. `keyed` and `reconcile` call it when they move
//! records into the levels that Java's streaming readers take as already logged.

use std::sync::Arc;

use futures::TryStreamExt;

use crate::error::Result;
use crate::merge::{FileRole, Intent, Merge, RowsByFile, Section, SortedFile};
use crate::paimon::config::{ChangelogProducer, TableConfig};
use crate::paimon::manifest::ManifestEntry;
use crate::paimon::manifest_io::Entries;
use crate::tasks::read_ahead;
use crate::view::BucketId;
use crate::write::data_files::{FileFactory, Purpose, RollingWriter};

/// Returns the lowest level whose records are in the changelog, or `None` if compaction produces none.
pub(in crate::write) fn first_logged_level(config: &TableConfig) -> Result<Option<i32>> {
    Ok(match config.write()?.changelog_producer {
        ChangelogProducer::None | ChangelogProducer::Input => None,
        ChangelogProducer::Lookup => Some(1),
        ChangelogProducer::FullCompaction => Some(config.levels()?.top_level),
    })
}

/// Writes the changes of one bucket.
pub(super) struct ChangelogWriter {
    writer: RollingWriter,
    first_logged_level: i32,
}

impl ChangelogWriter {
    /// Returns `None` if moving the records of this file's bucket to `level` produces no changelog.
    pub(super) fn new(factory: &Arc<FileFactory>, file: &ManifestEntry, level: i32) -> Result<Option<Self>> {
        let first_logged_level = first_logged_level(factory.schema.config())?.filter(|logged| level >= *logged);
        Ok(first_logged_level.map(|first_logged_level| {
            let mut writer = factory.writer(&BucketId::of(file), file.total_buckets, Purpose::Changelog, 0);
            writer.set_level(level);
            Self { writer, first_logged_level }
        }))
    }

    /// Writes what the section's unlogged files change. The rows in `dropped` count as absent, and `is_new` marks the
    /// files that a write with this intent is about to add.
    pub(super) async fn write(
        &mut self,
        merge: &Merge,
        section: &Section,
        dropped: &RowsByFile,
        is_new: &[bool],
        intent: Intent,
    ) -> Result<()> {
        let role = |(file, is_new): (&Arc<SortedFile>, &bool)| match file.level {
            _ if *is_new => FileRole::New,
            level if level < self.first_logged_level => FileRole::Unlogged,
            _ => FileRole::Logged,
        };
        let roles: Vec<_> = section.files.iter().zip(is_new).map(role).collect();
        let is_unlogged: Vec<_> = roles.iter().map(|role| *role != FileRole::Logged).collect();
        if !is_unlogged.contains(&true) {
            return Ok(());
        }
        let rows = merge.rows_overlapping(section, &is_unlogged).await?;
        let rows = rows.into_iter().zip(dropped).map(|(rows, dropped)| rows - dropped).collect();
        let mut changes = read_ahead(merge.changes(section, rows, roles, intent)?);
        while let Some(batch) = changes.try_next().await? {
            self.writer.write(&batch).await?;
        }
        Ok(())
    }
}

/// Returns the changelog files, if there was a writer.
pub(super) async fn finish(changelog: Option<ChangelogWriter>) -> Result<Entries> {
    match changelog {
        Some(changelog) => changelog.writer.finish().await,
        None => Ok(Entries::new()),
    }
}
