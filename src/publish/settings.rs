//! The `metadata.iceberg.*` options.

use std::collections::BTreeMap;

use crate::avro::Codec;
use crate::error::{Result, Suggestion, bail};
use crate::iceberg::metadata::{MetadataFolder, TableMetadata};
use crate::paimon::options::Options;
use crate::paimon::schema::TableSchema;
use crate::storage::Location;

const PREFIX: &str = "metadata.iceberg.";
pub(super) const STORAGE: &str = "metadata.iceberg.storage";
/// Holds the storage of a table with `latest` visibility, where Java's publisher does not look.
const LATEST_STORAGE: &str = "metadata.iceberg.latest-storage";
const STORAGE_LOCATION: &str = "metadata.iceberg.storage-location";
pub(super) const FORMAT_VERSION: &str = "metadata.iceberg.format-version";
pub(super) const VISIBILITY: &str = "metadata.iceberg.visibility";

const HONOURED: [&str; 11] = [
    "storage",
    "latest-storage",
    "storage-location",
    "format-version",
    "visibility",
    "manifest-compression",
    "manifest-legacy-version",
    "compaction.min.file-num",
    "compaction.max.file-num",
    "delete-after-commit.enabled",
    "previous-versions-max",
];

/// Java's options for external catalogs, which have no effect on the storages that exist here.
const OF_CATALOGS: [&str; 9] =
    ["uri", "hive-", "hadoop-conf-dir", "database", "table", "glue.", "rest.", "table-properties.", "hive."];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    /// `<table>/metadata`
    Table,
    /// `<warehouse>/iceberg/<database>/<table>/metadata`
    Catalog,
}

impl Place {
    pub(super) fn folder(self, table: &Location) -> Result<MetadataFolder> {
        let database = table.parent();
        let warehouse =
            database.as_ref().and_then(|database| Some((database.parent()?, database.name().strip_suffix(".db")?)));
        let parent = match (self, warehouse) {
            (Self::Table, _) => table.clone(),
            (Self::Catalog, Some((warehouse, database))) => {
                warehouse.child("iceberg")?.child(database)?.child(table.name())?
            }
            (Self::Catalog, None) => bail!(
                Invalid,
                "{table} is not in a warehouse's <database>.db folder; set '{STORAGE}' = 'table-location'"
            ),
        };
        parent.child("metadata").map(MetadataFolder)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    /// The options in effect. They are recorded in the metadata's properties.
    pub(super) options: Options,
    pub(super) place: Place,
    pub(super) format_version: u8,
    /// Whether readers see a keyed table's newest rows, instead of its compacted ones.
    pub(super) shows_latest: bool,
    pub(super) codec: Codec,
    pub(super) legacy_names: bool,
    pub(super) merge_min_manifests: usize,
    pub(super) merge_max_manifests: usize,
    pub(super) manifest_target_bytes: usize,
    /// `None` keeps every metadata file.
    pub(super) previous_versions: Option<usize>,
}

impl Settings {
    /// What the table's own options ask for. `None` when they leave publication off.
    pub(crate) fn of_table(schema: &TableSchema) -> Result<Option<Self>> {
        Self::new(schema, &BTreeMap::new())
    }

    /// Refuses keys that are mistyped or that belong to something else.
    pub(crate) fn check_keys<'a>(keys: impl IntoIterator<Item = &'a String>) -> Result<()> {
        let is_known = |name: &str| {
            HONOURED.contains(&name)
                || OF_CATALOGS
                    .iter()
                    .any(|known| name == *known || (known.ends_with(['.', '-']) && name.starts_with(known)))
        };
        match keys.into_iter().find(|key| !key.strip_prefix(PREFIX).is_some_and(is_known)) {
            Some(key) => {
                let full = if key.starts_with(PREFIX) { key.clone() } else { format!("{PREFIX}{key}") };
                bail!(
                    Invalid,
                    "'{key}' is not a publication option{}",
                    Suggestion::among(&full, HONOURED.map(|name| format!("{PREFIX}{name}")))
                )
            }
            None => Ok(()),
        }
    }

    pub(crate) fn is_option(key: &str) -> bool {
        key.starts_with(PREFIX)
    }

    /// The options that a publication was made with. Java records none, so those are the defaults.
    pub(super) fn recorded(metadata: &TableMetadata, place: Place) -> BTreeMap<String, String> {
        let mut options: BTreeMap<_, _> =
            metadata.properties.clone().into_iter().filter(|(key, _)| Self::is_option(key)).collect();
        options
            .entry(STORAGE.to_owned())
            .or_insert_with(|| if place == Place::Table { "table-location" } else { "hadoop-catalog" }.to_owned());
        options
    }

    pub(super) fn new(schema: &TableSchema, overrides: &BTreeMap<String, String>) -> Result<Option<Self>> {
        let own = schema
            .options
            .0
            .iter()
            .filter(|(key, _)| key.strip_prefix(PREFIX).is_some_and(|name| HONOURED.contains(&name)));
        let mut options = Options::default();
        // `latest-storage` sorts before `storage`, so Java's key wins where a table has both.
        for (key, value) in own.chain(
            overrides.iter().filter(|(key, _)| key.strip_prefix(PREFIX).is_some_and(|name| HONOURED.contains(&name))),
        ) {
            options.0.insert(
                if key == LATEST_STORAGE { STORAGE } else { key }.to_owned(),
                value.trim().to_ascii_lowercase(),
            );
        }
        let format_version = options.choice(FORMAT_VERSION, &[("2", 2), ("3", 3)])?;
        let shows_latest = options.choice(VISIBILITY, &[("compacted", false), ("default", false), ("latest", true)])?
            && schema.is_keyed();
        let Some(place) = place(&options)? else { return Ok(None) };
        let key = |name: &str| format!("{PREFIX}{name}");
        let codec = Codec::from_name(options.get(&key("manifest-compression")).unwrap_or("deflate"));
        let previous_versions = options.number(&key("previous-versions-max"))?.unwrap_or(5);
        Ok(Some(Self {
            place,
            format_version,
            shows_latest,
            codec: codec
                .ok_or_else(|| options.invalid(&key("manifest-compression"), "deflate, snappy, zstd or none"))?,
            legacy_names: options.flag(&key("manifest-legacy-version"), false)?,
            merge_min_manifests: options.number(&key("compaction.min.file-num"))?.unwrap_or(10),
            merge_max_manifests: options.number(&key("compaction.max.file-num"))?.unwrap_or(50),
            manifest_target_bytes: schema.options.bytes("manifest.target-file-size")?.unwrap_or(8 << 20),
            previous_versions: options.flag(&key("delete-after-commit.enabled"), true)?.then_some(previous_versions),
            options,
        }))
    }

    /// A publication keeps its format version unless the options state one, and is never lowered.
    pub(super) fn continuing(mut self, published: Option<u8>) -> Result<Self> {
        match published {
            Some(version)
                if version > self.format_version && (version > 3 || self.options.get(FORMAT_VERSION).is_some()) =>
            {
                bail!(
                    Invalid,
                    "it is published in Iceberg format {version}, which cannot be lowered to {}; set '{FORMAT_VERSION}' = '{version}'",
                    self.format_version
                )
            }
            Some(version) => self.format_version = self.format_version.max(version),
            None => {}
        }
        self.options.0.insert(FORMAT_VERSION.to_owned(), self.format_version.to_string());
        Ok(self)
    }

    /// Whether Java's publisher, going by the table's options, writes to the same folder.
    pub(super) fn is_shared_with_java(&self, schema: &TableSchema) -> bool {
        place(&schema.options).map_or(true, |java| java == Some(self.place))
    }
}

fn place(options: &Options) -> Result<Option<Place>> {
    if let Some(storage @ ("hive-catalog" | "rest-catalog")) = options.get(STORAGE) {
        bail!(Unsupported, "'{STORAGE}' = '{storage}' is not supported; use 'hadoop-catalog' or 'table-location'");
    }
    let implied = options.choice(
        STORAGE,
        &[("disabled", None), ("table-location", Some(Place::Table)), ("hadoop-catalog", Some(Place::Catalog))],
    )?;
    match implied {
        Some(_) if options.get(STORAGE_LOCATION).is_some() => options.choice(
            STORAGE_LOCATION,
            &[("table-location", Some(Place::Table)), ("catalog-location", Some(Place::Catalog))],
        ),
        _ => Ok(implied),
    }
}

/// Java's publisher would extend `latest` metadata without its deletion vectors, and superseded rows
/// would return. So such a table keeps its storage under a key that Java does not read.
pub(crate) fn hide_storage_from_java(schema: &mut TableSchema) {
    let shows_latest = schema.is_keyed()
        && schema.options.get(VISIBILITY).is_some_and(|visibility| visibility.trim().eq_ignore_ascii_case("latest"));
    let options = &mut schema.options.0;
    let hidden = options.remove(LATEST_STORAGE);
    if let Some(storage) = options.remove(STORAGE).or(hidden) {
        options.insert(if shows_latest { LATEST_STORAGE } else { STORAGE }.to_owned(), storage);
    }
}
