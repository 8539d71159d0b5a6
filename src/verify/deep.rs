//! The deep check of `verify`, which reads the contents of every data file, deletion vector and hash index that a
//! snapshot or a tag needs.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::execution::memory_pool::MemoryPool;
use futures::TryStreamExt;

use super::audit::{Audit, Referrer};
use super::file_indexes;
use crate::error::{ErrorKind, Result};
use crate::paimon::arrow_types::arrow_schema;
use crate::paimon::bucket::{BucketFunction, BucketHasher};
use crate::paimon::config::BucketMode;
use crate::paimon::datum::Datum;
use crate::paimon::file_index::index_file;
use crate::paimon::index_manifest::HASH;
use crate::paimon::table::Table;
use crate::storage::{Location, if_readable};
use crate::tasks::on_heap;
use crate::view::{BucketId, Levels, TableState, View};

/// Checks every branch. Metadata that cannot be read has been reported already, and is passed over here.
pub(super) async fn check(main: &Table, pool: &Arc<dyn MemoryPool>, audit: &mut Audit) -> Result<()> {
    let mut checker = ContentChecker { pool, audit, seen: HashSet::new() };
    let branches = main.branches().await?.into_iter().map(|name| main.on_branch(&name));
    for table in [Ok(main.clone())].into_iter().chain(branches) {
        let table = table?;
        let Some(latest) = if_readable(TableState::latest(&table).await)? else { continue };
        let snapshots = if_readable(table.snapshots().await?.all().await)?.unwrap_or_default();
        let tags = if_readable(table.tags().await)?.unwrap_or_default().into_values();
        for snapshot in snapshots.into_iter().chain(tags) {
            if_readable(checker.check_snapshot(&latest.with_snapshot(Some(snapshot))).await)?;
        }
        if_readable(checker.check_keys_are_indexed(&latest).await)?;
    }
    Ok(())
}

struct ContentChecker<'a> {
    pool: &'a Arc<dyn MemoryPool>,
    audit: &'a mut Audit,
    /// Files, with the data file's name for a part of an index file.
    seen: HashSet<(Location, String)>,
}

impl ContentChecker<'_> {
    /// Marks a part of a file as checked, and returns whether it was not before. An empty `part` is the whole file.
    fn first_visit(&mut self, file: &Location, part: &str) -> bool {
        self.seen.insert((file.clone(), part.to_owned()))
    }

    fn report_if_damaged(&mut self, file: &Location, outcome: Result<()>) -> Result<()> {
        match outcome {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                if let Some((_, referrer)) = self.audit.files.get(file).cloned() {
                    self.audit.report("damaged", file, error.without_advice().to_owned(), &referrer);
                }
                Ok(())
            }
            other => if_readable(other).map(drop),
        }
    }

    async fn check_snapshot(&mut self, state: &TableState) -> Result<()> {
        let table = &state.table;
        let Some(snapshot) = &state.snapshot else { return Ok(()) };
        // Under the columns of its own time, which every file of it can be read as.
        let state = TableState { schema: state.schemas.get(snapshot.schema_id).await?, ..state.clone() };
        let mut entries = table.live_entries(&state.manifests().await?).await?;
        if let Some(list) = &snapshot.changelog_manifest_list {
            let changelog =
                async { table.entries(&table.manifest_list(list, snapshot.changelog_manifest_list_size).await?).await };
            entries.extend(if_readable(changelog.await)?.unwrap_or_default());
        }
        let view = state.view_of_entries(entries).await?;
        let reader = view.read_context(self.pool);
        for view_file in &view.files {
            let file = &view_file.data;
            if self.first_visit(&file.location, "") {
                let read = async { file.check_checksums().await.and(reader.decode_all(file).await) };
                self.report_if_damaged(&file.location, read.await)?;
                let beside = view_file.entry().map(|entry| index_file(entry, &file.location)).transpose()?.flatten();
                let outcome = on_heap(|| file_indexes::check(view_file, &reader)).await;
                // Damage to the data file shows here too, and is not its index's.
                let index = beside.as_ref().unwrap_or(&file.location);
                if outcome.as_ref().is_err_and(|error| error.names_file(index)) {
                    self.report_if_damaged(index, outcome)?;
                }
            }
            if let Some(vector) = &file.vector
                && self.first_visit(&vector.file, file.location.name())
            {
                self.report_if_damaged(&vector.file, file.stored_deletes(&table.cache).await.map(drop))?;
            }
        }
        let paths = state.paths()?;
        for entry in table.index_entries(Some(snapshot)).await?.iter() {
            let file = paths.index_file(entry)?;
            if self.first_visit(&file, "") {
                self.report_if_damaged(&file, entry.read_checked(&file).await.map(drop))?;
            }
        }
        Ok(())
    }

    /// Reports each hash index that lacks a key of its bucket. Such a key would be written to a second bucket.
    async fn check_keys_are_indexed(&mut self, state: &TableState) -> Result<()> {
        let Some(mut hasher) = BucketHasher::new(BucketFunction::Default, state.schema.key_fields()) else {
            return Ok(());
        };
        if state.schema.config().bucket_mode()? != BucketMode::HashDynamic {
            return Ok(());
        }
        let index = state.table.index_entries(state.snapshot.as_deref()).await?;
        let index: HashMap<_, _> = index
            .iter()
            .filter(|entry| entry.index_type == HASH)
            .map(|entry| (BucketId::of_index(entry), entry))
            .collect();
        let view = state.view(Levels::All).await?;
        for bucket in &view.buckets {
            let first = view.files[bucket.files.clone()].first().and_then(|file| file.entry());
            let Some(entry) = first.and_then(|first| index.get(&BucketId::of(first))) else { continue };
            let file = state.paths()?.index_file(entry)?;
            let Some(bytes) = if_readable(entry.read_checked(&file).await)? else { continue };
            let hashes = bytes.as_chunks().0.iter().map(|hash| i32::from_be_bytes(*hash)).collect();
            let is_complete = if_readable(self.has_every_key(&view, bucket.files.clone(), &mut hasher, &hashes).await)?;
            if is_complete == Some(false) {
                let name = &state.table.name;
                let advice = format!(
                    "restore it from a backup, or rebuild it with INSERT OVERWRITE {name} SELECT * FROM {name}"
                );
                let referrer = Referrer { name: format!("table {name}").into(), advice: advice.into() };
                self.audit.report("damaged", &file, "it lacks a key that its bucket holds".to_owned(), &referrer);
            }
        }
        Ok(())
    }

    async fn has_every_key(
        &self,
        view: &View,
        files: std::ops::Range<usize>,
        hasher: &mut BucketHasher,
        hashes: &HashSet<i32>,
    ) -> Result<bool> {
        let reader = view.read_context(self.pool);
        for file in &view.files[files] {
            let mut keys = reader.read(&file.data, arrow_schema(hasher.fields()), file.data.all_rows()).await?;
            while let Some(batch) = keys.try_next().await? {
                for row in 0..batch.num_rows() {
                    let key: Vec<_> =
                        batch.columns().iter().map(|column| Datum::from_array(column, row)).collect::<Result<_>>()?;
                    if !hashes.contains(&(hasher.hash(&key) as i32)) {
                        return Ok(false);
                    }
                }
            }
        }
        Ok(true)
    }
}
