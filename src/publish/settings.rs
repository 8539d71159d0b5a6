//! The `metadata.iceberg.*` options.

use std::collections::BTreeMap;

use super::levels::PublishedLevels;
use crate::avro::Codec;
use crate::error::{Result, Suggestion, bail, error};
use crate::iceberg::metadata::{MetadataFolder, TableMetadata};
use crate::paimon::options::Options;
use crate::paimon::schema::TableSchema;
use crate::paimon::secrets::is_secret;
use crate::paimon::table::Table;
use crate::storage::Location;

pub(super) const PREFIX: &str = "metadata.iceberg.";
pub(super) const STORAGE: &str = "metadata.iceberg.storage";
/// Holds the storage of a table with `latest` visibility, where Java's publisher does not look.
const LATEST_STORAGE: &str = "metadata.iceberg.latest-storage";
const STORAGE_LOCATION: &str = "metadata.iceberg.storage-location";
pub(crate) const FORMAT_VERSION: &str = "metadata.iceberg.format-version";
pub(super) const VISIBILITY: &str = "metadata.iceberg.visibility";
pub(super) const TABLE_PROPERTY: &str = "metadata.iceberg.table-properties.";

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

/// The options of external catalogs. One that ends in a dot or a dash starts many.
const OF_CATALOGS: [&str; 9] =
    ["uri", "hive-", "hadoop-conf-dir", "database", "table", "glue.", "rest.", "table-properties.", "hive."];

/// Properties that Iceberg or the publisher owns, by how they start.
const RESERVED_PROPERTIES: [&str; 10] = [
    "format-version",
    "uuid",
    "snapshot-count",
    "current-snapshot-",
    "current-schema",
    "default-",
    "gc.enabled",
    "schema.name-mapping.",
    "paimon.publication.",
    PREFIX,
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Service {
    Rest,
    /// A Hive metastore, or Glue in its place.
    Hive,
}

/// A catalog that is told of each publication.
#[derive(Debug, Clone)]
pub(super) struct External {
    pub service: Service,
    /// All the table's options under the overrides, secrets included.
    #[cfg_attr(not(feature = "catalogs"), expect(dead_code))]
    pub options: Options,
}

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
    /// The options in effect, without secrets. They are recorded in the metadata's properties.
    pub(super) options: Options,
    pub(super) place: Place,
    pub(super) external: Option<External>,
    /// Whether this is for the server, which has a folder of its own and shows no history but tags.
    pub(super) is_served: bool,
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
        for key in keys {
            if !key.strip_prefix(PREFIX).is_some_and(is_known) {
                let full = if key.starts_with(PREFIX) { key.clone() } else { format!("{PREFIX}{key}") };
                let known = HONOURED
                    .iter()
                    .chain(&["uri", "rest.uri", "database", "table"])
                    .map(|name| format!("{PREFIX}{name}"));
                bail!(Invalid, "'{key}' is not a publication option{}", Suggestion::among(&full, known))
            }
            if key.strip_prefix(TABLE_PROPERTY).is_some_and(|name| is_reserved(name) || is_secret(name, "")) {
                bail!(
                    Invalid,
                    "'{key}' cannot be published: that property is a secret, or is Iceberg's or the publisher's own"
                );
            }
        }
        Ok(())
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

    /// What a publication was made with, whatever the table's options are now.
    pub(crate) fn of_metadata(schema: &TableSchema, metadata: &TableMetadata) -> Result<Self> {
        let settings = Self::new(&without_options(schema), &Self::recorded(metadata, Place::Table))?;
        settings
            .ok_or_else(|| error!(Damaged, "its Iceberg metadata records that publication is off; publish it again"))
    }

    pub(super) fn new(schema: &TableSchema, overrides: &BTreeMap<String, String>) -> Result<Option<Self>> {
        let (mut given, mut options) = (Options::default(), Options::default());
        // `latest-storage` sorts before `storage`, so Java's key wins where a table has both.
        for (key, value) in schema.options.0.iter().chain(overrides) {
            given.0.insert(if key == LATEST_STORAGE { STORAGE } else { key }.to_owned(), value.clone());
        }
        let service = storage(&given)?.and_then(|(_, service)| service);
        for (key, value) in given.0.iter().filter(|(key, value)| !is_secret(key, value)) {
            match key.strip_prefix(PREFIX) {
                Some(name) if HONOURED.contains(&name) => {
                    options.0.insert(key.clone(), value.trim().to_ascii_lowercase())
                }
                Some(_) if service.is_some() || key.starts_with(TABLE_PROPERTY) => {
                    options.0.insert(key.clone(), value.clone())
                }
                _ => None,
            };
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
            external: service.map(|service| External { service, options: given }),
            is_served: false,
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

    /// The table's own publication options play no part.
    #[cfg(feature = "serve")]
    pub(super) fn served(schema: &TableSchema, format_version: u8) -> Result<Self> {
        let plain = without_options(schema);
        let shows_latest = format_version >= 3
            && (plain.options.merge_engine()?.picks_a_stored_row() || plain.options.hides_level_zero()?);
        let visibility = if shows_latest { "latest" } else { "compacted" };
        let options =
            [(STORAGE, "table-location"), (FORMAT_VERSION, &format_version.to_string()), (VISIBILITY, visibility)];
        let settings = Self::new(&plain, &options.map(|(key, value)| (key.to_owned(), value.to_owned())).into())?;
        let mut settings = settings.ok_or_else(|| error!(Engine, "the server's own options are wrong"))?;
        settings.options.0.remove(STORAGE);
        Ok(Self { is_served: true, ..settings })
    }

    /// What `table-properties.*` asks for, and what keeps a REST service's own metadata files few.
    pub(super) fn table_properties(&self) -> BTreeMap<String, String> {
        let mut properties = BTreeMap::new();
        if let Some(count) = self
            .previous_versions
            .filter(|_| self.external.as_ref().is_some_and(|external| external.service == Service::Rest))
        {
            properties.insert("write.metadata.delete-after-commit.enabled".to_owned(), "true".to_owned());
            properties.insert("write.metadata.previous-versions-max".to_owned(), count.max(1).to_string());
        }
        let asked = self.options.0.iter().filter_map(|(key, value)| Some((key.strip_prefix(TABLE_PROPERTY)?, value)));
        properties
            .extend(asked.filter(|(name, _)| !is_reserved(name)).map(|(name, value)| (name.to_owned(), value.clone())));
        properties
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

    pub(crate) fn published_levels(&self, schema: &TableSchema) -> Result<PublishedLevels> {
        Ok(match schema.options.levels_are_merged()? {
            _ if self.shows_latest || !schema.is_keyed() => PublishedLevels { lowest: 0, is_one_run: false },
            true => PublishedLevels { lowest: 1, is_one_run: false },
            false => PublishedLevels { lowest: schema.options.top_level()?, is_one_run: true },
        })
    }

    pub(crate) fn folder(&self, table: &Location) -> Result<MetadataFolder> {
        self.place.folder(table)
    }

    /// Whether Java's publisher, going by the table's options, writes to the same folder.
    pub(super) fn is_shared_with_java(&self, schema: &TableSchema) -> bool {
        !self.is_served && place(&schema.options).map_or(true, |java| java == Some(self.place))
    }
}

fn without_options(schema: &TableSchema) -> TableSchema {
    let mut bare = schema.clone();
    bare.options.0.retain(|key, _| !Settings::is_option(key));
    bare
}

/// Where a table can have Iceberg metadata.
pub(crate) fn metadata_folders(table: &Table) -> Vec<MetadataFolder> {
    [Place::Catalog, Place::Table].into_iter().filter_map(|place| place.folder(&table.root).ok()).collect()
}

fn is_reserved(property: &str) -> bool {
    property.is_empty() || RESERVED_PROPERTIES.iter().any(|start| property.starts_with(start))
}

fn storage(options: &Options) -> Result<Option<(Place, Option<Service>)>> {
    options.choice(
        STORAGE,
        &[
            ("disabled", None),
            ("table-location", Some((Place::Table, None))),
            ("hadoop-catalog", Some((Place::Catalog, None))),
            ("rest-catalog", Some((Place::Catalog, Some(Service::Rest)))),
            ("hive-catalog", Some((Place::Catalog, Some(Service::Hive)))),
        ],
    )
}

fn place(options: &Options) -> Result<Option<Place>> {
    let implied = storage(options)?.map(|(place, _)| place);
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
