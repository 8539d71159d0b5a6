//! The files of every snapshot, tag and branch.

use std::collections::{BTreeSet, HashMap};

use super::{Audit, Need};
use crate::error::Result;
use crate::paimon::manifest::ManifestEntry;
use crate::paimon::manifest_list::ManifestMeta;
use crate::paimon::paths::Paths;
use crate::paimon::snapshot::Snapshot;
use crate::paimon::table::Table;
use crate::storage::Location;

const RESTORE: &str = "restore it from a backup";

pub(super) async fn check(main: &Table, audit: &mut Audit) -> Result<()> {
    check_branch(main, audit).await?;
    for name in main.branches().await? {
        check_branch(&main.on_branch(&name)?, audit).await?;
    }
    Ok(())
}

fn need(by: String, otherwise: String) -> Need {
    Need { by: by.into(), advice: format!("{RESTORE}, or {otherwise}").into() }
}

async fn check_branch(table: &Table, audit: &mut Audit) -> Result<()> {
    let (name, of_table) = (&table.name, Need { by: format!("table {}", table.name).into(), advice: RESTORE.into() });
    let Some(schemas) = audit.read(&table.branch_root.child("schema")?, &of_table, table.schemas().await)? else {
        return Ok(());
    };
    for id in 0..=schemas.latest.id {
        audit.read(&table.schema_file(id)?, &of_table, schemas.get(id).await)?;
    }
    let paths = Paths::new(&table.root, &schemas.latest)?;
    let mut walk = Walk { table, listed: paths.list_if_spelling_is_uncertain().await?, paths, audit };

    let listed = table.snapshots().await?;
    let (oldest, newest) = (listed.ids().next().unwrap_or(1), listed.ids().next_back().unwrap_or(0));
    if let Some(lost) = listed.lost_newest() {
        let need =
            need(of_table.by.to_string(), format!("delete the LATEST file beside it to go on without commit {lost}"));
        walk.audit.report("missing", &table.snapshot_file(lost)?, "the LATEST hint names it".to_owned(), &need);
    }
    // Of a gap, the first snapshot stands for the rest.
    let older: BTreeSet<_> = listed.ids().flat_map(|id| [id, id.saturating_add(1)]).filter(|id| *id < newest).collect();
    let mut previous = None;
    // The newest comes first, because the first need of a file decides the advice.
    for id in listed.ids().next_back().into_iter().chain(older) {
        let otherwise = match id == newest {
            true => {
                format!("go back to a sound snapshot with CALL sys.rollback_to(table => '{name}', snapshot_id => ...)")
            }
            false => {
                format!("give up the old snapshots with CALL sys.expire_snapshots(table => '{name}', retain_max => 1)")
            }
        };
        let need = need(format!("snapshot {id} of {name}"), otherwise);
        let snapshot = walk.audit.read(&table.snapshot_file(id)?, &need, listed.get(id).await)?;
        let follows = id > oldest && previous.take() == Some(id - 1);
        if let Some(snapshot) = snapshot
            && walk.snapshot(&snapshot, follows, &need).await?
        {
            previous = Some(id);
        }
    }
    for listed in table.branch_root.child("tag")?.list().await?.files {
        let Some(tag) = listed.file.name().strip_prefix("tag-") else { continue };
        let need = need(format!("tag '{tag}' of {name}"), format!("delete the tag's file {}", listed.file));
        if let Some(Some(snapshot)) = walk.audit.read(&listed.file, &need, table.find_tag(tag).await)? {
            walk.snapshot(&snapshot, false, &need).await?;
        }
    }
    Ok(())
}

struct Walk<'a> {
    table: &'a Table,
    paths: Paths,
    listed: HashMap<String, Location>,
    audit: &'a mut Audit,
}

impl Walk<'_> {
    /// With `follows`, the files of the snapshot before it are known. Returns whether its own are now.
    async fn snapshot(&mut self, snapshot: &Snapshot, follows: bool, need: &Need) -> Result<bool> {
        let table = self.table;
        if let Some(name) = &snapshot.index_manifest {
            let index =
                self.audit.read(&table.manifest_file(name)?, need, table.index_entries(Some(snapshot)).await)?;
            for entry in index.iter().flat_map(|entries| entries.iter()) {
                let file =
                    self.listed.get(&entry.file_name).cloned().map_or_else(|| self.paths.index_file(entry), Ok)?;
                self.audit.note(&file, Some(entry.file_size as u64), need);
            }
        }
        let base = self.list(&snapshot.base_manifest_list, snapshot.base_manifest_list_size, need).await?;
        let delta = self.list(&snapshot.delta_manifest_list, snapshot.delta_manifest_list_size, need).await?;
        // In Java, a tag outlives its snapshot's changelog.
        if let Some(list) = snapshot.changelog_manifest_list.as_ref().filter(|_| !need.by.starts_with("tag")) {
            let manifests = self.list(list, snapshot.changelog_manifest_list_size, need).await?;
            table
                .entries(&manifests.unwrap_or_default())
                .await?
                .iter()
                .try_for_each(|entry| self.data_file(entry, need))?;
        }
        let (Some(base), Some(delta)) = (base, delta) else { return Ok(false) };
        let (file, manifests) =
            (table.manifest_file(&snapshot.base_manifest_list)?, if follows { delta } else { [base, delta].concat() });
        let Some(entries) = self.audit.read(&file, need, table.live_entries(&manifests).await)? else {
            return Ok(false);
        };
        entries.iter().try_for_each(|entry| self.data_file(entry, need))?;
        let rows = entries.iter().map(|entry| entry.row_count).fold(0, i64::saturating_add);
        if let Some(total) = snapshot.total_record_count.filter(|total| !follows && *total != rows) {
            self.audit.report(
                "damaged",
                &file,
                format!("its manifests count {rows} rows, and {} {total}", need.by),
                need,
            );
        }
        Ok(true)
    }

    /// `None` unless the list and all its manifests can be read.
    async fn list(&mut self, name: &str, size: Option<i64>, need: &Need) -> Result<Option<Vec<ManifestMeta>>> {
        let table = self.table;
        let Some(manifests) =
            self.audit.read(&table.manifest_file(name)?, need, table.manifest_list(name, size).await)?
        else {
            return Ok(None);
        };
        // Reading them together fills the cache. Only after a failure is each read alone, to name it.
        let mut is_whole = true;
        let are_sound = table.manifest_files(&manifests, true).await.is_ok();
        for manifest in manifests.iter() {
            let outcome =
                if are_sound { Ok(()) } else { table.entries(std::slice::from_ref(manifest)).await.map(drop) };
            is_whole &= self.audit.read(&table.manifest_file(&manifest.file_name)?, need, outcome)?.is_some();
        }
        Ok(is_whole.then(|| manifests.to_vec()))
    }

    fn data_file(&mut self, entry: &ManifestEntry, need: &Need) -> Result<()> {
        let folder = self.paths.bucket_folder(&self.paths.partition_values(&entry.partition)?, entry.bucket)?;
        self.audit.note(&entry.location(&folder, &self.listed)?, Some(entry.file_size as u64), need);
        Ok(())
    }
}
