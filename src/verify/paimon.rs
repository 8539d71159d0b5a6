//! The Paimon check of `verify`, which reads the schemas and manifests of every snapshot, tag and branch, and records
//! the data and index files that they name.

use std::collections::{BTreeSet, HashMap};

use super::audit::{Audit, Referrer};
use crate::error::Result;
use crate::paimon::file_index::index_file;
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

/// Returns a referrer whose advice is to restore the file, or else to do `otherwise`.
fn restorable(name: String, otherwise: String) -> Referrer {
    Referrer { name: name.into(), advice: format!("{RESTORE}, or {otherwise}").into() }
}

async fn check_branch(table: &Table, audit: &mut Audit) -> Result<()> {
    let name = &table.name;
    let of_table = Referrer { name: format!("table {name}").into(), advice: RESTORE.into() };
    let Some(schemas) = audit.record_read(&table.branch_root.child("schema")?, &of_table, table.schemas().await)?
    else {
        return Ok(());
    };
    for id in 0..=schemas.latest.id {
        audit.record_read(&table.schema_file(id)?, &of_table, schemas.get(id).await)?;
    }
    let paths = Paths::new(&table.root, &schemas.latest)?;
    let mut checker = BranchChecker { table, listed: paths.list_if_folder_names_vary().await?, paths, audit };

    let listed = table.snapshots().await?;
    let oldest = listed.ids().next().unwrap_or(1);
    let newest = listed.ids().next_back().unwrap_or(0);
    if let Some(lost) = listed.lost_newest() {
        let referrer = restorable(
            of_table.name.to_string(),
            format!("delete the LATEST file beside it to go on without commit {lost}"),
        );
        checker.audit.report("missing", &table.snapshot_file(lost)?, "the LATEST hint names it".to_owned(), &referrer);
    }
    // Of a gap, the first snapshot stands for the rest.
    let older: BTreeSet<_> = listed.ids().flat_map(|id| [id, id.saturating_add(1)]).filter(|id| *id < newest).collect();
    let mut previous = None;
    // The newest comes first, because the first referrer of a file decides the advice.
    for id in listed.ids().next_back().into_iter().chain(older) {
        let otherwise = if id == newest {
            format!("go back to a sound snapshot with CALL sys.rollback_to(table => '{name}', snapshot_id => ...)")
        } else {
            format!("give up the old snapshots with CALL sys.expire_snapshots(table => '{name}', retain_max => 1)")
        };
        let referrer = restorable(format!("snapshot {id} of {name}"), otherwise);
        let snapshot = checker.audit.record_read(&table.snapshot_file(id)?, &referrer, listed.get(id).await)?;
        let follows = id > oldest && previous.take() == Some(id - 1);
        let scope = if follows { Scope::Delta } else { Scope::Whole };
        if let Some(snapshot) = snapshot
            && checker.check_snapshot(&snapshot, scope, &referrer).await?
        {
            previous = Some(id);
        }
    }
    for changelog in table.changelogs().await? {
        let otherwise = format!("give it up with CALL sys.expire_changelogs(table => '{name}', delete_all => true)");
        let referrer = restorable(format!("changelog {} of {name}", changelog.id), otherwise);
        let read = table.read_changelog(&changelog).await;
        if let Some(changelog) = checker.audit.record_read(changelog.file(), &referrer, read)? {
            checker.check_changelog_files(&changelog, &referrer).await?;
        }
    }
    for listed in table.branch_root.child("tag")?.list().await?.files {
        let Some(tag) = listed.file.name().strip_prefix("tag-") else { continue };
        let referrer = restorable(format!("tag '{tag}' of {name}"), format!("delete the tag's file {}", listed.file));
        if let Some(Some(snapshot)) = checker.audit.record_read(&listed.file, &referrer, table.find_tag(tag).await)? {
            checker.check_snapshot(&snapshot, Scope::Tag, &referrer).await?;
        }
    }
    Ok(())
}

/// Which files of a snapshot have to be checked.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    /// Only the data files that it added, because those of the snapshot before it are recorded.
    Delta,
    Whole,
    /// All but the changelog: in Java, a tag outlives its snapshot's changelog.
    Tag,
}

struct BranchChecker<'a> {
    table: &'a Table,
    paths: Paths,
    listed: HashMap<String, Location>,
    audit: &'a mut Audit,
}

impl BranchChecker<'_> {
    /// Reads a snapshot's manifests and records their files. Returns whether all its data files are now recorded.
    async fn check_snapshot(&mut self, snapshot: &Snapshot, scope: Scope, referrer: &Referrer) -> Result<bool> {
        let table = self.table;
        if let Some(name) = &snapshot.index_manifest {
            let index = self.audit.record_read(
                &table.manifest_file(name)?,
                referrer,
                table.index_entries(Some(snapshot)).await,
            )?;
            for entry in index.iter().flat_map(|entries| entries.iter()) {
                let file = match self.listed.get(&entry.file_name) {
                    Some(file) => file.clone(),
                    None => self.paths.index_file(entry)?,
                };
                self.audit.expect_file(&file, Some(entry.file_size as u64), referrer);
            }
        }
        let base =
            self.read_manifest_list(&snapshot.base_manifest_list, snapshot.base_manifest_list_size, referrer).await?;
        let delta =
            self.read_manifest_list(&snapshot.delta_manifest_list, snapshot.delta_manifest_list_size, referrer).await?;
        if scope != Scope::Tag {
            self.check_changelog_files(snapshot, referrer).await?;
        }
        let (Some(base), Some(delta)) = (base, delta) else { return Ok(false) };
        let file = table.manifest_file(&snapshot.base_manifest_list)?;
        let manifests = if scope == Scope::Delta { delta } else { [base, delta].concat() };
        let Some(entries) = self.audit.record_read(&file, referrer, table.live_entries(&manifests).await)? else {
            return Ok(false);
        };
        entries.iter().try_for_each(|entry| self.expect_data_file(entry, referrer))?;
        let rows = entries.iter().map(|entry| entry.row_count).fold(0, i64::saturating_add);
        if scope != Scope::Delta
            && let Some(total) = snapshot.total_record_count
            && total != rows
        {
            self.audit.report(
                "damaged",
                &file,
                format!("its manifests count {rows} rows, and {} {total}", referrer.name),
                referrer,
            );
        }
        Ok(true)
    }

    async fn check_changelog_files(&mut self, snapshot: &Snapshot, referrer: &Referrer) -> Result<()> {
        let Some(list) = &snapshot.changelog_manifest_list else { return Ok(()) };
        let manifests = self.read_manifest_list(list, snapshot.changelog_manifest_list_size, referrer).await?;
        let entries = self.table.entries(&manifests.unwrap_or_default()).await?;
        entries.iter().try_for_each(|entry| self.expect_data_file(entry, referrer))
    }

    /// Returns the manifests of a list, or `None` unless the list and all of them can be read.
    async fn read_manifest_list(
        &mut self,
        name: &str,
        size: Option<i64>,
        referrer: &Referrer,
    ) -> Result<Option<Vec<ManifestMeta>>> {
        let table = self.table;
        let Some(manifests) =
            self.audit.record_read(&table.manifest_file(name)?, referrer, table.manifest_list(name, size).await)?
        else {
            return Ok(None);
        };
        // Reading them together fills the cache. Only after a failure is each read alone, to name it.
        let mut is_whole = true;
        let are_sound = table.decoded_manifest_files(&manifests).await.is_ok();
        for manifest in manifests.iter() {
            let outcome =
                if are_sound { Ok(()) } else { table.entries(std::slice::from_ref(manifest)).await.map(drop) };
            is_whole &=
                self.audit.record_read(&table.manifest_file(&manifest.file_name)?, referrer, outcome)?.is_some();
        }
        Ok(is_whole.then(|| manifests.to_vec()))
    }

    fn expect_data_file(&mut self, entry: &ManifestEntry, referrer: &Referrer) -> Result<()> {
        let folder = self.paths.bucket_folder(&self.paths.partition_values(&entry.partition)?, entry.bucket)?;
        let file = entry.location(&folder, &self.listed)?;
        self.audit.expect_file(&file, Some(entry.file_size as u64), referrer);
        if let Some(index) = index_file(entry, &file)? {
            self.audit.expect_file(&index, None, referrer);
        }
        Ok(())
    }
}
