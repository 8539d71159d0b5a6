//! A table that publishes into its own folder, and its Iceberg files as JSON.

use std::fs;
use std::path::PathBuf;

use datafusion_paimon::PaimonSession;
use serde_json::Value as Json;

use crate::avro::AvroFile;
use crate::support::{Warehouse, run};

pub const PUBLISH: &str = "'metadata.iceberg.storage' = 'table-location'";
pub const FORMAT_3: &str = "'metadata.iceberg.format-version' = '3'";

/// The table `default.t`.
pub struct Published {
    pub warehouse: Warehouse,
    session: PaimonSession,
}

impl Published {
    pub async fn after(script: &str) -> Self {
        let warehouse = Warehouse::with(&[]);
        let table = Self { session: warehouse.session().await, warehouse };
        table.run(script).await;
        table
    }

    pub async fn run(&self, script: &str) {
        run(&self.session, script).await;
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.warehouse.folder("default.t").join("metadata").join(name)
    }

    pub fn version(&self, version: u32) -> Json {
        serde_json::from_slice(&fs::read(self.file(&format!("v{version}.metadata.json"))).unwrap()).unwrap()
    }

    /// The version that the hint names.
    pub fn metadata(&self) -> Json {
        self.version(fs::read_to_string(self.file("version-hint.text")).unwrap().parse().unwrap())
    }

    pub fn snapshot(&self) -> Json {
        let metadata = self.metadata();
        let is_current = |snapshot: &&Json| snapshot["snapshot-id"] == metadata["current-snapshot-id"];
        items(&metadata["snapshots"]).iter().find(is_current).unwrap().clone()
    }
}

pub fn items(array: &Json) -> &[Json] {
    array.as_array().unwrap()
}

/// The value at a JSON pointer in each item.
pub fn each(items: &[Json], pointer: &str) -> Json {
    items.iter().map(|item| item.pointer(pointer).cloned().unwrap_or_default()).collect()
}

pub fn manifest_list(snapshot: &Json) -> AvroFile {
    AvroFile::named_by(&snapshot["manifest-list"])
}

pub fn manifests(snapshot: &Json) -> Vec<AvroFile> {
    manifest_list(snapshot).records.iter().map(|manifest| AvroFile::named_by(&manifest["manifest_path"])).collect()
}

pub fn entries(snapshot: &Json) -> Vec<Json> {
    manifests(snapshot).into_iter().flat_map(|manifest| manifest.records).collect()
}

/// The data and delete files of the entries that are not deleted.
pub fn live_files(snapshot: &Json) -> Vec<Json> {
    entries(snapshot).iter().filter(|entry| entry["status"] != 2).map(|entry| entry["data_file"].clone()).collect()
}
