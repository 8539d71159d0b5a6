//! Opens the Paimon catalog that the option `metastore` names: a plain folder, Hive, JDBC or REST.
//!
//! Hive and JDBC only list tables and lend a lock, so they share `registered`. A REST catalog makes every change itself.

#[cfg(feature = "catalogs")]
mod hive;
#[cfg(feature = "jdbc")]
mod jdbc;
#[cfg(feature = "catalogs")]
mod lock;
#[cfg(feature = "catalogs")]
mod move_folder;
mod options;
#[cfg(feature = "catalogs")]
mod registered;
#[cfg(feature = "catalogs")]
mod registry;
#[cfg(feature = "catalogs")]
mod rest;

use std::sync::Arc;

pub(crate) use self::options::{CatalogKind, check_option_names};
use crate::error::{Result, bail};
use crate::paimon::catalog::Catalog;
use crate::paimon::filesystem_catalog::FileSystemCatalog;
use crate::paimon::options::Options;
use crate::storage::{Location, StoreAccess};
#[cfg(feature = "catalogs")]
use crate::tasks::on_heap;

/// `access` has all of the catalog's options, with `warehouse` among them.
pub(crate) async fn open(access: StoreAccess) -> Result<Arc<dyn Catalog>> {
    let options = Options(access.options.clone());
    let metastore = CatalogKind::of(&options)?;
    if metastore != CatalogKind::FileSystem {
        check_option_names(&options)?;
    }
    // Publication to Hive may need it, where the catalog itself does not.
    #[cfg(feature = "catalogs")]
    crate::kerberos::log_in(&options.0).await?;
    match metastore {
        CatalogKind::FileSystem => {
            let Some(warehouse) = options.get("warehouse") else {
                bail!(Invalid, "a catalog needs a 'warehouse', which is a folder's path or URL, or else a 'metastore'")
            };
            Ok(Arc::new(FileSystemCatalog::new(Location::open_with(warehouse, &access).await?, options)))
        }
        #[cfg(feature = "catalogs")]
        CatalogKind::Hive => {
            let registry = on_heap(|| hive::HiveRegistry::open(access)).await?;
            Ok(Arc::new(registered::RegisteredCatalog::new(Box::new(registry), options)?))
        }
        #[cfg(feature = "jdbc")]
        CatalogKind::Jdbc => {
            let registry = on_heap(|| jdbc::JdbcRegistry::open(access)).await?;
            Ok(Arc::new(registered::RegisteredCatalog::new(Box::new(registry), options)?))
        }
        #[cfg(feature = "catalogs")]
        CatalogKind::Rest => Ok(Arc::new(on_heap(|| rest::RestCatalog::open(access)).await?)),
        #[cfg(not(feature = "jdbc"))]
        CatalogKind::Jdbc => bail!(Unsupported, "a JDBC catalog needs the crate's `jdbc` feature"),
        #[cfg(not(feature = "catalogs"))]
        CatalogKind::Hive | CatalogKind::Rest => {
            bail!(Unsupported, "this 'metastore' needs the crate's `catalogs` feature")
        }
    }
}
