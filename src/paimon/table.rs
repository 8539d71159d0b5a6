//! One branch of a table in storage: its schemas, snapshots and tags.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::position_by_id;
use super::schema::TableSchema;
use super::snapshot::Snapshot;
use super::snapshots::Snapshots;
use crate::cache::{Cache, Fingerprint, Weigh};
use crate::error::{Error, ErrorKind, Result, Suggestion, bail, error};
use crate::storage::{Listed, Location, if_found};
use crate::tasks::concurrently;

pub(crate) const MAIN_BRANCH: &str = "main";
pub(crate) const LATEST_HINT: &str = "LATEST";
pub(crate) const EARLIEST_HINT: &str = "EARLIEST";
const DROP_MARKER: &str = "DROPPED";
/// The largest schema, snapshot or tag file. A schema of 10,000 columns takes one MiB.
const MOST_JSON_BYTES: u64 = 16 << 20;

/// A handle that holds no state of the table, so that it never goes stale.
#[derive(Debug, Clone)]
pub(crate) struct Table {
    /// The name in messages.
    pub name: Arc<str>,
    pub root: Location,
    /// Holds `schema`, `snapshot` and `tag`. For the main branch it is the root.
    pub branch_root: Location,
    pub cache: Arc<Cache>,
    /// Options that every schema read through this handle has in place of its own.
    overrides: Arc<BTreeMap<String, String>>,
}

impl Table {
    pub(crate) fn new(name: &str, root: Location, cache: Arc<Cache>) -> Self {
        Self { name: name.into(), branch_root: root.clone(), root, cache, overrides: Arc::default() }
    }

    /// A handle to write through. Altering through it would store the overrides.
    pub(crate) fn overridden(&self, options: &BTreeMap<String, String>) -> Self {
        Self { overrides: Arc::new(options.clone()), ..self.clone() }
    }

    /// Makes the error name this table, unless it does.
    pub(crate) fn name_in(&self, error: Error) -> Error {
        let name = format!("table {}", self.name);
        if error.to_string().contains(&name) { error } else { error.context(name) }
    }

    pub(crate) fn is_main(&self) -> bool {
        self.root == self.branch_root
    }

    pub(crate) fn on_branch(&self, branch: &str) -> Result<Self> {
        let table = self.name.split("$branch_").next().unwrap_or_default();
        if branch == MAIN_BRANCH {
            return Ok(Self::new(table, self.root.clone(), Arc::clone(&self.cache)));
        }
        let branch_root = self.root.child("branch")?.child(&format!("branch-{branch}"))?;
        Ok(Self { name: format!("{table}$branch_{branch}").into(), branch_root, ..self.clone() })
    }

    /// The names of all branches but the main one.
    pub(crate) async fn branches(&self) -> Result<Vec<String>> {
        let folders = self.root.child("branch")?.list().await?.folders;
        let mut names: Vec<_> =
            folders.iter().filter_map(|folder| folder.strip_prefix("branch-")).map(str::to_owned).collect();
        names.sort();
        Ok(names)
    }

    pub(crate) fn schema_file(&self, id: i64) -> Result<Location> {
        self.branch_root.descend(&format!("schema/schema-{id}"))
    }

    pub(crate) fn snapshot_file(&self, id: i64) -> Result<Location> {
        self.branch_root.descend(&format!("snapshot/snapshot-{id}"))
    }

    pub(crate) fn tag_file(&self, name: &str) -> Result<Location> {
        self.branch_root.child("tag")?.child(&format!("tag-{name}"))
    }

    /// Java starts its search for snapshots at the `LATEST` and `EARLIEST` hints, and parses them untrimmed.
    pub(crate) async fn write_hint(&self, name: &str, snapshot_id: i64) -> Result<()> {
        self.hint_file(name)?.write(snapshot_id.to_string()).await
    }

    pub(crate) fn hint_file(&self, name: &str) -> Result<Location> {
        self.branch_root.child("snapshot")?.child(name)
    }

    pub(crate) async fn exists(&self) -> Result<bool> {
        Ok(!self.schema_files().await?.is_empty())
    }

    async fn schema_files(&self) -> Result<Vec<(i64, Listed)>> {
        let listing = self.branch_root.child("schema")?.list().await?;
        let is_dropped = listing.files.iter().any(|listed| listed.file.name() == DROP_MARKER);
        Ok(if is_dropped { Vec::new() } else { listing.numbered("schema-", "") })
    }

    /// Where a folder cannot be moved, writing this file is what drops the table. It is deleted last.
    pub(crate) fn drop_marker(&self) -> Result<Location> {
        self.branch_root.child("schema")?.child(DROP_MARKER)
    }

    /// Returns whether a drop has begun to delete the table's files, and has not finished.
    pub(crate) async fn is_being_dropped(&self) -> Result<bool> {
        Ok(self.drop_marker()?.head().await?.is_some())
    }

    /// `None` when there is no table here.
    pub(crate) async fn find_schemas(&self) -> Result<Option<Schemas>> {
        let files = self.schema_files().await?;
        let Some(newest) = files.last() else { return Ok(None) };
        let latest = self.read_schema(newest).await?;
        Ok(Some(Schemas { table: self.clone(), files: files.into(), latest }))
    }

    pub(crate) async fn schemas(&self) -> Result<Schemas> {
        self.find_schemas().await?.ok_or_else(|| {
            error!(NotFound, "there is no Paimon table at {}: it has no schema/schema-0", self.branch_root)
        })
    }

    /// Lists the folder instead of trusting the `LATEST` and `EARLIEST` hints, which can be stale.
    pub(crate) async fn snapshots(&self) -> Result<Snapshots> {
        Snapshots::list(self).await
    }

    pub(crate) async fn latest_snapshot(&self) -> Result<Option<Arc<Snapshot>>> {
        Ok(self.current_snapshots().await?.1)
    }

    /// A listing with its newest snapshot, which is neither lost nor expired.
    pub(crate) async fn current_snapshots(&self) -> Result<(Snapshots, Option<Arc<Snapshot>>)> {
        let (mut last_failure, mut attempts) = (None, 0);
        // While the folder is listed and read, writers may commit and expire. A real loss stays the same.
        loop {
            let listed = self.snapshots().await?;
            let failure = match listed.check_hint().and(listed.latest().await) {
                Ok(latest) => return Ok((listed, latest)),
                Err(error) => error,
            };
            attempts += 1;
            let is_repeated = last_failure.replace(failure.to_string()) == last_failure;
            if failure.kind() != ErrorKind::NotFound || is_repeated || attempts == 100 {
                return Err(failure);
            }
        }
    }

    pub(crate) async fn tags(&self) -> Result<BTreeMap<String, Arc<Snapshot>>> {
        let files = self.branch_root.child("tag")?.list().await?.files;
        let named = files.iter().filter_map(|listed| Some((listed.file.name().strip_prefix("tag-")?, listed)));
        let tags = named.map(|(name, file)| async move {
            Ok(if_found(self.read_listed(file, parse_snapshot).await)?.map(|tag| (name.to_owned(), tag)))
        });
        Ok(concurrently(tags).await?.into_iter().flatten().collect())
    }

    pub(crate) async fn find_snapshot(&self, id: i64) -> Result<Option<Snapshot>> {
        if_found(read_json(&self.snapshot_file(id)?, parse_snapshot).await)
    }

    /// Returns whether the snapshot's file holds this very commit.
    pub(crate) async fn has_snapshot(&self, snapshot: &Snapshot) -> Result<bool> {
        Ok(self.find_snapshot(snapshot.id).await?.is_some_and(|found| found.identity() == snapshot.identity()))
    }

    pub(crate) async fn find_tag(&self, name: &str) -> Result<Option<Arc<Snapshot>>> {
        let file = self.tag_file(name)?;
        Ok(if_found(read_json(&file, parse_snapshot).await)?.map(Arc::new))
    }

    pub(crate) async fn tag(&self, name: &str) -> Result<Arc<Snapshot>> {
        match self.find_tag(name).await? {
            Some(tag) => Ok(tag),
            None => bail!(
                NotFound,
                "table {} has no tag '{name}' (its $tags table lists them){}",
                self.name,
                Suggestion::among(name, self.tags().await?.keys())
            ),
        }
    }

    async fn read_schema(&self, (id, file): &(i64, Listed)) -> Result<Arc<TableSchema>> {
        let stored =
            self.read_listed(file, |bytes| with_id(TableSchema::from_json(bytes)?, |schema| schema.id, *id)).await?;
        Ok(stored.overridden(&self.overrides))
    }

    /// Rollback and re-creation reuse these files' names, so the cache key includes their version.
    pub(super) async fn read_listed<T: Weigh>(
        &self,
        listed: &Listed,
        parse: impl FnOnce(&[u8]) -> Result<T, String>,
    ) -> Result<Arc<T>> {
        let load = read_json(&listed.file, parse);
        match listed.meta().await?.filter(|meta| meta.e_tag.is_some()) {
            Some(meta) => {
                self.cache
                    .get_or_load(Fingerprint::of((&listed.file, meta.e_tag, meta.last_modified, meta.size)), load)
                    .await
            }
            None => load.await.map(Arc::new),
        }
    }
}

async fn read_json<T>(file: &Location, parse: impl FnOnce(&[u8]) -> Result<T, String>) -> Result<T> {
    parse(&file.read_at_most(MOST_JSON_BYTES).await?).map_err(|cause| file.damaged(cause))
}

pub(super) fn parse_snapshot(bytes: &[u8]) -> Result<Snapshot, String> {
    serde_json::from_slice(bytes).map_err(|cause| cause.to_string())
}

pub(super) fn with_id<T>(value: T, id: impl Fn(&T) -> i64, expected: i64) -> Result<T, String> {
    if id(&value) == expected { Ok(value) } else { Err(format!("it says that its id is {}", id(&value))) }
}

/// The schema files that one listing found.
#[derive(Debug, Clone)]
pub(crate) struct Schemas {
    table: Table,
    files: Arc<[(i64, Listed)]>,
    pub latest: Arc<TableSchema>,
}

impl Schemas {
    pub(crate) async fn get(&self, id: i64) -> Result<Arc<TableSchema>> {
        match position_by_id(&self.files[..], id, |file| file.0) {
            _ if id == self.latest.id => Ok(Arc::clone(&self.latest)),
            Some(index) => self.table.read_schema(&self.files[index]).await,
            // It may have been written since the listing.
            None => read_json(&self.table.schema_file(id)?, TableSchema::from_json).await.map(Arc::new),
        }
    }

    /// Returns whether the table has had this schema. It has not if it was dropped and created again since.
    pub(crate) async fn contains(&self, schema: &TableSchema) -> Result<bool> {
        let found = if_found(self.get(schema.id).await)?;
        Ok(found.is_some_and(|found| found.time_millis == schema.time_millis && found.fields == schema.fields))
    }

    pub(crate) async fn all(&self) -> Result<Vec<Arc<TableSchema>>> {
        concurrently(self.files.iter().map(|(id, _)| self.get(*id))).await
    }
}
