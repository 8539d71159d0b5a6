//! Opens tables on an executor, with the executor's own credentials and one cache for all tasks. The codec hands it to
//! each scan and write that it decodes.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::Mutex;

use super::messages::{PinnedTable, decode_error, malformed};
use crate::cache::Cache;
use crate::catalog::OpenOptions;
use crate::error::{Result, bail};
use crate::paimon::schema::TableSchema;
use crate::paimon::table::Table;
use crate::storage::Location;
use crate::view::TableState;

#[derive(Debug)]
pub(super) struct TableOpener {
    options: OpenOptions,
    cache: Arc<Cache>,
    /// The root of each object store, by `scheme://bucket`.
    stores: Mutex<HashMap<String, Location>>,
}

impl TableOpener {
    pub(super) fn new(options: OpenOptions) -> Self {
        Self { cache: options.new_cache(), options, stores: Mutex::default() }
    }

    async fn locate(&self, path: &str) -> Result<Location> {
        let url = Location::store_url(path).unwrap_or_default();
        let mut stores = self.stores.lock().await;
        if !stores.contains_key(url) {
            stores.insert(url.to_owned(), self.options.locate(&format!("{url}/")).await?);
        }
        stores[url].resolve(path)
    }

    /// Returns the table at the version that the client planned with. Fails if this machine has no table, or another
    /// one, at that path.
    pub(super) async fn open(&self, pinned: &PinnedTable) -> Result<TableState> {
        let mut table = Table::at_path(&pinned.name, self.locate(&pinned.root).await?, Arc::clone(&self.cache));
        table.location.branch_root = table.root.resolve(&pinned.branch_root)?;
        let schema = Arc::new(TableSchema::from_json(&pinned.schema).map_err(malformed)?);
        let snapshot = pinned.snapshot.as_deref().map(serde_json::from_slice).transpose().map_err(decode_error)?;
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
