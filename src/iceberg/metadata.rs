//! Reads and serializes `v<N>.metadata.json`, and finds the versions in a metadata folder. The publisher and the
//! readers of published tables both use it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::schema::{PartitionSpec, from_iceberg};
use crate::error::{Result, error};
use crate::paimon::position_by_id;
use crate::paimon::types::Field;
use crate::storage::{ListedFile, Location, if_found};

pub(crate) const NAME_MAPPING: &str = "schema.name-mapping.default";
/// In the summary of each snapshot that this crate publishes.
pub(crate) const HIDDEN_FILES: &str = "paimon-hidden-files";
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
    pub summary: BTreeMap<String, String>,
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

impl TableMetadata {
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
        serde_json::to_vec(self)
            .map_err(|cause| error!(Engine, source: cause, "cannot encode Iceberg metadata: {cause}"))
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

impl Snapshot {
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

    /// Lists the metadata files by rising version.
    pub(crate) async fn versions(&self) -> Result<Vec<(i64, ListedFile)>> {
        Ok(self.0.list().await?.numbered("v", ".metadata.json"))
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
