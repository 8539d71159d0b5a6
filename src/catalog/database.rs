//! One database of a warehouse.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{CatalogProvider, MemTable, SchemaProvider, Session, TableProvider};
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::{DEFAULT_DATABASE, PaimonCatalog, PaimonTable, SystemTable};
use crate::error::bail;

/// No table can have this name. Asking for it reaches a warehouse through catalogs that wrap it.
pub(super) const PROBE: &str = "\0catalog";

#[derive(Debug)]
pub(super) struct Database {
    pub catalog: PaimonCatalog,
    pub name: String,
}

#[async_trait]
impl SchemaProvider for Database {
    fn table_names(&self) -> Vec<String> {
        let mut names = self.catalog.listed_tables(&self.name);
        self.catalog.with_temporary(&self.name, |tables| names.extend(tables.keys().cloned()));
        names.into_iter().collect()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        if name == PROBE {
            return Ok(Some(Arc::new(Probe(Arc::new(self.catalog.clone())))));
        }
        if let Some(table) = self.catalog.with_temporary(&self.name, |tables| tables.get(name).cloned()) {
            return Ok(Some(table));
        }
        let (base, system) = match name.rsplit_once('$') {
            Some((base, suffix)) if !suffix.starts_with("branch_") => (base, Some(suffix)),
            _ => (name, None),
        };
        // A name that cannot be a folder may be a file's path, which another provider resolves.
        let Ok(handle) = self.catalog.handle(&self.name, base).await else { return Ok(None) };
        let table = PaimonTable::find(handle).await?;
        if !base.contains('$') {
            self.catalog.note_table(&self.name, base, table.is_some());
        }
        Ok(match (table, system) {
            (None, _) => None,
            (Some(table), None) => Some(Arc::new(table)),
            (Some(table), Some("ro")) => Some(Arc::new(table.read_optimized())),
            (Some(table), Some(system)) => Some(Arc::new(SystemTable::new(table, system)?)),
        })
    }

    /// Reads no schema, so that one damaged table does not break a listing.
    async fn table_type(&self, name: &str) -> Result<Option<TableType>> {
        match self.catalog.with_temporary(&self.name, |tables| tables.get(name).map(|table| table.table_type())) {
            Some(kind) => Ok(Some(kind)),
            None => Ok(self.catalog.handle(&self.name, name).await?.exists().await?.then_some(TableType::Base)),
        }
    }

    fn register_table(&self, name: String, table: Arc<dyn TableProvider>) -> Result<Option<Arc<dyn TableProvider>>> {
        if table.is::<MemTable>() {
            bail!(
                Unsupported,
                "table {name} would live in memory only; create Paimon tables through PaimonSession::sql, and keep in-memory tables in another catalog"
            );
        }
        if self.table_exist(&name) {
            bail!(AlreadyExists, "table {}.{name} exists already", self.name);
        }
        Ok(self.catalog.with_temporary(&self.name, |tables| tables.insert(name, table)))
    }

    fn deregister_table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let removed = self.catalog.with_temporary(&self.name, |tables| tables.remove(name));
        if removed.is_none() && self.table_exist(name) {
            bail!(
                Unsupported,
                "table {}.{name} is stored in the warehouse; drop it through PaimonSession::sql",
                self.name
            );
        }
        Ok(removed)
    }

    fn table_exist(&self, name: &str) -> bool {
        self.catalog.is_temporary(&self.name, name) || self.catalog.listed_tables(&self.name).contains(name)
    }
}

/// One of our catalogs behind a provider, also when `enable_url_table` has wrapped it.
pub(crate) async fn behind<T: CatalogProvider + Clone>(provider: &Arc<dyn CatalogProvider>) -> Option<T> {
    if let Some(catalog) = provider.downcast_ref::<T>() {
        return Some(catalog.clone());
    }
    provider.schema(DEFAULT_DATABASE)?.table(PROBE).await.ok()??.downcast_ref::<Probe>()?.0.downcast_ref().cloned()
}

#[derive(Debug)]
pub(super) struct Probe(pub Arc<dyn CatalogProvider>);

#[async_trait]
impl TableProvider for Probe {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::empty())
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        internal_err!("a catalog is not a table")
    }
}
