//! Provides a read-only DataFusion catalog over published Iceberg metadata, to see what Iceberg readers see. `sql`
//! attaches it, `iceberg_source` loads the metadata, and `scan` reads the files.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{CatalogProvider, SchemaProvider, Session, TableProvider};
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;

use super::delegate_scan::{PlanFuture, delegate_scan};
use super::iceberg_source::{self, HadoopSource, LoadedTable, MetadataSource};
use super::probe::{CatalogProbe, PROBE_TABLE_NAME};
use super::{DEFAULT_DATABASE, OpenOptions};
use crate::cache::{Cache, DEFAULT_CAPACITY};
use crate::error::{Error, Result, bail, error};
use crate::paimon::arrow_types::arrow_schema;
use crate::paimon::types::Field;
use crate::scan::{self, Filters, Request};
use crate::view::{PublishedVersion, Version};

#[derive(Debug, Clone)]
pub(crate) struct IcebergCatalog {
    source: Arc<dyn MetadataSource>,
    cache: Arc<Cache>,
    listing: Arc<Mutex<BTreeMap<String, Vec<String>>>>,
}

impl IcebergCatalog {
    pub(crate) async fn hadoop(warehouse: &str, options: &OpenOptions) -> Result<Self> {
        Self::from_source(Arc::new(HadoopSource(options.connect(warehouse).await?.0))).await
    }

    pub(crate) async fn rest(options: BTreeMap<String, String>, runtime: Arc<RuntimeEnv>) -> Result<Self> {
        Self::from_source(iceberg_source::connect(options, runtime).await?).await
    }

    async fn from_source(source: Arc<dyn MetadataSource>) -> Result<Self> {
        let catalog = Self { source, cache: Arc::new(Cache::new(DEFAULT_CAPACITY)), listing: Arc::default() };
        catalog.refresh().await?;
        Ok(catalog)
    }

    pub(crate) async fn refresh(&self) -> Result<()> {
        let mut listing = self.source.list().await?;
        listing.entry(DEFAULT_DATABASE.to_owned()).or_default();
        *self.listing.lock() = listing;
        Ok(())
    }

    pub(crate) fn read_only() -> Error {
        error!(
            Unsupported,
            "this Iceberg catalog is a read-only view of Paimon tables; make the change through the Paimon catalog"
        )
    }
}

impl CatalogProvider for IcebergCatalog {
    fn schema_names(&self) -> Vec<String> {
        self.listing.lock().keys().cloned().collect()
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        Some(Arc::new(Namespace { catalog: self.clone(), name: name.to_owned() }))
    }
}

#[derive(Debug, Clone)]
struct Namespace {
    catalog: IcebergCatalog,
    name: String,
}

#[async_trait]
impl SchemaProvider for Namespace {
    fn table_names(&self) -> Vec<String> {
        self.catalog.listing.lock().get(&self.name).cloned().unwrap_or_default()
    }

    async fn table(&self, name: &str) -> DataFusionResult<Option<Arc<dyn TableProvider>>> {
        if name == PROBE_TABLE_NAME {
            return Ok(Some(Arc::new(CatalogProbe(Arc::new(self.catalog.clone())))));
        }
        let Some(loaded) = self.catalog.source.load(&self.name, name).await? else { return Ok(None) };
        let table = name.to_owned();
        let name: Arc<str> = format!("{}.{name}", self.name).into();
        let fields = loaded.metadata.fields(loaded.metadata.current_schema_id);
        let fields = fields.map_err(|error| error.context(format_args!("table {name}")))?;
        Ok(Some(Arc::new(IcebergTable { name, namespace: self.clone(), table, fields, fixed: None })))
    }

    async fn table_type(&self, name: &str) -> DataFusionResult<Option<TableType>> {
        Ok(self.catalog.source.is_table(&self.name, name).await?.then_some(TableType::Base))
    }

    fn register_table(&self, _: String, _: Arc<dyn TableProvider>) -> DataFusionResult<Option<Arc<dyn TableProvider>>> {
        Err(IcebergCatalog::read_only().into())
    }

    fn deregister_table(&self, _: &str) -> DataFusionResult<Option<Arc<dyn TableProvider>>> {
        Err(IcebergCatalog::read_only().into())
    }

    fn table_exist(&self, name: &str) -> bool {
        self.table_names().iter().any(|known| known == name)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct IcebergTable {
    /// The name in messages.
    name: Arc<str>,
    namespace: Namespace,
    table: String,
    fields: Vec<Field>,
    /// Set for a past version.
    fixed: Option<(Arc<LoadedTable>, i64)>,
}

impl IcebergTable {
    async fn load(&self) -> Result<Arc<LoadedTable>> {
        let loaded = self.namespace.catalog.source.load(&self.namespace.name, &self.table).await?;
        loaded.map(Arc::new).ok_or_else(|| error!(NotFound, "it has no Iceberg metadata any more"))
    }

    /// Returns the table as it was at a past version, with the columns that it had then.
    pub(crate) async fn at(&self, version: Version) -> Result<Self> {
        let loaded = self.load().await?;
        let metadata = &loaded.metadata;
        let (id, wanted) = match &version {
            Version::Snapshot(id) => (Some(*id), format!("snapshot {id}")),
            Version::Tag(name) => (
                metadata.refs.get(name).map(|reference| reference.snapshot_id).or(name.parse().ok()),
                format!("tag '{name}'"),
            ),
            Version::TimestampMillis(millis) => (
                metadata
                    .snapshot_log
                    .iter()
                    .rfind(|entry| entry.timestamp_ms <= *millis)
                    .map(|entry| entry.snapshot_id),
                "snapshot that old".to_owned(),
            ),
        };
        let Some(snapshot) = id.and_then(|id| metadata.snapshot(id)) else {
            bail!(NotFound, "the Iceberg metadata of table {} has no {wanted}", self.name)
        };
        let fields = metadata.fields(snapshot.schema_id.unwrap_or(metadata.current_schema_id))?;
        Ok(Self { fields, fixed: Some((Arc::clone(&loaded), snapshot.snapshot_id)), ..self.clone() })
    }

    async fn plan_scan(
        &self,
        session: &dyn Session,
        projection: Vec<usize>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let cache = &self.namespace.catalog.cache;
        let pin: Arc<tokio::sync::OnceCell<Arc<LoadedTable>>> =
            super::pin::shared_in_query(session, cache, (&self.namespace.name, &self.table));
        let (loaded, snapshot) = match &self.fixed {
            Some((loaded, id)) => (loaded, loaded.metadata.snapshot(*id)),
            None => {
                pin.get_or_try_init(|| self.load()).await.map(|loaded| (loaded, loaded.metadata.current_snapshot()))?
            }
        };
        let LoadedTable { metadata, store } = &**loaded;
        let view = PublishedVersion { name: &self.name, metadata, snapshot, fields: &self.fields, store, cache }
            .view()
            .await?;
        let request =
            Request { state: None, hides_level_zero: false, filters: filters.to_vec(), projection, limit, _guard: pin };
        scan::plan(session, view, &Filters::new(session, filters, &self.fields, &[], &[])?, request)
    }
}

impl IcebergTable {
    fn boxed_scan<'a>(
        &'a self,
        session: &'a dyn Session,
        projection: Option<&'a Vec<usize>>,
        filters: &'a [Expr],
        limit: Option<usize>,
    ) -> PlanFuture<'a> {
        Box::pin(async move {
            let projection = projection.cloned().unwrap_or_else(|| (0..self.fields.len()).collect());
            Ok(self
                .plan_scan(session, projection, filters, limit)
                .await
                .map_err(|error| error.context(format_args!("table {}", self.name)))?)
        })
    }
}

#[async_trait]
impl TableProvider for IcebergTable {
    fn schema(&self) -> SchemaRef {
        arrow_schema(&self.fields)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> DataFusionResult<Vec<TableProviderFilterPushDown>> {
        Ok(filters.iter().map(|filter| scan::pushdown(filter, &[])).collect())
    }

    delegate_scan!(boxed_scan);

    async fn insert_into(
        &self,
        _: &dyn Session,
        _: Arc<dyn ExecutionPlan>,
        _: InsertOp,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Err(IcebergCatalog::read_only().into())
    }
}
