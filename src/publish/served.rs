//! Metadata for a table's newest snapshot and its tags, written on demand outside the table.
//!
//! Every change gets a version of its own, so a version's successor tells when it was replaced.

use std::sync::Arc;

use chrono::{TimeDelta, Utc};
use datafusion::execution::memory_pool::MemoryPool;

use super::checks::check_publishable;
use super::cleanup::Cleanup;
use super::draft::Draft;
use super::head::Reader;
use super::history::History;
use super::name_mapping::NameMapping;
use super::publisher::ATTEMPTS;
use super::settings::Settings;
use crate::cache::Fingerprint;
use crate::error::{Result, bail};
use crate::iceberg::metadata::{MetadataFolder, TableMetadata};
use crate::paimon::table::Table;
use crate::storage::{Listed, Location, if_readable};
use crate::tasks::on_heap;
use crate::view::TableState;

/// How long a client may go on reading the files of a version that has been replaced.
const GRACE: TimeDelta = TimeDelta::hours(1);

pub(crate) struct Served<'a> {
    pub table: &'a Table,
    pub folder: MetadataFolder,
    pub format_version: u8,
    pub pool: &'a Arc<dyn MemoryPool>,
}

impl Served<'_> {
    /// The metadata that is true now, and its file.
    pub(crate) async fn current(&self) -> Result<(TableMetadata, Location)> {
        let turn = self.table.cache.shared::<tokio::sync::Mutex<()>>(Fingerprint::of(("serve", &self.folder.0)));
        let _turn = turn.lock().await;
        let mut distrusts_base = false;
        for _ in 0..ATTEMPTS {
            let draft = Draft::default();
            let outcome = on_heap(|| self.attempt(&draft, distrusts_base)).await;
            on_heap(|| draft.discard()).await;
            match outcome {
                Ok(Some(current)) => return Ok(current),
                Ok(None) => {}
                Err(error) if error.is_unreadable() && !distrusts_base => distrusts_base = true,
                Err(error) => return Err(error),
            }
        }
        bail!(Conflict, "other servers kept writing to {}; ask again", self.folder.0)
    }

    /// `None` when another server took the version.
    async fn attempt(&self, draft: &Draft, distrusts_base: bool) -> Result<Option<(TableMetadata, Location)>> {
        let folder = &self.folder;
        let versions = folder.versions().await?;
        let newest = versions.last().map_or(0, |(version, _)| *version);
        let base = if versions.is_empty() { None } else { if_readable(folder.read(newest).await)? };

        let state = TableState::latest(self.table).await?;
        let (settings, schemas) = (Settings::served(&state.schema, self.format_version)?, state.schemas.all().await?);
        check_publishable(&schemas, &settings)?;
        let (mapping, partition_fields) = (NameMapping::new(&schemas), state.schema.partition_fields());
        let reader = Reader { store: &folder.0, partition_fields: &partition_fields, cache: &self.table.cache };
        let history =
            History { state: &state, settings: &settings, mapping: &mapping, folder, draft, reader, pool: self.pool };
        let (mut metadata, _) = history.metadata(&schemas, base.as_ref(), distrusts_base).await?;
        metadata.table_uuid = self.uuid(schemas.first().map_or(0, |first| first.time_millis));
        if let Some(base) = base.filter(|base| TableMetadata { last_updated_ms: 0, ..base.clone() } == metadata) {
            return Ok(Some((base, folder.version_file(newest)?)));
        }

        let newest_snapshot = metadata.current_snapshot().map_or(0, |snapshot| snapshot.timestamp_ms);
        metadata.last_updated_ms = Utc::now().timestamp_millis().max(newest_snapshot);
        let (file, json) = (folder.version_file(newest.saturating_add(1))?, metadata.to_json()?);
        if !draft.submit(&file, on_heap(|| file.create(json))).await? {
            return Ok(None);
        }
        if let Err(cause) = clean_up(&Cleanup { folder, reader }, &versions, &metadata).await {
            log::warn!("old files stay in {}: {cause}", folder.0);
        }
        Ok(Some((metadata, file)))
    }

    /// The same from every server and after every restart, since clients refuse a table whose UUID changes.
    fn uuid(&self, created_ms: i64) -> String {
        let identity = format!("{}@{created_ms}", self.table.root);
        let hash = murmur3::murmur3_x64_128(&mut identity.as_bytes(), 0).unwrap_or_default();
        uuid::Builder::from_random_bytes(hash.to_le_bytes()).into_uuid().to_string()
    }
}

/// Cleaning reads every version that stays, so it waits until it has a whole period's worth to delete.
async fn clean_up(cleanup: &Cleanup<'_>, versions: &[(i64, Listed)], current: &TableMetadata) -> Result<()> {
    let cutoff = Utc::now() - GRACE;
    let is_older = async |listed: &Listed, instant| {
        Result::<_>::Ok(listed.meta().await?.is_some_and(|meta| meta.last_modified < instant))
    };
    if versions.len() < 2 || !is_older(&versions[1].1, cutoff - GRACE).await? {
        return Ok(());
    }
    let mut replaced = 1;
    while replaced + 1 < versions.len() && is_older(&versions[replaced + 1].1, cutoff).await? {
        replaced += 1;
    }
    let numbers: Vec<_> = versions.iter().map(|(version, _)| *version).collect();
    cleanup.collect(cleanup.retire(&numbers[..replaced]).await?, &numbers[replaced..], &[current], Some(cutoff)).await
}
