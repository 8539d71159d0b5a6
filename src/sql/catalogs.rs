//! `CREATE CATALOG`, `USE` and `SET`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use datafusion::catalog::CatalogProvider;
use datafusion::error::Result;

use super::statement::{Answer, Statement};
use crate::catalog::{DEFAULT_DATABASE, IcebergCatalog, OpenOptions, PaimonCatalog};
use crate::error::bail;
use crate::paimon::options::Options;
use crate::storage::is_store_option;

/// Options of Java's catalogs that have no effect here: nothing stale is ever served.
const IGNORED_OPTIONS: [&str; 3] = ["cache-enabled", "property-version", "lock.enabled"];

impl Statement<'_> {
    pub(super) async fn create_catalog(
        &self,
        name: String,
        if_not_exists: bool,
        options: BTreeMap<String, String>,
    ) -> Answer {
        if self.catalog(&name).is_ok() {
            if if_not_exists {
                return self.done();
            }
            bail!(AlreadyExists, "catalog \"{name}\" exists already");
        }
        let given = Options(options.clone());
        if given.get("type") == Some("iceberg") && given.choice("catalog-type", &[("hadoop", false), ("rest", true)])? {
            let catalog = IcebergCatalog::rest(options, Arc::clone(self.state.runtime_env())).await?;
            self.session.context().register_catalog(name, Arc::new(catalog));
            return self.done();
        }
        let is_known = |key: &str| {
            ["type", "warehouse", "metastore", "catalog-type"].contains(&key)
                || IGNORED_OPTIONS.contains(&key)
                || is_store_option(key)
        };
        if let Some(key) = options.keys().find(|key| !is_known(key)) {
            bail!(
                Unsupported,
                "catalog option '{key}' is not supported; the options are 'type', 'warehouse', 'catalog-type', 's3.*' and 'fs.oss.*'"
            );
        }
        let (Some(kind), Some(warehouse)) = (given.get("type"), given.get("warehouse")) else {
            bail!(
                Invalid,
                "a catalog needs a type and a warehouse, as in WITH ('type' = 'paimon', 'warehouse' = '/path')"
            );
        };
        let open = OpenOptions::in_session(self.state.runtime_env(), warehouse, options);
        let catalog: Arc<dyn CatalogProvider> = match kind {
            "paimon" => {
                given.choice("metastore", &[("filesystem", ())])?;
                Arc::new(PaimonCatalog::open_with(warehouse, open).await?)
            }
            "iceberg" => Arc::new(IcebergCatalog::hadoop(warehouse, &open).await?),
            _ => return Err(given.invalid("type", "paimon or iceberg").into()),
        };
        self.session.context().register_catalog(name, catalog);
        self.done()
    }

    pub(super) fn use_catalog(&self, name: &str) -> Answer {
        let databases = self.catalog(name)?.schema_names();
        let database = databases.iter().find(|database| *database == DEFAULT_DATABASE).or(databases.first());
        self.choose(name, database.map_or(DEFAULT_DATABASE, String::as_str), false)
    }

    pub(super) async fn use_database(&self, name: &[String]) -> Answer {
        let (catalog, database) = self.resolve_database(name)?;
        match self.check_database(&catalog, &database).await {
            Ok(()) => self.choose(&catalog, &database, true),
            Err(_) if name.len() == 1 && self.catalog(&database).is_ok() => self.use_catalog(&database),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn check_database(&self, catalog: &str, database: &str) -> Result<()> {
        self.refresh_catalogs().await?;
        match self.warehouse(catalog).await? {
            _ if self.catalog(catalog)?.schema_names().iter().any(|known| known == database) => Ok(()),
            Some(warehouse) => Err(warehouse.no_such_database(database).await.into()),
            None => bail!(NotFound, "database \"{database}\" not found in catalog \"{catalog}\""),
        }
    }

    fn choose(&self, catalog: &str, database: &str, is_chosen: bool) -> Answer {
        self.set("datafusion.catalog.default_catalog", catalog)?;
        self.set("datafusion.catalog.default_schema", database)?;
        self.session.has_chosen_database.store(is_chosen, Ordering::Relaxed);
        self.done()
    }

    fn set(&self, key: &str, value: &str) -> Result<()> {
        self.session.context().state_ref().write().config_mut().options_mut().set(key, value)
    }

    pub(super) fn set_quoted(&self, key: &str, value: &str) -> Answer {
        match (key, value.to_ascii_lowercase().as_str()) {
            // Flink scripts start with these, and they describe what happens here anyway.
            ("execution.runtime-mode", "batch") | ("table.dml-sync" | "sql-client.execution.result-mode", _) => {}
            _ if key.starts_with("datafusion.") => self.set(key, value)?,
            _ => bail!(
                Unsupported,
                "setting '{key}' = '{value}' is not supported; statements run in batch mode, and SHOW ALL lists the settings"
            ),
        }
        self.done()
    }
}
