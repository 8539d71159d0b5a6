//! Reads Hadoop's and Hive's `*-site.xml` files, and the Hadoop settings among a catalog's options.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

use crate::error::{Result, bail, error};
use crate::tasks::blocking;

const CONF_DIR: &str = "hadoop-conf-dir";
const SITE_FILES: [&str; 2] = ["core-site.xml", "hdfs-site.xml"];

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

/// Returns the properties of a site file. Of two with one name, the later wins.
pub(crate) fn parse_site(file: impl std::fmt::Display, bytes: &[u8]) -> Result<BTreeMap<String, String>> {
    if bytes.contains(&0) {
        bail!(Invalid, "{file} is not UTF-8; save it in that encoding");
    }
    // The values that matter are ASCII, whatever encoding the comments have.
    let text = String::from_utf8_lossy(bytes);
    // The parser's message could quote a password.
    let configuration: Configuration = quick_xml::de::from_str(text.trim_start_matches('\u{feff}')).map_err(|_| {
        error!(Invalid, "{file} is not a well-formed Hadoop configuration; repair it, or give its settings as options")
    })?;
    let pair = |child| match child {
        Child::Property(Property { name, value }) => Some((name.trim().to_owned(), value.trim().to_owned())),
        Child::Other => None,
    };
    Ok(configuration.children.into_iter().filter_map(pair).filter(|(_, value)| !value.is_empty()).collect())
}

pub(crate) struct HadoopConfig {
    pub settings: BTreeMap<String, String>,
}

impl HadoopConfig {
    /// Reads the site files, and puts the options over them. As in Java, `hadoop.x` sets `x`.
    pub(crate) async fn load(options: &BTreeMap<String, String>) -> Result<Self> {
        let options = options.clone();
        blocking(move || Self::read(&options)).await?
    }

    fn read(options: &BTreeMap<String, String>) -> Result<Self> {
        let named = options.get(CONF_DIR).map(|folder| PathBuf::from(folder.trim().trim_start_matches("file:")));
        if let Some(folder) = named.as_ref().filter(|folder| !SITE_FILES.iter().any(|name| folder.join(name).exists()))
        {
            bail!(Invalid, "{} holds neither core-site.xml nor hdfs-site.xml; check '{CONF_DIR}'", folder.display());
        }
        let variable = |name| std::env::var_os(name).map(PathBuf::from);
        let folder =
            named.or(variable("HADOOP_CONF_DIR")).or(variable("HADOOP_HOME").map(|home| home.join("etc/hadoop")));
        let mut settings = BTreeMap::new();
        for file in
            folder.iter().flat_map(|folder| SITE_FILES.map(|name| folder.join(name))).filter(|file| file.exists())
        {
            let bytes = std::fs::read(&file)
                .map_err(|cause| error!(Storage, source: cause, "cannot read {}: {cause}", file.display()))?;
            settings.extend(parse_site(file.display(), &bytes)?);
        }
        for (key, value) in options {
            // Some of Hadoop's own names start with the prefix too.
            let names = [Some(key.as_str()), key.strip_prefix("hadoop.")].into_iter().flatten();
            let is_hadoops = |name: &&str| ["hadoop.", "dfs.", "fs."].iter().any(|prefix| name.starts_with(prefix));
            settings.extend(names.filter(is_hadoops).map(|name| (name.to_owned(), value.trim().to_owned())));
        }
        Ok(Self { settings })
    }

    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.settings.get(key).map(String::as_str)
    }

    /// Returns the `scheme://authority` in which a path without one lies, unless that is the local disk.
    pub(crate) fn default_file_system(&self) -> Option<&str> {
        let url = self.get("fs.defaultFS").or(self.get("fs.default.name"))?;
        (!url.starts_with("file:")).then(|| url.trim_end_matches('/'))
    }
}
