//! Opens tables on an executor, with the executor's own credentials and one cache for all tasks. The codec hands it to
//! each scan and write that it decodes.

use std::sync::Arc;

use tokio::sync::OnceCell;

use super::messages::{PinnedTable, decode_error, malformed};
use crate::cache::Cache;
use crate::catalog::OpenOptions;
use crate::error::{Result, bail};
use crate::metastore::CatalogKind;
use crate::paimon::catalog::Catalog;
use crate::paimon::options::Options;
use crate::paimon::schema::TableSchema;
use crate::paimon::table::Table;
use crate::paimon::table_location::Identifier;
use crate::storage::{Location, Stores};
use crate::view::TableState;

#[derive(Debug)]
pub(super) struct TableOpener {
    options: OpenOptions,
    cache: Arc<Cache>,
    stores: Stores,
    /// Opened only if it is a REST catalog, which may hand out the credentials.
    catalog: OnceCell<Arc<dyn Catalog>>,
}

impl TableOpener {
    pub(super) fn new(options: OpenOptions) -> Self {
        Self { cache: options.new_cache(), stores: Stores::new(options.access()), options, catalog: OnceCell::new() }
    }

    async fn locate(&self, pinned: &PinnedTable) -> Result<Location> {
        match &pinned.identifier[..] {
            [database, table] if CatalogKind::of(&Options(self.stores.options().clone()))? == CatalogKind::Rest => {
                let catalog = self.catalog.get_or_try_init(|| self.options.open_catalog("")).await?;
                let identifier = Identifier { database: database.clone(), table: table.clone() };
                catalog.locate_table(&identifier).await?.root.resolve(&pinned.root)
            }
            _ => self.stores.locate(&pinned.root).await,
        }
    }

    /// Returns the table at the version that the client planned with. Fails if this machine has no table, or another
    /// one, at that path.
    pub(super) async fn open(&self, pinned: &PinnedTable) -> Result<TableState> {
        let mut table = Table::at_path(&pinned.name, self.locate(pinned).await?, Arc::clone(&self.cache));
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
