//! Turns files into a snapshot, and tries again when another writer is first.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;

use super::claim::{Claim, Outcome};
use super::compaction::{reconcile, renumber};
use super::conflicts::{Reads, Verdict, conflict, judge, latest_of_same_table};
use super::context::discard;
use super::data_files::FileFactory;
use super::manifest_merge::merge_manifests;
use super::retries::Retries;
use crate::error::{ErrorKind, Result, bail};
use crate::merge::Intent;
use crate::paimon::index_manifest::{DELETION_VECTORS, HASH, IndexEntry};
use crate::paimon::manifest::ManifestEntry;
use crate::paimon::manifest_io::{Entries, ManifestWriter};
use crate::paimon::options::Options;
use crate::paimon::snapshot::{CommitKind, Snapshot};
use crate::tasks::on_heap;
use crate::view::TableState;

#[derive(Debug, Clone, Default)]
pub(crate) struct IndexChanges {
    pub added: Vec<IndexEntry>,
    pub removed: Vec<IndexEntry>,
}

impl IndexChanges {
    pub(super) fn extend(&mut self, other: Self) {
        self.added.extend(other.added);
        self.removed.extend(other.removed);
    }

    /// Writes an index file, and adds its entry.
    pub(super) async fn write(&mut self, factory: &FileFactory, entry: IndexEntry, bytes: Vec<u8>) -> Result<()> {
        let entry = IndexEntry {
            is_add: true,
            file_name: IndexEntry::name_with_checksum(&factory.fresh_name("index-"), &bytes),
            file_size: bytes.len() as i64,
            ..entry
        };
        let file = factory.paths.index_file(&entry)?;
        factory.staging.add([file.clone()]);
        self.added.push(entry);
        file.write(bytes).await
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct FileChanges {
    pub added: Entries,
    /// As they were added.
    pub removed: Entries,
    pub index: IndexChanges,
}

impl FileChanges {
    pub(super) fn extend(&mut self, other: Self) {
        self.added.extend(other.added);
        self.removed.extend(other.removed);
        self.index.extend(other.index);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.added.is_empty() && self.removed.is_empty() && self.index.added.is_empty() && self.index.removed.is_empty()
    }
}

/// The partitions whose files all go, whichever they are when the commit happens.
#[derive(Debug, Clone)]
pub(super) enum Replaced {
    All,
    Partitions(HashSet<Bytes>),
}

impl Replaced {
    pub(super) fn covers(&self, partition: &Bytes) -> bool {
        match self {
            Self::All => true,
            Self::Partitions(partitions) => partitions.contains(partition),
        }
    }
}

/// Names a commit, so that repeating it changes nothing.
#[derive(Debug, Clone)]
pub(crate) struct CommitId {
    pub user: String,
    pub identifier: i64,
}

impl CommitId {
    /// A user that commits once, with the identifier of Java's batch writers.
    pub(super) fn fresh(options: &Options) -> Self {
        let prefix = options.get("commit.user-prefix").map(|prefix| format!("{prefix}_")).unwrap_or_default();
        Self { user: format!("{prefix}{}", uuid::Uuid::new_v4()), identifier: i64::MAX }
    }

    pub(super) fn is_done_by(&self, snapshot: &Snapshot) -> bool {
        snapshot.commit_user == self.user
            && snapshot.commit_identifier >= self.identifier
            && snapshot.commit_kind != CommitKind::Compact
    }
}

#[derive(Debug)]
pub(super) struct Commit {
    pub id: CommitId,
    pub kind: CommitKind,
    pub files: FileChanges,
    pub changelog: Entries,
    pub replaced: Option<Replaced>,
    pub reads: Reads,
    /// What the new records of a write stand for. A compaction has none.
    pub intent: Option<Intent>,
}

impl Commit {
    pub(super) fn new(id: CommitId, kind: CommitKind) -> Self {
        Self {
            id,
            kind,
            files: FileChanges::default(),
            changelog: Entries::new(),
            replaced: None,
            reads: Reads::default(),
            intent: None,
        }
    }

    /// Commits a change that was prepared against `base`, and returns whether that made a snapshot.
    /// On an error the factory's staged files are still the caller's to discard.
    pub(super) async fn run(mut self, base: &TableState, factory: &Arc<FileFactory>) -> Result<bool> {
        let (mut checked, mut retries) = (base.clone(), Retries::new(&base.schema.options)?);
        loop {
            let latest = latest_of_same_table(&checked).await?;
            let verdict = judge(&self, &checked, &latest).await?;
            checked = checked.with_snapshot(latest.snapshot.clone());
            match verdict {
                Verdict::Done => return Ok(false),
                Verdict::Renumber(taken) => {
                    self.files.added =
                        renumber(&checked, factory, std::mem::take(&mut self.files.added), &taken).await?
                }
                Verdict::Clear => match on_heap(|| self.attempt(&latest, factory)).await {
                    Ok(Some(made_one)) => return Ok(made_one),
                    Ok(None) => {}
                    // The parent has expired, or has gone with its table.
                    Err(error)
                        if error.kind() == ErrorKind::NotFound
                            && latest_of_same_table(&latest).await?.snapshot != latest.snapshot => {}
                    Err(error) => return Err(error),
                },
            }
            if !retries.wait().await {
                if let Some(void) = base.table.snapshots().await?.void.last() {
                    bail!(
                        Conflict,
                        "{} is in the way, and belongs to no commit; nothing was committed. If its writer has died, delete that file",
                        void.file
                    );
                }
                bail!(
                    Conflict,
                    "other writers kept committing first; nothing was committed, so run the statement again, or raise 'commit.max-retries'"
                );
            }
        }
    }

    /// Returns whether it made a snapshot, or `None` if the table has changed since `latest`.
    async fn attempt(&self, latest: &TableState, factory: &Arc<FileFactory>) -> Result<Option<bool>> {
        let files = self.reconciled(latest, factory).await?;
        let mut manifests = ManifestWriter::new(&latest.table, &latest.schema)?;
        let snapshot = match self.prepare(latest, &files, &mut manifests).await {
            Ok(Some(snapshot)) => snapshot,
            other => {
                discard(manifests.written).await;
                return other.map(|_| Some(false));
            }
        };
        // Until it is known that the snapshot is not ours, nothing may delete its files.
        let data = files.added.iter().chain(&self.changelog);
        let names =
            data.clone().map(|file| &file.file_name).chain(files.index.added.iter().map(|file| &file.file_name));
        let staged = factory.staging.release_named(&names.map(String::as_str).collect());
        let by_name: HashMap<_, _> = staged.iter().map(|file| (file.name(), file)).collect();
        let own_data = data.filter_map(|file| Some((file.creation_time, *by_name.get(file.file_name.as_str())?)));
        let oldest_data = own_data.min_by_key(|(time, _)| *time).map(|(_, file)| file);
        let Some(oldest_file) = oldest_data.or(staged.first()).or(manifests.written.first()) else {
            bail!(Engine, "a commit has no manifest list")
        };
        let claim = Claim { parent: latest, snapshot: &snapshot, oldest_file, context: &factory.context };
        match on_heap(|| claim.run()).await {
            Ok(Outcome::Won) => Ok(Some(true)),
            Ok(Outcome::Undone(cause)) => Err(cause),
            Err(error) if error.kind() == ErrorKind::InDoubt => Err(error),
            lost => {
                factory.staging.add(staged);
                discard(manifests.written).await;
                lost.map(|_| None)
            }
        }
    }

    /// Returns the changes that give the rows which are meant, on top of exactly this state.
    async fn reconciled(&self, latest: &TableState, factory: &Arc<FileFactory>) -> Result<FileChanges> {
        let mut files = self.files.clone();
        if let Some(intent) = self.intent {
            // The files of overwritten partitions meet no stored ones, and are reconciled already.
            let merging = files.added.extract_if(.., |file| !self.replaces(&file.partition)).collect();
            // Our files have the columns of this schema.
            let state = TableState { schema: Arc::clone(&factory.schema), ..latest.clone() };
            let reconciled = reconcile(&state, factory, merging, intent).await?;
            if !reconciled.removed.is_empty() && latest.schema.fields != state.schema.fields {
                return Err(conflict("the table was altered"));
            }
            files.extend(reconciled);
        }
        if files.added.iter().any(|file| file.level < 0) {
            bail!(Engine, "a new file has several records for one key");
        }
        Ok(files)
    }

    pub(super) fn replaces(&self, partition: &Bytes) -> bool {
        self.replaced.as_ref().is_some_and(|replaced| replaced.covers(partition))
    }

    /// Writes the manifests. `None` when there is nothing to commit.
    async fn prepare(
        &self,
        latest: &TableState,
        files: &FileChanges,
        writer: &mut ManifestWriter,
    ) -> Result<Option<Snapshot>> {
        let (table, previous) = (&latest.table, latest.snapshot.as_deref());
        let before = latest.manifests().await?;
        let replaced = if self.replaced.is_some() { table.live_entries(&before).await? } else { Entries::new() };
        let removed = files.removed.iter().chain(replaced.iter().filter(|entry| self.replaces(&entry.partition)));
        let delta: Entries = removed
            .map(|entry| Arc::new(ManifestEntry { is_add: false, ..(**entry).clone() }))
            .chain(files.added.iter().cloned())
            .collect();

        let old_index = table.index_entries(previous).await?;
        let dropped: HashSet<_> = files.index.removed.iter().map(|entry| &entry.file_name).collect();
        let kept =
            old_index.iter().filter(|entry| !dropped.contains(&entry.file_name) && !self.replaces(&entry.partition));
        let index: Vec<_> = kept.chain(&files.index.added).cloned().collect();
        if let Some(other) =
            old_index.iter().find(|entry| ![HASH, DELETION_VECTORS].contains(&entry.index_type.as_str()))
        {
            bail!(
                Unsupported,
                "it has a {} index, which this writer cannot keep up to date; drop the index, or write with Java Paimon",
                other.index_type
            );
        }
        if delta.is_empty() && index == *old_index {
            return Ok(None);
        }
        let index_manifest = match previous {
            _ if index.is_empty() => None,
            Some(previous) if index == *old_index => previous.index_manifest.clone(),
            _ => Some(writer.write_index(&index).await?),
        };

        let base = merge_manifests(latest, before, writer).await?;
        let (base_list, base_size) = writer.write_list(&base).await?;
        let delta_manifests = writer.write_entries(&delta).await?;
        let (delta_list, delta_size) = writer.write_list(&delta_manifests).await?;
        let changelog_manifests = writer.write_entries(&self.changelog).await?;
        let changelog_list =
            if self.changelog.is_empty() { None } else { Some(writer.write_list(&changelog_manifests).await?) };
        let rows = |entries: &Entries| {
            entries.iter().map(|entry| if entry.is_add { entry.row_count } else { -entry.row_count }).sum::<i64>()
        };
        Ok(Some(Snapshot {
            version: Snapshot::VERSION,
            uuid: Some(uuid::Uuid::new_v4().to_string()),
            id: previous.map_or(1, |previous| previous.id + 1),
            schema_id: latest.schema.id,
            base_manifest_list: base_list,
            base_manifest_list_size: Some(base_size),
            delta_manifest_list: delta_list,
            delta_manifest_list_size: Some(delta_size),
            changelog_manifest_list_size: changelog_list.as_ref().map(|(_, size)| *size),
            changelog_record_count: changelog_list.is_some().then(|| rows(&self.changelog)),
            changelog_manifest_list: changelog_list.map(|(name, _)| name),
            index_manifest,
            commit_user: self.id.user.clone(),
            writer_version: Some(crate::paimon::WRITER.to_owned()),
            commit_identifier: self.id.identifier,
            // Java expects an APPEND snapshot to remove no file.
            commit_kind: if self.kind == CommitKind::Append && !files.removed.is_empty() {
                CommitKind::Overwrite
            } else {
                self.kind
            },
            // Travel by time searches on this, so it never runs backwards.
            time_millis: chrono::Utc::now().timestamp_millis().max(previous.map_or(0, |previous| previous.time_millis)),
            total_record_count: Some(
                previous.and_then(|previous| previous.total_record_count).unwrap_or_default() + rows(&delta),
            ),
            delta_record_count: Some(rows(&delta)),
            watermark: previous.and_then(|previous| previous.watermark),
            statistics: previous
                .filter(|previous| previous.schema_id == latest.schema.id)
                .and_then(|previous| previous.statistics.clone()),
            next_row_id: previous.and_then(|previous| previous.next_row_id),
            parent_identity: previous.map(Snapshot::identity),
            schema_time_millis: Some(latest.schema.time_millis),
            other: Default::default(),
        }))
    }
}
