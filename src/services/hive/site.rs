//! Reads `hive-site.xml`, from which a table can take the metastore's address and settings.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::error::{Result, error};
use crate::storage::Location;

#[derive(Deserialize)]
struct Configuration {
    #[serde(rename = "$value", default)]
    children: Vec<Child>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Child {
    Property(Property),
    #[serde(other)]
    Other,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Property {
    #[serde(alias = "@name")]
    name: String,
    #[serde(alias = "@value")]
    value: String,
}

/// Returns the properties of the `hive-site.xml` in a folder. Of two with one name, the later wins.
pub(crate) async fn read_hive_site(folder: &Location) -> Result<BTreeMap<String, String>> {
    let file = if folder.name().ends_with(".xml") { folder.clone() } else { folder.child("hive-site.xml")? };
    let bytes = file.read_if_exists().await?;
    let bytes = bytes.ok_or_else(|| error!(Invalid, "there is no {file}; check 'metadata.iceberg.hive-conf-dir'"))?;
    if bytes.contains(&0) {
        return Err(error!(Invalid, "{file} is not UTF-8; save it in that encoding"));
    }
    // The values that matter are ASCII, whatever encoding the comments have.
    let text = String::from_utf8_lossy(&bytes);
    // The parser's message could quote a password.
    let configuration: Configuration = quick_xml::de::from_str(text.trim_start_matches('\u{feff}')).map_err(|_| {
        error!(
            Invalid,
            "{file} is not a well-formed Hadoop configuration; repair it, or set 'metadata.iceberg.uri' instead"
        )
    })?;
    let pair = |child| match child {
        Child::Property(Property { name, value }) => Some((name.trim().to_owned(), value.trim().to_owned())),
        Child::Other => None,
    };
    Ok(configuration.children.into_iter().filter_map(pair).filter(|(_, value)| !value.is_empty()).collect())
}
