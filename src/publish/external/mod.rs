//! Brings a table's entry in a REST catalog, a Hive metastore or Glue in line with its metadata folder. The publisher
//! calls it after it has written the folder, which is the source of truth. Every round loads the entry *before* it
//! reads the folder, so an entry that is ahead of the folder proves a rollback, and is never just a faster publisher's.

mod entry;
mod files;
mod metastore;
mod rest;
mod rest_create;
mod rest_plan;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::files::CatalogFiles;
use super::settings::{External, PREFIX, Service, Settings};
use crate::cache::Fingerprint;
use crate::error::{Result, bail};
use crate::iceberg::metadata::MetadataFolder;
use crate::paimon::filesystem_catalog::split_table_path;
use crate::paimon::options::Options;
use crate::paimon::table::Table;
use crate::services::{EntryName, Glue, Hive, RestClient, RetryBudget, read_hive_site};
use crate::storage::Location;
use crate::tasks::on_heap;

const HIVE_URI: &str = "metadata.iceberg.uri";
const HIVE_CLIENT: &str = "org.apache.hadoop.hive.metastore.HiveMetaStoreClient";
const GLUE_CLIENT: &str = "com.amazonaws.glue.catalog.metastore.AWSCatalogMetastoreClient";

impl External {
    fn get(&self, name: &str) -> Option<&str> {
        self.options.get(&format!("{PREFIX}{name}")).map(str::trim).filter(|value| !value.is_empty())
    }

    fn rest_options(&self) -> BTreeMap<String, String> {
        let prefix = format!("{PREFIX}rest.");
        self.options
            .0
            .iter()
            .filter_map(|(key, value)| Some((key.strip_prefix(&prefix)?.to_owned(), value.clone())))
            .collect()
    }

    fn is_glue(&self) -> Result<bool> {
        match self.get("hive-client-class") {
            None | Some(HIVE_CLIENT) => Ok(false),
            Some(GLUE_CLIENT) => Ok(true),
            Some(_) => Err(self
                .options
                .invalid(&format!("{PREFIX}hive-client-class"), &format!("{GLUE_CLIENT} for AWS Glue, or left out"))),
        }
    }

    /// Refuses what is wrong with the options themselves. It asks no service.
    pub(super) fn check(&self) -> Result<()> {
        match self.service {
            Service::Rest if self.get("rest.uri").is_none() => {
                bail!(Invalid, "'rest-catalog' needs the catalog's address in '{PREFIX}rest.uri'")
            }
            Service::Rest => RestClient::check(&self.rest_options()),
            Service::Hive if self.is_glue()? || self.get("hive-conf-dir").is_some() => Ok(()),
            Service::Hive => Hive::new(&self.options, HIVE_URI).map(drop),
        }
    }

    /// Returns the names that the table is published under: one, or in Hive and Glue one for each listed database.
    fn entry_names(&self, table: &Table) -> Result<Vec<EntryName>> {
        let root = &table.root;
        let own_name = table.identifier().ok().cloned().or_else(|| split_table_path(root).map(|(_, name)| name));
        let own_database = own_name.as_ref().map(|name| name.database.as_str());
        let databases: Vec<_> = match (self.get("database"), self.service) {
            (Some(names), Service::Hive) => names.split(';').map(str::trim).filter(|name| !name.is_empty()).collect(),
            (name, _) => name.or(own_database).into_iter().collect(),
        };
        if databases.is_empty() {
            bail!(Invalid, "{root} is not in a <database>.db folder; name its database in '{PREFIX}database'");
        }
        let table = self.get("table").unwrap_or(own_name.as_ref().map_or(root.name(), |name| &name.table));
        // Hive and Glue keep names in lower case.
        let normalize = |name: &str| if self.service == Service::Hive { name.to_lowercase() } else { name.to_owned() };
        Ok(databases
            .into_iter()
            .map(|database| EntryName { database: normalize(database), table: normalize(table) })
            .collect())
    }

    /// Returns the table's options over those of `hive-site.xml`, as Java merges them.
    async fn options_with_hive_site(&self, root: &Location) -> Result<Options> {
        let Some(folder) = self.get("hive-conf-dir") else { return Ok(self.options.clone()) };
        let folder = match Location::store_url(folder) {
            Some(_) => root.resolve(folder)?,
            None => Location::open(folder, None, &BTreeMap::new()).await?,
        };
        Ok(Options(
            read_hive_site(&folder, "metadata.iceberg.hive-conf-dir")
                .await?
                .into_iter()
                .chain(self.options.0.clone())
                .collect(),
        ))
    }

    /// Returns the client of the catalog. REST and Glue clients are cached for their connections and tokens.
    async fn connect(&self, table: &Table) -> Result<Client> {
        if self.service == Service::Rest {
            let options = self.rest_options();
            let connect = RetryBudget::retrying(|| RestClient::connect(&options));
            return Ok(Client::Rest(table.cache.get_or_load(Fingerprint::of(&options), connect).await?));
        }
        let options = self.options_with_hive_site(&table.root).await?;
        if self.is_glue()? {
            Ok(Client::Glue(table.cache.get_or_load(Fingerprint::of(&options), Glue::new(&options)).await?))
        } else {
            Ok(Client::Hive(Hive::log_in(&options, HIVE_URI).await?))
        }
    }

    /// Points the table's entries at its newest metadata. Returns whether one had to change.
    pub(super) async fn sync(&self, table: &Table, folder: &MetadataFolder, settings: &Settings) -> Result<bool> {
        let client = on_heap(|| self.connect(table)).await?;
        let files = CatalogFiles { table, folder, settings };
        let mut changed = false;
        let mut in_use = Vec::new();
        for name in self.entry_names(table)? {
            changed |= match &client {
                Client::Rest(client) => on_heap(|| rest::sync(client, &name, &files)).await.inspect_err(|_| {
                    // The service may have restarted with another configuration.
                    table.cache.remove::<RestClient>(Fingerprint::of(self.rest_options()))
                })?,
                Client::Hive(client) => on_heap(|| metastore::sync(client, &name, &files, &mut in_use)).await?,
                Client::Glue(client) => on_heap(|| metastore::sync(&**client, &name, &files, &mut in_use)).await?,
            };
        }
        if changed {
            files.remove_old(&in_use).await?;
        }
        Ok(changed)
    }

    /// Removes the table's entries, and leaves alone any that is another table's.
    pub(super) async fn withdraw(&self, table: &Table) -> Result<()> {
        self.remove(table, self.entry_names(table)?).await
    }

    /// Removes the entries that `next` no longer names. Fails if `next` is at another address, because the table's
    /// secrets may no longer go to the former one.
    pub(super) async fn hand_over(&self, table: &Table, next: Option<&Self>) -> Result<()> {
        let is_same_catalog = |next: &&Self| {
            let address_options = [
                "rest.uri",
                "rest.warehouse",
                "uri",
                "hive-conf-dir",
                "hive-client-class",
                "glue.region",
                "glue.catalog-id",
            ];
            next.service == self.service
                && address_options.iter().all(|name| self.get(name).is_none_or(|value| next.get(name) == Some(value)))
        };
        let mut former = self.entry_names(table)?;
        let Some(next) = next.filter(is_same_catalog) else {
            bail!(
                Invalid,
                "it is {} in the catalog that the options named before",
                former.iter().map(ToString::to_string).collect::<Vec<_>>().join(" and ")
            )
        };
        let kept = next.entry_names(table)?;
        former.retain(|name| !kept.contains(name));
        if former.is_empty() { Ok(()) } else { next.remove(table, former).await }
    }

    async fn remove(&self, table: &Table, names: Vec<EntryName>) -> Result<()> {
        let client = on_heap(|| self.connect(table)).await?;
        for name in names {
            match &client {
                Client::Rest(client) => rest::withdraw(client, &name, &table.root).await?,
                Client::Hive(client) => metastore::withdraw(client, &name, &table.root).await?,
                Client::Glue(client) => metastore::withdraw(&**client, &name, &table.root).await?,
            }
        }
        Ok(())
    }
}

enum Client {
    Rest(Arc<RestClient>),
    Hive(Hive),
    Glue(Arc<Glue>),
}
