//! Lists the snapshots of one branch, and finds the newest one or the one at an instant.
//!
//! A writer that stalls can create its snapshot's file after the table was dropped or rolled back. Such a
//! snapshot is *void*. Its writer deletes it again, and until then the listing leaves it out, so that nobody
//! reads it or builds on it.

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;

use super::catalog::LatestSnapshot;
use super::deletion_marker::DeletionMarker;
use super::hints::Hint;
use super::snapshot::Snapshot;
use super::table::{EARLIEST_HINT, LATEST_HINT, Table, parse_snapshot, with_id};
use crate::error::{ErrorKind, Result, bail};
use crate::storage::{ListedFile, if_found, if_readable};
use crate::tasks::{concurrently, on_heap, read_many};

const MAX_LISTINGS: usize = 100;
const MAX_COMPARISONS: u32 = 7;
/// How many snapshots between the newest file and a server's newest snapshot are taken to exist.
const MAX_UNLISTED: i64 = 1000;

impl Table {
    /// Lists the folder instead of trusting the `LATEST` and `EARLIEST` hints, which can be stale.
    pub(crate) async fn snapshots(&self) -> Result<Snapshots> {
        Snapshots::list(self).await
    }

    pub(crate) async fn latest_snapshot(&self) -> Result<Option<Arc<Snapshot>>> {
        match on_heap(|| self.probe_latest()).await? {
            Some(latest) => Ok(Some(latest)),
            None => Ok(on_heap(|| self.current_snapshots()).await?.1),
        }
    }

    /// Returns a listing with its newest snapshot, which is neither lost nor expired.
    pub(crate) async fn current_snapshots(&self) -> Result<(Snapshots, Option<Arc<Snapshot>>)> {
        let mut previous_newest = None;
        let mut attempts = 0;
        // While the folder is listed and read, writers may commit and expire. A real loss stays the same.
        loop {
            let listed = self.snapshots().await?;
            let failure = match listed.check_hint().and(listed.latest().await) {
                Ok(latest) => return Ok((listed, latest)),
                Err(error) => error,
            };
            attempts += 1;
            let newest = Some((listed.lost_newest(), listed.ids().next_back()));
            if failure.kind() != ErrorKind::NotFound || newest == previous_newest || attempts == MAX_LISTINGS {
                return Err(failure);
            }
            previous_newest = newest;
        }
    }
}

/// The snapshot files that one listing found.
#[derive(Debug)]
pub(crate) struct Snapshots {
    table: Table,
    files: Vec<(i64, ListedFile)>,
    /// What the `LATEST` hint names.
    hint: Option<i64>,
    latest_in_catalog: Option<Arc<Snapshot>>,
    /// The files of void snapshots that lie above the newest one.
    pub void: Vec<ListedFile>,
    pub markers: Vec<DeletionMarker>,
}

impl Snapshots {
    /// Where a server decides which snapshot is the newest, its folder may be behind, but must not be ahead.
    async fn list(table: &Table) -> Result<Self> {
        let mut attempts = 0;
        loop {
            let mut listed = Self::list_folder(table).await?;
            let LatestSnapshot::Known(latest) = table.latest_in_catalog().await? else { return Ok(listed) };
            let in_catalog = latest.as_ref().map_or(0, |latest| latest.id);
            let in_folder = listed.ids().next_back().unwrap_or_default();
            if in_folder <= in_catalog {
                let first = if in_folder == 0 { in_catalog.max(1) } else { in_folder + 1 };
                for id in first.max(in_catalog - MAX_UNLISTED)..=in_catalog {
                    listed.files.push((id, ListedFile::expected(table.snapshot_file(id)?)));
                }
                return Ok(Self { hint: None, latest_in_catalog: latest.map(Arc::from), ..listed });
            }
            attempts += 1;
            if attempts == MAX_COMPARISONS {
                bail!(
                    Damaged,
                    table: table.name,
                    "{} has not committed {} of table {}; if a writer went past the catalog, delete the snapshot files above {in_catalog}",
                    table.catalog,
                    table.snapshot_file(in_folder)?,
                    table.name
                );
            }
            // A commit or a rollback is half done.
            tokio::time::sleep(Duration::from_millis(10 << attempts)).await;
        }
    }

    async fn list_folder(table: &Table) -> Result<Self> {
        let listing = table.branch_root.child("snapshot")?.list().await?;
        let hint = match listing.files.iter().find(|listed| listed.file.name() == LATEST_HINT) {
            Some(hint) => if_readable(table.read_listed(hint, |bytes| Ok(Hint::parse(bytes))).await)?,
            None => None,
        };
        let mut listed = Self {
            table: table.clone(),
            hint: hint.and_then(|hint| hint.0),
            latest_in_catalog: None,
            void: Vec::new(),
            markers: listing.files.iter().filter_map(|listed| DeletionMarker::parse(&listed.file)).collect(),
            files: listing.numbered("snapshot-", ""),
        };
        while table.catalog.version_management().is_none() && on_heap(|| listed.is_newest_void()).await? {
            listed.void.extend(listed.files.pop().map(|(_, file)| file));
        }
        Ok(listed)
    }

    /// Returns whether the newest listed snapshot was written after its table was dropped or rolled back.
    async fn is_newest_void(&self) -> Result<bool> {
        // A writer moves the hint only after it has proved its snapshot.
        let Some(id) = self.ids().next_back().filter(|id| Some(*id) != self.hint) else { return Ok(false) };
        let Some(snapshot) = if_readable(self.get(id).await)? else { return Ok(false) };
        let Some(schema_time) = snapshot.schema_time_millis else { return Ok(false) };
        let schema = async {
            let Some(schemas) = self.table.find_schemas().await? else { return Ok(false) };
            Ok(if_found(schemas.get(snapshot.schema_id).await)?.is_some_and(|found| found.time_millis == schema_time))
        };
        if if_readable(schema.await)? == Some(false) {
            return Ok(true);
        }
        // There is no hint during a rollback, which leaves the newest snapshot in force until it deletes it.
        match &snapshot.parent_identity {
            Some(parent) if self.hint.is_some() => self.was_rolled_back(id - 1, parent).await,
            _ => Ok(false),
        }
    }

    /// Returns whether a rollback has removed the snapshot with this id and identity. Expiry removes the oldest
    /// snapshots first and says so in the `EARLIEST` hint, which tells the two apart.
    pub(crate) async fn was_rolled_back(&self, id: i64, identity: &str) -> Result<bool> {
        let Some(found) = if_readable(self.table.find_snapshot(id).await)? else { return Ok(false) };
        let is_suspect = match (found, self.ids().rfind(|older| *older < id)) {
            (Some(found), _) => found.identity() != identity,
            (None, Some(older)) => self.table.snapshot_file(older)?.head().await?.is_some(),
            (None, None) => false,
        };
        if !is_suspect {
            return Ok(false);
        }
        let earliest = self.table.hint_file(EARLIEST_HINT)?.read_if_exists().await?;
        Ok(earliest.and_then(|bytes| Hint::parse(&bytes).0).is_none_or(|earliest| earliest <= id))
    }

    /// Returns the ids in rising order.
    pub(crate) fn ids(&self) -> impl DoubleEndedIterator<Item = i64> + ExactSizeIterator + Clone + Send + '_ {
        self.files.iter().map(|(id, _)| *id)
    }

    /// The hint is written after its snapshot, so one that names the very next snapshot shows that to be lost.
    pub(crate) fn lost_newest(&self) -> Option<i64> {
        self.hint.filter(|id| *id > 0 && self.ids().next_back().is_none_or(|newest| newest == id - 1))
    }

    fn check_hint(&self) -> Result<()> {
        let Some(id) = self.lost_newest() else { return Ok(()) };
        let file = self.table.snapshot_file(id)?;
        let hint = self.table.hint_file(LATEST_HINT)?;
        bail!(
            NotFound,
            "file {file} is missing, though {hint} names it as the newest snapshot; restore it, or delete that hint to go on without its commit"
        )
    }

    async fn latest(&self) -> Result<Option<Arc<Snapshot>>> {
        let Some(id) = self.ids().next_back() else { return Ok(None) };
        self.get(id).await.map(Some)
    }

    pub(crate) async fn get(&self, id: i64) -> Result<Arc<Snapshot>> {
        if let Some(latest) = self.latest_in_catalog.as_ref().filter(|latest| latest.id == id) {
            return Ok(Arc::clone(latest));
        }
        match (self.files.binary_search_by_key(&id, |(listed, _)| *listed), self.files.first().zip(self.files.last())) {
            (Ok(index), _) if self.files[index].1.is_as_quickly_read() => {
                self.table.read_snapshot(id).await.map(Arc::new)
            }
            (Ok(index), _) => {
                self.table
                    .read_listed(&self.files[index].1, |bytes| {
                        with_id(parse_snapshot(bytes)?, |snapshot| snapshot.id, id)
                    })
                    .await
            }
            (_, Some(((first, _), (last, _)))) if (first..last).contains(&&id) => {
                bail!(
                    NotFound,
                    table: self.table.name,
                    "file {} is missing, though table {} has snapshots before and after it; restore the file",
                    self.table.snapshot_file(id)?,
                    self.table.name
                )
            }
            (_, Some(((first, _), (last, _)))) => {
                bail!(NotFound, table: self.table.name, "table {} has no snapshot {id}; it keeps snapshots {first} to {last}", self.table.name)
            }
            (_, None) => {
                bail!(NotFound, table: self.table.name, "table {} has no snapshot {id}; nothing was ever written to it", self.table.name)
            }
        }
    }

    /// Works like [`Self::get`], for many ids.
    pub(crate) async fn get_all(self: &Arc<Self>, ids: &[i64]) -> Result<Vec<Arc<Snapshot>>> {
        let listed = Arc::clone(self);
        let get = move |id| {
            let listed = Arc::clone(&listed);
            async move { listed.get(id).await }
        };
        read_many(self.table.root.capabilities().low_latency, Vec::from(ids).into_iter().map(get)).try_collect().await
    }

    /// Leaves out snapshots that expire meanwhile.
    pub(crate) async fn all(&self) -> Result<Vec<Arc<Snapshot>>> {
        Ok(concurrently(self.ids().map(|id| async move { if_found(self.get(id).await) }))
            .await?
            .into_iter()
            .flatten()
            .collect())
    }

    /// Returns the newest snapshot that was committed at or before the instant.
    pub(crate) async fn as_of(&self, time_millis: i64) -> Result<Option<Arc<Snapshot>>> {
        let mut candidates = &self.files[..];
        let mut found = None;
        while let Some((id, _)) = candidates.get(candidates.len() / 2) {
            let snapshot = self.get(*id).await?;
            if snapshot.time_millis <= time_millis {
                candidates = &candidates[candidates.len() / 2 + 1..];
                found = Some(snapshot);
            } else {
                candidates = &candidates[..candidates.len() / 2];
            }
        }
        Ok(found)
    }
}
