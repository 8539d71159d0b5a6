//! Finds one of this crate's catalogs inside a `CatalogProvider` that wraps it, for `sql`. A wrapper cannot be
//! downcast but forwards table look-ups, so our catalogs answer a reserved table name with themselves.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{CatalogProvider, Session, TableProvider};
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;

use crate::paimon::catalog::DEFAULT_DATABASE;

/// No table can have this name. Asking for it reaches a warehouse through catalogs that wrap it.
pub(super) const PROBE_TABLE_NAME: &str = "\0catalog";

/// Returns the provider as one of our catalogs, also when `enable_url_table` has wrapped it.
pub(crate) async fn downcast_catalog<T: CatalogProvider + Clone>(provider: &Arc<dyn CatalogProvider>) -> Option<T> {
    if let Some(catalog) = provider.downcast_ref::<T>() {
        return Some(catalog.clone());
    }
    let table = provider.schema(DEFAULT_DATABASE)?.table(PROBE_TABLE_NAME).await.ok()??;
    table.downcast_ref::<CatalogProbe>()?.0.downcast_ref().cloned()
}

#[derive(Debug)]
pub(super) struct CatalogProbe(pub Arc<dyn CatalogProvider>);

#[async_trait]
impl TableProvider for CatalogProbe {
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
