//! Knows the names of Java's catalog options. A mistyped one could make a writer skip a lock, so it is refused.

use crate::error::{Result, Suggestion, bail};
use crate::paimon::options::Options;
use crate::storage::is_store_option;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CatalogKind {
    FileSystem,
    Hive,
    Jdbc,
    Rest,
}

const KINDS: [(&str, CatalogKind); 4] = [
    ("filesystem", CatalogKind::FileSystem),
    ("hive", CatalogKind::Hive),
    ("jdbc", CatalogKind::Jdbc),
    ("rest", CatalogKind::Rest),
];

// A name that ends in a dot or a dash stands for all that start with it.
const COMMON: &[&str] = &[
    "type",
    "catalog-type",
    "metastore",
    "warehouse",
    "default-database",
    "table-default.",
    "lock.enabled",
    "lock.type",
    "lock-acquire-timeout",
    "lock-check-max-sleep",
    "sync-all-properties",
    "table.type",
];
/// These tune Java's caches and pools, or concern kinds of table that are refused here. Nothing stale is ever served.
const WITHOUT_EFFECT: &[&str] = &[
    "property-version",
    "cache-enabled",
    "cache.",
    "local-cache.",
    "io-cache.",
    "client-pool-",
    "file-io.",
    "resolving-file-io.enabled",
    "case-sensitive",
    "allow-upper-case",
    "format-table.enabled",
    "catalog-options-table.enabled",
    "disable-create-table-in-default-db",
    "log.system.auto-register",
];
const OF_HIVE: &[&str] =
    &["uri", "hive-conf-dir", "hive.", "metastore.", "location-in-properties", "alter-table-cascade"];
const OF_JDBC: &[&str] = &["uri", "jdbc.", "catalog-key", "lock-key-max-length"];
const OF_REST: &[&str] =
    &["uri", "token", "token.provider", "prefix", "header.", "dlf.", "data-token.enabled", "rest.client."];

impl CatalogKind {
    pub(crate) fn of(options: &Options) -> Result<Self> {
        let is_mistyped = |key: &&String| *key != "metastore" && Suggestion::among(key, ["metastore"]).is_some();
        if let Some(key) = options.0.keys().find(is_mistyped) {
            bail!(Invalid, "there is no catalog option '{key}'; did you mean 'metastore'?");
        }
        let metastore = options.choice_at("metastore", &KINDS)?;
        let is_own_lock = |name: &str| KINDS[1..3].contains(&(name.trim().to_lowercase().as_str(), metastore));
        if options.get("lock.type").is_some_and(|name| !is_own_lock(name)) {
            bail!(
                Unsupported,
                "catalog option 'lock.type' is not supported; only a Hive or JDBC catalog has a lock, its own"
            );
        }
        Ok(metastore)
    }
}

/// Refuses an option that the catalog does not have.
pub(crate) fn check_option_names(options: &Options) -> Result<()> {
    let (own, advice) = match CatalogKind::of(options)? {
        CatalogKind::FileSystem => (&[][..], " without a 'metastore'"),
        CatalogKind::Hive => (OF_HIVE, " under 'metastore' = 'hive'"),
        CatalogKind::Jdbc => (OF_JDBC, " under 'metastore' = 'jdbc'"),
        CatalogKind::Rest => (OF_REST, " under 'metastore' = 'rest'"),
    };
    let known = [COMMON, WITHOUT_EFFECT, own].concat();
    let fits = |key: &str, name: &str| key == name || (name.ends_with(['.', '-']) && key.starts_with(name));
    match options.0.keys().find(|key| !is_store_option(key) && !known.iter().any(|name| fits(key, name))) {
        Some(key) => {
            bail!(Unsupported, "catalog option '{key}' is not supported{advice}{}", Suggestion::among(key, known))
        }
        None => Ok(()),
    }
}
