//! Finds the spatial columns of the plain Parquet tables in a plan.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, TableScan};
use futures::TryStreamExt;

use crate::geo::{System, spatial_columns};

type Columns = BTreeMap<String, System>;

/// The Parquet tables of one plan that may have spatial columns.
pub(super) struct SpatialFiles(Vec<(Arc<dyn TableProvider>, Columns)>);

impl SpatialFiles {
    pub(super) async fn find(plan: &LogicalPlan, state: &SessionState) -> Result<Self> {
        let mut tables = Vec::new();
        plan.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node
                && scan.projected_schema.fields().iter().any(|field| field.data_type().is_binary())
            {
                tables.extend(source_as_provider(&scan.source).ok().map(|table| (table, Columns::new())));
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        for (table, columns) in &mut tables {
            if let Some(table) = table.downcast_ref::<ListingTable>()
                && table.options().format.downcast_ref::<ParquetFormat>().is_some()
            {
                *columns = of_table(table, state).await?;
            }
        }
        Ok(Self(tables))
    }

    /// The system of each of the scan's columns, if any has one.
    pub(super) fn systems(&self, scan: &TableScan) -> Option<Vec<Option<System>>> {
        let scanned = source_as_provider(&scan.source).ok()?;
        let (_, columns) =
            self.0.iter().find(|(table, columns)| Arc::ptr_eq(table, &scanned) && !columns.is_empty())?;
        let fields = scan.projected_schema.fields().iter();
        Some(fields.map(|field| columns.get(field.name()).filter(|_| field.data_type().is_binary()).cloned()).collect())
    }
}

/// If the first file has spatial columns, all files must agree on them. Otherwise no more are opened.
async fn of_table(table: &ListingTable, state: &SessionState) -> Result<Columns> {
    let (runtime, mut columns) = (state.runtime_env(), Columns::new());
    for path in table.table_paths() {
        let store = runtime.object_store(path)?;
        let mut files = path.list_all_files(state, &*store, &table.options().file_extension).await?;
        while let Some(file) = files.try_next().await? {
            if file.size == 0 {
                continue;
            }
            let cache = runtime.cache_manager.get_file_metadata_cache();
            let footer =
                DFParquetMetadata::new(&*store, &file).with_file_metadata_cache(Some(cache)).fetch_metadata().await?;
            for (name, system) in spatial_columns(footer.file_metadata())? {
                let common = columns.get(&name).unwrap_or(&system).common(&system);
                let common =
                    common.map_err(|error| error.context(format_args!("column \"{name}\" of {}", file.location)))?;
                columns.insert(name, common);
            }
            if columns.is_empty() {
                return Ok(columns);
            }
        }
    }
    Ok(columns)
}
