//! Brings an entry in a REST catalog, a Hive metastore or Glue in line with the metadata folder.
//!
//! The folder is the source of truth. Every round loads the entry *before* it reads the folder, so
//! an entry that is ahead of the folder proves a rollback, and is never just a faster publisher's.

mod files;
mod metastore;
mod rest;
mod rest_create;
mod rest_plan;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::files::Files;
use super::settings::{External, PREFIX, Place, Service, Settings};
use crate::cache::Fingerprint;
use crate::error::{Error, Result, bail, error};
use crate::iceberg::metadata::MetadataFolder;
use crate::paimon::options::Options;
use crate::paimon::table::Table;
use crate::services::{EntryName, Glue, Hive, Patience, RestClient, read_hive_site};
use crate::storage::Location;
use crate::tasks::on_heap;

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
            Service::Hive => Hive::new(&self.options).map(drop),
        }
    }

    fn names(&self, root: &Location) -> Result<Vec<EntryName>> {
        let parent = root.parent();
        let own = parent.as_ref().and_then(|folder| folder.name().strip_suffix(".db"));
        let databases: Vec<_> = match (self.get("database"), self.service) {
            (Some(names), Service::Hive) => names.split(';').map(str::trim).filter(|name| !name.is_empty()).collect(),
            (name, _) => name.or(own).into_iter().collect(),
        };
        if databases.is_empty() {
            bail!(Invalid, "{root} is not in a <database>.db folder; name its database in '{PREFIX}database'");
        }
        let table = self.get("table").unwrap_or(root.name());
        // Hive and Glue keep names in lower case.
        let spelled = |name: &str| if self.service == Service::Hive { name.to_lowercase() } else { name.to_owned() };
        Ok(databases
            .into_iter()
            .map(|database| EntryName { database: spelled(database), table: spelled(table) })
            .collect())
    }

    /// The table's options over those of `hive-site.xml`, as Java merges them.
    async fn with_site(&self, root: &Location) -> Result<Options> {
        let Some(folder) = self.get("hive-conf-dir") else { return Ok(self.options.clone()) };
        let folder = match Location::store_url(folder) {
            Some(_) => root.resolve(folder)?,
            None => Location::open(folder, None, &BTreeMap::new()).await?,
        };
        Ok(Options(read_hive_site(&folder).await?.into_iter().chain(self.options.0.clone()).collect()))
    }

    /// Clients are cached for their connections and tokens.
    async fn connect(&self, table: &Table) -> Result<Client> {
        if self.service == Service::Rest {
            let options = self.rest_options();
            let connect = Patience::retrying(|| RestClient::connect(&options));
            return Ok(Client::Rest(table.cache.get_or_load(Fingerprint::of(&options), connect).await?));
        }
        let options = self.with_site(&table.root).await?;
        Ok(match self.is_glue()? {
            true => Client::Glue(table.cache.get_or_load(Fingerprint::of(&options), Glue::new(&options)).await?),
            false => Client::Hive(Hive::new(&options)?),
        })
    }

    /// Returns whether an entry had to change.
    pub(super) async fn sync(&self, table: &Table, folder: &MetadataFolder, settings: &Settings) -> Result<bool> {
        let (client, files) = (on_heap(|| self.connect(table)).await?, Files { table, folder, settings });
        let (mut changed, mut in_use) = (false, Vec::new());
        for name in self.names(&table.root)? {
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
        self.remove(table, self.names(&table.root)?).await
    }

    /// Removes the entries that `next` no longer names. It cannot for another address, to which the table's secrets may not go.
    pub(super) async fn hand_over(&self, table: &Table, next: Option<&Self>) -> Result<()> {
        let is_same = |next: &&Self| {
            let address = [
                "rest.uri",
                "rest.warehouse",
                "uri",
                "hive-conf-dir",
                "hive-client-class",
                "glue.region",
                "glue.catalog-id",
            ];
            next.service == self.service
                && address.iter().all(|name| self.get(name).is_none_or(|value| next.get(name) == Some(value)))
        };
        let mut former = self.names(&table.root)?;
        let Some(next) = next.filter(is_same) else {
            bail!(
                Invalid,
                "it is {} in the catalog that the options named before",
                former.iter().map(ToString::to_string).collect::<Vec<_>>().join(" and ")
            )
        };
        let kept = next.names(&table.root)?;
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

/// Whether a path lies in the table's folder, or in its metadata folder beside the databases.
fn belongs_to(root: &Location, path: &str) -> bool {
    let is_beside = |file: &Location| Place::Catalog.folder(root).is_ok_and(|folder| folder.0.contains(file));
    root.resolve(path).is_ok_and(|file| root.contains(&file) || is_beside(&file))
}

fn taken(service: &dyn std::fmt::Display, name: &EntryName) -> Error {
    error!(
        AlreadyExists,
        "{service} has another table named {name}, which is left alone; remove that entry, or choose another name with '{PREFIX}database' or '{PREFIX}table'"
    )
}

fn unsettled(service: &dyn std::fmt::Display, name: &EntryName) -> Error {
    error!(
        Storage,
        "{service} accepts changes to {name}, but does not show them; remove that entry without purging it, and publish again"
    )
}
