//! A read-only Iceberg catalog in the Hadoop layout, to see what Iceberg readers see.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{CatalogProvider, SchemaProvider, Session, TableProvider};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;

use super::{DEFAULT_DATABASE, OpenOptions};
use crate::cache::Cache;
use crate::error::{Error, Result, bail, error};
use crate::iceberg::metadata::{MetadataFolder, TableMetadata};
use crate::iceberg::schema::from_iceberg;
use crate::paimon::arrow_types::arrow_schema;
use crate::paimon::types::Field;
use crate::scan::{self, Filters};
use crate::storage::{Location, if_found};
use crate::tasks::concurrently;
use crate::view::{Published, Version};

#[derive(Debug, Clone)]
pub(crate) struct IcebergCatalog {
    root: Location,
    cache: Arc<Cache>,
    listing: Arc<Mutex<BTreeMap<String, Vec<String>>>>,
}

impl IcebergCatalog {
    pub(crate) async fn open(warehouse: &str, options: &OpenOptions) -> Result<Self> {
        let (root, cache) = options.connect(warehouse)?;
        let catalog = Self { root, cache, listing: Arc::default() };
        catalog.refresh().await?;
        Ok(catalog)
    }

    pub(crate) async fn refresh(&self) -> Result<()> {
        let list =
            |namespace: String| async move { Ok((self.root.child(&namespace)?.list().await?.folders, namespace)) };
        let listed = concurrently(self.root.list().await?.folders.into_iter().map(list)).await?;
        let mut listing: BTreeMap<_, _> = listed.into_iter().map(|(tables, namespace)| (namespace, tables)).collect();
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

#[derive(Debug)]
struct Namespace {
    catalog: IcebergCatalog,
    name: String,
}

impl Namespace {
    fn folder(&self, table: &str) -> Result<MetadataFolder> {
        self.catalog.root.child(&self.name)?.child(table)?.child("metadata").map(MetadataFolder)
    }
}

#[async_trait]
impl SchemaProvider for Namespace {
    fn table_names(&self) -> Vec<String> {
        self.catalog.listing.lock().get(&self.name).cloned().unwrap_or_default()
    }

    async fn table(&self, name: &str) -> DataFusionResult<Option<Arc<dyn TableProvider>>> {
        if name == super::database::PROBE {
            return Ok(Some(Arc::new(super::database::Probe(Arc::new(self.catalog.clone())))));
        }
        let Ok(folder) = self.folder(name) else { return Ok(None) };
        let name = format!("{}.{name}", self.name).into();
        let Some(metadata) = newest(&folder).await? else { return Ok(None) };
        let fields = fields_of(&metadata, metadata.current_schema_id)
            .map_err(|error| error.context(format_args!("table {name}")))?;
        Ok(Some(Arc::new(IcebergTable { name, folder, cache: Arc::clone(&self.catalog.cache), fields, fixed: None })))
    }

    async fn table_type(&self, name: &str) -> DataFusionResult<Option<TableType>> {
        Ok(self.folder(name)?.newest_version().await?.map(|_| TableType::Base))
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

async fn newest(folder: &MetadataFolder) -> Result<Option<Arc<TableMetadata>>> {
    let Some(listed) = folder.newest_version().await? else { return Ok(None) };
    // A publisher may have retired that version since the listing.
    match if_found(folder.read(listed).await)? {
        Some(metadata) => Ok(Some(Arc::new(metadata))),
        None => Ok(Some(Arc::new(folder.read(folder.newest_version().await?.unwrap_or(listed)).await?))),
    }
}

fn fields_of(metadata: &TableMetadata, schema_id: i64) -> Result<Vec<Field>> {
    let schema = metadata.schemas.iter().find(|schema| schema["schema-id"] == schema_id);
    from_iceberg(
        schema.ok_or_else(|| error!(Damaged, "its Iceberg metadata lacks schema {schema_id}; publish it again"))?,
    )
}

#[derive(Debug, Clone)]
pub(crate) struct IcebergTable {
    name: Arc<str>,
    folder: MetadataFolder,
    cache: Arc<Cache>,
    fields: Vec<Field>,
    /// Set for a past version.
    fixed: Option<(Arc<TableMetadata>, i64)>,
}

impl IcebergTable {
    async fn metadata(&self) -> Result<Arc<TableMetadata>> {
        newest(&self.folder)
            .await?
            .ok_or_else(|| error!(NotFound, "there is no Iceberg metadata in {} any more", self.folder.0))
    }

    pub(crate) async fn at(&self, version: Version) -> Result<Self> {
        let metadata = self.metadata().await?;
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
        let fields = fields_of(&metadata, snapshot.schema_id.unwrap_or(metadata.current_schema_id))?;
        Ok(Self { fields, fixed: Some((Arc::clone(&metadata), snapshot.snapshot_id)), ..self.clone() })
    }

    async fn plan_scan(
        &self,
        session: &dyn Session,
        projection: Vec<usize>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let pin: Arc<tokio::sync::OnceCell<Arc<TableMetadata>>> =
            super::table::shared_in_query(session, &self.cache, &self.folder.0);
        let (metadata, snapshot) = match &self.fixed {
            Some((metadata, id)) => (metadata, metadata.snapshot(*id)),
            None => {
                pin.get_or_try_init(|| self.metadata()).await.map(|metadata| (metadata, metadata.current_snapshot()))?
            }
        };
        let view = Published {
            name: &self.name,
            metadata,
            snapshot,
            fields: &self.fields,
            store: &self.folder.0,
            cache: &self.cache,
        }
        .view()
        .await?;
        scan::plan(session, view, &Filters::new(session, filters, &self.fields, &[], &[])?, projection, limit, pin)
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

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let projection = projection.cloned().unwrap_or_else(|| (0..self.fields.len()).collect());
        Ok(self
            .plan_scan(session, projection, filters, limit)
            .await
            .map_err(|error| error.context(format_args!("table {}", self.name)))?)
    }

    async fn insert_into(
        &self,
        _: &dyn Session,
        _: Arc<dyn ExecutionPlan>,
        _: InsertOp,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Err(IcebergCatalog::read_only().into())
    }
}
