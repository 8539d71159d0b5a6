//! The atomic step of a commit: create `snapshot-N` if no other writer has. `commit` retries around it.
//!
//! No store can make that depend on other files. So the writer proves its parent and its table just before, and
//! again just after. A snapshot that fails the second proof is void, and the writer deletes it.

use std::collections::HashSet;
use std::sync::Arc;

use super::conflicts::conflict;
use super::context::WriteContext;
use super::schema_change::check_schema_change;
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::paimon::schema::TableSchema;
use crate::paimon::snapshot::Snapshot;
use crate::paimon::table::{EARLIEST_HINT, LATEST_HINT, Schemas, Table};
use crate::storage::{Location, if_found};
use crate::view::TableState;

const ATTEMPTS: usize = 3;

pub(super) enum Outcome {
    /// With the schemas that the table had afterwards.
    Won(Schemas),
    /// Nothing refers to the commit's files. The table has changed, and has to be looked at again.
    Lost,
    /// The snapshot is not in the table, but it was for a moment, so a tag or a branch may refer to its files.
    Undone(Error),
}

/// What the second proof found.
enum Standing {
    Sound,
    Void,
    /// It is in place, and has to go for this reason.
    Unsound(Error),
    /// Someone else has deleted it.
    Gone(Error),
}

/// What the table looks like just after the snapshot was created.
struct Surroundings<'a> {
    newest_schema: &'a Arc<TableSchema>,
    has_parent: bool,
    /// Whether the commit's own files are still there.
    has_files: bool,
}

pub(super) struct Claim<'a> {
    /// What the snapshot was planned on.
    pub parent: &'a TableState,
    pub snapshot: &'a Snapshot,
    /// An orphan removal that takes any of the commit's files takes this one.
    pub oldest_file: &'a Location,
    pub context: &'a WriteContext,
}

fn swept() -> Error {
    conflict("sys.remove_orphan_files deleted its new files, being given too recent a time,")
}

impl Claim<'_> {
    /// After an [`ErrorKind::InDoubt`] error the caller must delete nothing. After any other, nothing was committed.
    pub(super) async fn run(&self) -> Result<Outcome> {
        let (table, snapshot) = (&self.parent.table, self.snapshot);
        let in_doubt = |cause: Error| {
            let user = &snapshot.commit_user;
            error!(
                InDoubt,
                source: cause,
                "{cause}; the commit may or may not have happened: look for user {user} in the table's $snapshots before repeating it"
            )
        };
        let (schemas, has_parent, oldest) =
            futures::try_join!(table.find_schemas(), self.has_parent(), self.oldest_file.head())?;
        if !has_parent || schemas.is_none_or(|schemas| schemas.latest != self.parent.schema) {
            return Ok(Outcome::Lost);
        }
        if oldest.is_none() {
            return Err(swept());
        }
        let file = table.snapshot_file(snapshot.id)?;
        match table.catalog.commit_snapshot(table, snapshot).await {
            Ok(true) => {}
            Ok(false) => return Ok(Outcome::Lost),
            Err(error) if error.kind() == ErrorKind::InDoubt => return Err(in_doubt(error)),
            Err(error) => return Err(error),
        }
        let mut standing = self.standing().await;
        for _ in 1..ATTEMPTS {
            if standing.is_err() {
                standing = self.standing().await;
            }
        }
        let (standing, schemas) = standing.map_err(in_doubt)?;
        match standing {
            Standing::Sound => {
                if let Err(error) = write_hints(table, snapshot).await {
                    log::warn!("a snapshot hint is stale, which readers tolerate: {error}");
                }
                Ok(Outcome::Won(schemas))
            }
            Standing::Void => file.delete().await.map(|()| Outcome::Lost).map_err(in_doubt),
            Standing::Unsound(cause) => file.delete().await.map(|()| Outcome::Undone(cause)).map_err(in_doubt),
            Standing::Gone(cause) => Ok(Outcome::Undone(cause)),
        }
    }

    async fn has_parent(&self) -> Result<bool> {
        match &self.parent.snapshot {
            Some(parent) => self.parent.table.has_snapshot(parent).await,
            None => Ok(true),
        }
    }

    /// Makes the second proof. Also returns the table's schemas, or the parent's if the table is gone.
    async fn standing(&self) -> Result<(Standing, Schemas)> {
        let table = &self.parent.table;
        let (schemas, has_parent, oldest) =
            futures::try_join!(table.find_schemas(), self.has_parent(), self.oldest_file.head())?;
        let standing = match schemas {
            Some(schemas) if schemas.contains(&self.parent.schema).await? => {
                let found = Surroundings { newest_schema: &schemas.latest, has_parent, has_files: oldest.is_some() };
                return Ok((self.standing_in_same_table(found).await?, schemas));
            }
            _ if table.has_snapshot(self.snapshot).await? => Standing::Void,
            // A rename takes the snapshot along.
            _ if table.root.capabilities().atomic_rename => {
                bail!(InDoubt, "the table was dropped or renamed during the commit")
            }
            _ => Standing::Gone(conflict("the table was dropped")),
        };
        Ok((standing, self.parent.schemas.clone()))
    }

    async fn standing_in_same_table(&self, found: Surroundings<'_>) -> Result<Standing> {
        let Surroundings { newest_schema, has_parent, has_files } = found;
        let snapshot = self.snapshot;
        let is_altered = *newest_schema != self.parent.schema;
        // The first snapshot has no parent to show that its id was not used before.
        if has_parent && self.parent.snapshot.is_some() && has_files && !is_altered {
            return Ok(Standing::Sound);
        }
        if let Some(standing) = self.standing_in_history().await? {
            return Ok(standing);
        }
        // It is the newest snapshot, so nothing builds on it yet.
        if !has_files {
            return Ok(Standing::Unsound(swept()));
        }
        let committed = self.parent.with_snapshot(Some(Arc::new(snapshot.clone())));
        match check_schema_change(&committed, newest_schema, self.context).await {
            Err(refusal) if refusal.kind() == ErrorKind::Invalid => {
                Ok(Standing::Unsound(conflict("the table was altered")))
            }
            checked => checked.map(|()| Standing::Sound),
        }
    }

    /// Returns `None` if the snapshot is the table's newest.
    async fn standing_in_history(&self) -> Result<Option<Standing>> {
        let (table, snapshot) = (&self.parent.table, self.snapshot);
        let listed = table.snapshots().await?;
        let next = table.find_snapshot(snapshot.id + 1).await?;
        if next.as_ref().is_some_and(|next| next.parent_identity == Some(snapshot.identity())) {
            return Ok(Some(Standing::Sound));
        }
        let is_orphaned = match &self.parent.snapshot {
            Some(parent) => listed.was_rolled_back(parent.id, &parent.identity()).await?,
            None => false,
        };
        let later = listed.ids().find(|id| *id > snapshot.id);
        if !table.has_snapshot(snapshot).await? {
            if listed.was_rolled_back(snapshot.id, &snapshot.identity()).await? {
                return Ok(Some(Standing::Gone(conflict("the table was rolled back"))));
            }
            return match next {
                Some(next) if self.is_parent_of(&next).await? => Ok(Some(Standing::Sound)),
                Some(_) => Ok(Some(Standing::Gone(conflict("other writers committed first")))),
                None => Err(self.expired()),
            };
        }
        Ok(match (next, later) {
            _ if is_orphaned => Some(Standing::Void),
            (Some(next), _) if self.is_parent_of(&next).await? => Some(Standing::Sound),
            (None, None) => None,
            // Its id had been used, and has expired since. Expiry goes from the oldest on, and leaves no gap.
            _ => Some(Standing::Void),
        })
    }

    fn expired(&self) -> Error {
        error!(
            InDoubt,
            "the snapshots around {} expired while it was being committed; retain more of them", self.snapshot.id
        )
    }

    /// Other writers do not record a snapshot's parent, so their files have to tell.
    async fn is_parent_of(&self, next: &Snapshot) -> Result<bool> {
        let (table, snapshot) = (&self.parent.table, self.snapshot);
        if let Some(parent) = &next.parent_identity {
            return Ok(*parent == snapshot.identity());
        }
        let compare = async {
            let inherited = table.manifest_list(&next.base_manifest_list, next.base_manifest_list_size).await?;
            let manifests = table.manifests(snapshot).await?;
            let (theirs, ours) = (table.live_entries(&inherited).await?, table.live_entries(&manifests).await?);
            let theirs: HashSet<_> = theirs.iter().map(|entry| entry.identity()).collect();
            if theirs != ours.iter().map(|entry| entry.identity()).collect() {
                return Ok(Some(false));
            }
            // A commit of deletion vectors alone leaves the files as they were.
            let is_told_by_files = !table.delta_manifests(snapshot).await?.is_empty();
            Ok((is_told_by_files || next.index_manifest == snapshot.index_manifest).then_some(true))
        };
        if_found(compare.await)?.flatten().ok_or_else(|| self.expired())
    }
}

async fn write_hints(table: &Table, snapshot: &Snapshot) -> Result<()> {
    table.write_hint(LATEST_HINT, snapshot.id).await?;
    if snapshot.id == 1 {
        table.write_hint(EARLIEST_HINT, snapshot.id).await?;
    }
    if table.snapshot_file(snapshot.id)?.head().await?.is_some() {
        return Ok(());
    }
    // After a rollback or a drop, the hint would report the snapshot as lost.
    match table.snapshots().await?.ids().next_back() {
        Some(newest) => table.write_hint(LATEST_HINT, newest).await,
        None => {
            table.hint_file(LATEST_HINT)?.delete().await?;
            table.hint_file(EARLIEST_HINT)?.delete().await?;
            table.branch_root.delete_folder_if_empty().await
        }
    }
}
