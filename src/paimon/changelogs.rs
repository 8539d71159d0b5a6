//! Lists and reads the long-lived changelogs of one branch, for expiry and `verify`.
//!
//! Where changelogs are retained for longer than snapshots, an expiring snapshot is copied to `changelog/changelog-N`.
//! Java's streaming readers take that file in its place.

use std::sync::Arc;

use super::config::ChangelogProducer;
use super::schema::TableSchema;
use super::snapshot::Snapshot;
use super::table::{Table, parse_snapshot, with_id};
use crate::error::Result;
use crate::storage::{ListedFile, Location};

/// What a streaming reader takes a snapshot's changes from, and so what its changelog keeps alive.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StreamSource {
    ChangelogFiles,
    /// The data files that the commit wrote, in a table without a changelog producer.
    DataFiles,
}

impl StreamSource {
    pub(crate) fn of(schema: &Arc<TableSchema>) -> Result<Self> {
        let has_producer = schema.config().write()?.changelog_producer != ChangelogProducer::None;
        Ok(if has_producer { Self::ChangelogFiles } else { Self::DataFiles })
    }
}

/// A changelog's file that a listing found.
pub(crate) struct ListedChangelog {
    pub id: i64,
    listed: ListedFile,
}

impl ListedChangelog {
    pub(crate) fn file(&self) -> &Location {
        &self.listed.file
    }
}

impl Table {
    /// Also holds the `EARLIEST` and `LATEST` hints of the changelogs.
    pub(crate) fn changelog_folder(&self) -> Result<Location> {
        self.branch_root.child("changelog")
    }

    /// Returns the changelogs by rising id.
    pub(crate) async fn changelogs(&self) -> Result<Vec<ListedChangelog>> {
        let files = self.changelog_folder()?.list().await?.numbered("changelog-", "");
        Ok(files.into_iter().map(|(id, listed)| ListedChangelog { id, listed }).collect())
    }

    pub(crate) async fn read_changelog(&self, changelog: &ListedChangelog) -> Result<Arc<Snapshot>> {
        let parse = |bytes: &[u8]| with_id(parse_snapshot(bytes)?, |snapshot| snapshot.id, changelog.id);
        self.read_listed(&changelog.listed, parse).await
    }

    pub(crate) async fn write_changelog(&self, snapshot: &Snapshot) -> Result<()> {
        self.changelog_folder()?.child(&format!("changelog-{}", snapshot.id))?.write(snapshot.to_json()?).await
    }
}
