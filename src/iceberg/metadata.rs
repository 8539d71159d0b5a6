//! Reads and serializes `v<N>.metadata.json`, and finds the versions in a metadata folder. The publisher and the
//! readers of published tables both use it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::schema::{PartitionSpec, from_iceberg};
use crate::cache::{Cache, Fingerprint, Weigh};
use crate::error::{Result, error};
use crate::paimon::position_by_id;
use crate::paimon::types::Field;
use crate::storage::{ListedFile, Location, if_found};

pub(crate) const NAME_MAPPING: &str = "schema.name-mapping.default";
/// In the summary of each snapshot that this crate publishes.
pub(crate) const HIDDEN_FILES: &str = "paimon-hidden-files";
/// In the summary of a branch's snapshots: the branch, and the id that the snapshot has in Paimon.
pub(crate) const BRANCH: &str = "paimon-branch";
pub(crate) const PAIMON_SNAPSHOT_ID: &str = "paimon-snapshot-id";
pub(crate) const MAIN_REF: &str = "main";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub(crate) struct TableMetadata {
    pub format_version: u8,
    pub table_uuid: String,
    pub location: String,
    pub last_sequence_number: i64,
    pub last_updated_ms: i64,
    pub last_column_id: i32,
    pub schemas: Vec<Json>,
    pub current_schema_id: i64,
    pub partition_specs: Vec<PartitionSpec>,
    pub default_spec_id: i32,
    pub last_partition_id: i32,
    pub sort_orders: Vec<Json>,
    pub default_sort_order_id: i32,
    pub properties: BTreeMap<String, String>,
    pub current_snapshot_id: Option<i64>,
    pub snapshots: Vec<Snapshot>,
    pub refs: BTreeMap<String, Reference>,
    pub snapshot_log: Vec<SnapshotLogEntry>,
    pub metadata_log: Vec<MetadataLogEntry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_row_id: Option<i64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Snapshot {
    #[serde(default)]
    pub sequence_number: i64,
    pub snapshot_id: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_snapshot_id: Option<i64>,
    pub timestamp_ms: i64,
    #[serde(default)]
    /// It is shared, because each version of the metadata repeats nearly all snapshots of the one before.
    pub summary: Arc<BTreeMap<String, String>>,
    pub manifest_list: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_row_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub added_rows: Option<i64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Reference {
    pub snapshot_id: i64,
    #[serde(rename = "type")]
    pub kind: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct SnapshotLogEntry {
    pub snapshot_id: i64,
    pub timestamp_ms: i64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct MetadataLogEntry {
    pub metadata_file: String,
    pub timestamp_ms: i64,
}

impl Weigh for TableMetadata {
    fn weight(&self) -> usize {
        4096 * self.schemas.len() + 2048 * self.snapshots.len()
    }
}

impl TableMetadata {
    /// A publisher reads the last few versions for each commit. The key is the content, since a version can be replaced.
    pub(crate) fn parse_once(file: &Location, bytes: &[u8], cache: &Cache) -> Result<Arc<Self>> {
        let key = Fingerprint::of(bytes);
        if let Some(known) = cache.get(key) {
            return Ok(known);
        }
        let parsed = Arc::new(Self::parse(file, bytes)?);
        cache.insert(key, Arc::clone(&parsed));
        Ok(parsed)
    }

    /// Spares [`Self::parse_once`] the work for what [`Self::to_json`] has returned.
    pub(crate) fn remember_as(&self, json: &[u8], cache: &Cache) {
        cache.insert(Fingerprint::of(json), Arc::new(self.clone()));
    }

    pub(crate) async fn read(file: &Location) -> Result<Self> {
        Self::parse(file, &file.read().await?)
    }

    pub(crate) fn parse(file: &Location, bytes: &[u8]) -> Result<Self> {
        let damaged = |cause: &dyn std::fmt::Display| {
            error!(Damaged, advice: "publish the table again with CALL sys.publish_iceberg", "file {file} is damaged ({cause})").naming_file(file)
        };
        let metadata: Self = serde_json::from_slice(bytes).map_err(|cause| damaged(&cause).with_source(cause))?;
        if metadata.format_version == 0 || metadata.location.is_empty() || metadata.schemas.is_empty() {
            return Err(damaged(&"it is not Iceberg table metadata"));
        }
        if metadata.current_snapshot_id.is_some_and(|id| id >= 0) && metadata.current_snapshot().is_none() {
            return Err(damaged(&"it lacks its current snapshot"));
        }
        Ok(metadata)
    }

    pub(crate) fn to_json(&self) -> Result<Vec<u8>> {
        let json = match self.format_version {
            1 => serde_json::to_value(self).and_then(|json| serde_json::to_vec(&self.in_format_1(json))),
            _ => serde_json::to_vec(self),
        };
        json.map_err(|cause| error!(Engine, source: cause, "cannot encode Iceberg metadata: {cause}"))
    }

    /// Format 1 has no sequence numbers, and repeats the current schema and partition spec.
    fn in_format_1(&self, mut json: Json) -> Json {
        let remove = |object: &mut Json, key| object.as_object_mut().map(|members| members.shift_remove(key));
        remove(&mut json, "last-sequence-number");
        for snapshot in json["snapshots"].as_array_mut().into_iter().flatten() {
            remove(snapshot, "sequence-number");
        }
        json["schema"] = self.schema(self.current_schema_id).cloned().into();
        json["partition-spec"] = json["partition-specs"][0]["fields"].clone();
        json
    }

    /// Returns the metadata with only the snapshots and the refs of the main branch.
    #[cfg(feature = "catalogs")]
    pub(crate) fn without_branches(mut self) -> Self {
        self.snapshots.retain(|snapshot| snapshot.branch().is_none());
        self.refs.retain(|name, reference| name == MAIN_REF || reference.is_tag());
        self
    }

    pub(crate) fn schema(&self, id: i64) -> Option<&Json> {
        self.schemas.iter().find(|schema| schema["schema-id"] == id)
    }

    pub(crate) fn fields(&self, schema_id: i64) -> Result<Vec<Field>> {
        let lacking = || error!(Damaged, advice: "publish it again", "its Iceberg metadata lacks schema {schema_id}");
        from_iceberg(self.schema(schema_id).ok_or_else(lacking)?)
    }

    #[cfg(feature = "catalogs")]
    pub(crate) fn default_spec(&self) -> Option<&PartitionSpec> {
        self.partition_specs.iter().find(|spec| spec.spec_id == self.default_spec_id)
    }

    pub(crate) fn snapshot(&self, id: i64) -> Option<&Snapshot> {
        position_by_id(&self.snapshots, id, |snapshot| snapshot.snapshot_id).map(|index| &self.snapshots[index])
    }

    pub(crate) fn current_snapshot(&self) -> Option<&Snapshot> {
        self.snapshot(self.current_snapshot_id?)
    }
}

impl Reference {
    pub(crate) fn tag(snapshot_id: i64) -> Self {
        Self { snapshot_id, kind: "tag".to_owned() }
    }

    pub(crate) fn branch(snapshot_id: i64) -> Self {
        Self { snapshot_id, kind: "branch".to_owned() }
    }

    pub(crate) fn is_tag(&self) -> bool {
        self.kind == "tag"
    }
}

impl Snapshot {
    /// Returns the Paimon branch that this snapshot is of, or `None` for the main one.
    pub(crate) fn branch(&self) -> Option<&str> {
        self.summary.get(BRANCH).map(String::as_str)
    }

    /// Returns the id of the Paimon snapshot that this one shows.
    pub(crate) fn paimon_id(&self) -> i64 {
        if self.branch().is_some() { self.count(PAIMON_SNAPSHOT_ID) } else { self.snapshot_id }
    }

    pub(crate) fn count(&self, key: &str) -> i64 {
        self.summary.get(key).and_then(|count| count.parse().ok()).unwrap_or_default()
    }
}

/// A `metadata` folder in the layout of Iceberg's Hadoop catalog.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct MetadataFolder(pub Location);

impl MetadataFolder {
    pub(crate) fn version_file(&self, version: i64) -> Result<Location> {
        self.0.child(&format!("v{version}.metadata.json"))
    }

    pub(crate) fn hint_file(&self) -> Result<Location> {
        self.0.child("version-hint.text")
    }

    /// Returns the version that the hint names, which may be stale.
    pub(crate) async fn hinted_version(&self) -> Result<Option<i64>> {
        let hint = self.hint_file()?.read_if_exists().await?;
        Ok(hint.and_then(|hint| str::from_utf8(&hint).ok()?.trim().parse().ok()))
    }

    /// Lists the metadata files by rising version.
    pub(crate) async fn versions(&self) -> Result<Vec<(i64, ListedFile)>> {
        Ok(self.0.list_starting_with("v").await?.numbered("v", ".metadata.json"))
    }

    pub(crate) async fn newest_version(&self) -> Result<Option<i64>> {
        Ok(self.versions().await?.last().map(|(version, _)| *version))
    }

    pub(crate) async fn newest(&self) -> Result<Option<TableMetadata>> {
        let Some(listed) = self.newest_version().await? else { return Ok(None) };
        // A publisher may have retired that version since the listing.
        match if_found(self.read(listed).await)? {
            Some(metadata) => Ok(Some(metadata)),
            None => self.read(self.newest_version().await?.unwrap_or(listed)).await.map(Some),
        }
    }

    pub(crate) async fn read(&self, version: i64) -> Result<TableMetadata> {
        TableMetadata::read(&self.version_file(version)?).await
    }
}
