//! Defines `OpenOptions`, which turns the location of a warehouse or a table into an object store and a cache.
//! `PaimonCatalog`, `PaimonTable` and the cluster open everything through it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use object_store::ObjectStore;

use crate::cache::{Cache, DEFAULT_CAPACITY};
use crate::error::Result;
use crate::metastore;
use crate::paimon::catalog::Catalog;
use crate::storage::{Location, StoreAccess, is_store_option};
use crate::tasks::on_heap;

/// Settings for [`PaimonCatalog::open_with`](crate::PaimonCatalog::open_with) and
/// [`PaimonTable::open_with`](crate::PaimonTable::open_with).
#[derive(Clone, Default)]
pub struct OpenOptions {
    store: Option<Arc<dyn ObjectStore>>,
    options: BTreeMap<String, String>,
    cache_bytes: Option<usize>,
}

impl OpenOptions {
    /// The defaults: a store chosen by the location's scheme, and a 512 MiB cache.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reaches the files through this store. The location's path is taken from the store's root.
    #[must_use]
    pub fn with_object_store(self, store: Arc<dyn ObjectStore>) -> Self {
        Self { store: Some(store), ..self }
    }

    /// Sets one of Paimon's catalog options, such as `metastore` or `s3.endpoint`.
    #[must_use]
    pub fn with_option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.insert(key.into(), value.into());
        self
    }

    /// Bounds the memory kept for manifests, footers, deletion vectors and views.
    #[must_use]
    pub fn with_cache_bytes(self, bytes: usize) -> Self {
        Self { cache_bytes: Some(bytes), ..self }
    }

    /// Returns the settings for a location named in SQL. A store that the session has registered for it is used, unless
    /// the options describe one.
    pub(crate) fn in_session(runtime: &RuntimeEnv, location: &str, options: BTreeMap<String, String>) -> Self {
        let url = Location::store_url(location).and_then(|url| ObjectStoreUrl::parse(url).ok());
        let has_store_options = options.keys().any(|key| is_store_option(key));
        let store = match url {
            Some(url) if !has_store_options => runtime.object_store(url).ok(),
            _ => None,
        };
        Self { store, options, cache_bytes: None }
    }

    pub(crate) async fn connect(&self, location: &str) -> Result<(Location, Arc<Cache>)> {
        Ok((self.locate(location).await?, self.new_cache()))
    }

    pub(crate) async fn locate(&self, location: &str) -> Result<Location> {
        Location::open_with(location, &self.access()).await
    }

    pub(crate) fn access(&self) -> StoreAccess {
        StoreAccess { client: self.store.clone(), options: self.options.clone(), ..StoreAccess::default() }
    }

    /// Opens the catalog of a warehouse. An empty one is left to the options, or to the metastore.
    pub(crate) async fn open_catalog(&self, warehouse: &str) -> Result<Arc<dyn Catalog>> {
        let mut access = self.access();
        if !warehouse.is_empty() {
            access.options.insert("warehouse".to_owned(), warehouse.to_owned());
        }
        // A table in another bucket must not be looked for in the warehouse's.
        let url = access.options.get("warehouse").and_then(|warehouse| Location::store_url(warehouse));
        access.client_url = url.map(str::to_owned);
        on_heap(|| metastore::open(access)).await
    }

    pub(crate) fn new_cache(&self) -> Arc<Cache> {
        Arc::new(Cache::new(self.cache_bytes.unwrap_or(DEFAULT_CAPACITY)))
    }
}

/// Option values can be secrets.
impl fmt::Debug for OpenOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OpenOptions")
            .field("options", &self.options.keys())
            .field("cache_bytes", &self.cache_bytes)
            .finish_non_exhaustive()
    }
}
