//! Reads `hive-site.xml`, which has the metastore's address and settings.

use std::collections::BTreeMap;

use crate::error::{Result, error};
use crate::storage::{Location, parse_site};

/// Returns the properties of the `hive-site.xml` in a folder, which `option` has named.
pub(crate) async fn read_hive_site(folder: &Location, option: &str) -> Result<BTreeMap<String, String>> {
    let file = if folder.name().ends_with(".xml") { folder.clone() } else { folder.child("hive-site.xml")? };
    let bytes = file.read_if_exists().await?.ok_or_else(|| error!(Invalid, "there is no {file}; check '{option}'"))?;
    parse_site(&file, &bytes)
}
