//! An executor's way to tables: its own credentials, and one cache for all tasks.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::Mutex;

use super::wire::{Pinned, garbled};
use crate::cache::Cache;
use crate::catalog::OpenOptions;
use crate::error::{Result, bail};
use crate::paimon::schema::TableSchema;
use crate::paimon::table::Table;
use crate::storage::Location;
use crate::view::TableState;

#[derive(Debug)]
pub(super) struct Host {
    options: OpenOptions,
    cache: Arc<Cache>,
    /// By `scheme://bucket`.
    stores: Mutex<HashMap<String, Location>>,
}

impl Host {
    pub(super) fn new(options: OpenOptions) -> Self {
        Self { cache: options.new_cache(), options, stores: Mutex::default() }
    }

    async fn locate(&self, path: &str) -> Result<Location> {
        let (url, mut stores) = (Location::store_url(path).unwrap_or_default(), self.stores.lock().await);
        if !stores.contains_key(url) {
            stores.insert(url.to_owned(), self.options.locate(&format!("{url}/")).await?);
        }
        stores[url].resolve(path)
    }

    pub(super) async fn open(&self, pinned: &Pinned) -> Result<TableState> {
        let mut table = Table::new(&pinned.name, self.locate(&pinned.root).await?, Arc::clone(&self.cache));
        table.branch_root = table.root.resolve(&pinned.branch_root)?;
        let schema = Arc::new(TableSchema::from_json(&pinned.schema).map_err(garbled)?);
        let snapshot = pinned.snapshot.as_deref().map(serde_json::from_slice).transpose().map_err(garbled)?;
        let Some(schemas) = table.find_schemas().await? else {
            bail!(
                NotFound,
                "an executor finds no table at {}; give all machines the same storage at that path",
                table.branch_root
            );
        };
        let stored = schemas.get(schema.id).await?;
        if stored.time_millis != schema.time_millis || stored.fields != schema.fields {
            bail!(
                Conflict,
                "an executor finds another table at {} than the client did; run the statement again, and give all machines the same storage at that path",
                table.branch_root
            );
        }
        Ok(TableState { table, schemas, schema, snapshot: snapshot.map(Arc::new) })
    }
}
