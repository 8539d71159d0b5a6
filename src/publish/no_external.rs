//! Refuses external catalogs in a build without the `catalogs` feature.

use super::settings::{External, Settings};
use crate::error::{Result, bail};
use crate::iceberg::metadata::MetadataFolder;
use crate::paimon::table::Table;

impl External {
    pub(super) fn check(&self) -> Result<()> {
        bail!(Unsupported, "publishing to a REST catalog, Hive or Glue needs the crate's `catalogs` feature")
    }

    pub(super) async fn sync(&self, _: &Table, _: &MetadataFolder, _: &Settings) -> Result<bool> {
        self.check().map(|()| false)
    }

    pub(super) async fn hand_over(&self, _: &Table, _: Option<&Self>) -> Result<()> {
        self.check()
    }

    pub(super) async fn withdraw(&self, _: &Table) -> Result<()> {
        self.check()
    }
}
