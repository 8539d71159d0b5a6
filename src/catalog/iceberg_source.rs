//! Lists and loads Iceberg metadata for `iceberg_catalog`, from a warehouse in the Hadoop layout or from a REST
//! catalog.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;

use crate::error::Result;
use crate::iceberg::metadata::{MetadataFolder, TableMetadata};
use crate::storage::Location;
use crate::tasks::concurrently;

#[derive(Debug)]
pub(crate) struct LoadedTable {
    pub metadata: TableMetadata,
    /// Any location in the store that holds the table's files.
    pub store: Location,
}

#[async_trait]
pub(crate) trait MetadataSource: Debug + Send + Sync {
    /// Returns the tables of each namespace.
    async fn list(&self) -> Result<BTreeMap<String, Vec<String>>>;

    async fn load(&self, namespace: &str, table: &str) -> Result<Option<LoadedTable>>;

    /// Returns whether a listed name is a table, without reading its metadata.
    async fn is_table(&self, namespace: &str, table: &str) -> Result<bool>;
}

#[derive(Debug)]
pub(super) struct HadoopSource(pub Location);

impl HadoopSource {
    fn folder(&self, namespace: &str, table: &str) -> Result<MetadataFolder> {
        self.0.child(namespace)?.child(table)?.child("metadata").map(MetadataFolder)
    }
}

#[async_trait]
impl MetadataSource for HadoopSource {
    async fn list(&self) -> Result<BTreeMap<String, Vec<String>>> {
        let list =
            |namespace: String| async move { Ok((namespace.clone(), self.0.child(&namespace)?.list().await?.folders)) };
        Ok(concurrently(self.0.list().await?.folders.into_iter().map(list)).await?.into_iter().collect())
    }

    async fn load(&self, namespace: &str, table: &str) -> Result<Option<LoadedTable>> {
        let Ok(folder) = self.folder(namespace, table) else { return Ok(None) };
        Ok(folder.newest().await?.map(|metadata| LoadedTable { metadata, store: folder.0 }))
    }

    async fn is_table(&self, namespace: &str, table: &str) -> Result<bool> {
        Ok(self.folder(namespace, table)?.newest_version().await?.is_some())
    }
}

#[cfg(feature = "catalogs")]
pub(super) use rest::connect;

#[cfg(not(feature = "catalogs"))]
pub(super) async fn connect(
    _: BTreeMap<String, String>,
    _: Arc<datafusion::execution::runtime_env::RuntimeEnv>,
) -> Result<Arc<dyn MetadataSource>> {
    crate::error::bail!(Unsupported, "'catalog-type' = 'rest' needs the crate's `catalogs` feature")
}

#[cfg(feature = "catalogs")]
mod rest {
    use std::collections::HashMap;

    use datafusion::execution::runtime_env::RuntimeEnv;
    use tokio::sync::Mutex;

    use super::*;
    use crate::catalog::OpenOptions;
    use crate::paimon::options::Options;
    use crate::services::{EntryName, RestClient, RetryBudget};

    struct RestSource {
        client: RestClient,
        options: Options,
        runtime: Arc<RuntimeEnv>,
        /// By `scheme://bucket`.
        stores: Mutex<HashMap<String, Location>>,
    }

    pub(in crate::catalog) async fn connect(
        options: BTreeMap<String, String>,
        runtime: Arc<RuntimeEnv>,
    ) -> Result<Arc<dyn MetadataSource>> {
        RestClient::check(&options)?;
        let client = RetryBudget::retrying(|| RestClient::connect(&options)).await?;
        Ok(Arc::new(RestSource { client, options: Options(options), runtime, stores: Mutex::default() }))
    }

    impl RestSource {
        async fn store_of(&self, path: &str) -> Result<Location> {
            let url = Location::store_url(path).unwrap_or_default();
            let mut stores = self.stores.lock().await;
            if let Some(store) = stores.get(url) {
                return Ok(store.clone());
            }
            let store =
                OpenOptions::in_session(&self.runtime, path, self.options.0.clone()).locate(&format!("{url}/")).await?;
            Ok(stores.entry(url.to_owned()).or_insert(store).clone())
        }
    }

    #[async_trait]
    impl MetadataSource for RestSource {
        async fn list(&self) -> Result<BTreeMap<String, Vec<String>>> {
            let list = |namespace: String| async move {
                let tables = RetryBudget::retrying(|| self.client.tables(&namespace)).await?;
                Ok((namespace, tables))
            };
            let namespaces = RetryBudget::retrying(|| self.client.namespaces()).await?;
            Ok(concurrently(namespaces.into_iter().map(list)).await?.into_iter().collect())
        }

        async fn load(&self, namespace: &str, table: &str) -> Result<Option<LoadedTable>> {
            let name = EntryName { database: namespace.to_owned(), table: table.to_owned() };
            let Some(metadata) = RetryBudget::retrying(|| self.client.load(&name)).await? else { return Ok(None) };
            // A table that the service created has a location of the service's choosing.
            let path = metadata.current_snapshot().map_or("/", |snapshot| &snapshot.manifest_list);
            Ok(Some(LoadedTable { store: self.store_of(path).await?, metadata }))
        }

        async fn is_table(&self, _: &str, _: &str) -> Result<bool> {
            Ok(true)
        }
    }

    impl Debug for RestSource {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            self.client.fmt(f)
        }
    }
}
