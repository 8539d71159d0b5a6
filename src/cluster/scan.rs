//! A scan that can be sent to executors. The client groups the manifest entries into splits, and an executor scans each
//! split as a view of its own. It stays a file scan, with one pseudo-file for each split, because that is what the
//! scheduler can cut into tasks.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchema, Statistics, internal_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileGroup, FileOpenFuture, FileOpener, FileScanConfig, FileScanConfigBuilder, FileSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan};
use datafusion_datasource::TableSchema;
use datafusion_proto::bytes::Serializeable;
use futures::{FutureExt, StreamExt};
use object_store::ObjectStore;
use tokio::sync::OnceCell;

use super::messages::{self, PinnedTable, ScanHeader, ScanPartition, decode_error};
use super::table_opener::TableOpener;
use crate::error::bail;
use crate::scan::{self, Filters, PlannedScan, Request};
use crate::view::{TableState, ViewFile};

/// Bounds the manifest entries that a task holds at a time.
const MAX_FILES_PER_SPLIT: usize = 4096;

/// A split's encoded manifest, attached to its pseudo-file.
struct Split(Bytes);

/// Reads the splits of one scan. Only an executor has one.
pub(super) struct SplitReader {
    pub tables: Arc<TableOpener>,
    pub task: TaskContext,
    pub state: OnceCell<TableState>,
}

#[derive(Clone)]
pub(super) struct SplitSource {
    header: Arc<ScanHeader>,
    schema: TableSchema,
    metrics: ExecutionPlanMetricsSet,
    /// Only the client has this, for `EXPLAIN`.
    planned: Option<Arc<PlannedScan>>,
    reader: Option<Arc<SplitReader>>,
}

/// Returns a scan of splits in place of a local scan into which nothing has been pushed yet. `remote` has the functions
/// that executors have.
pub(super) fn to_split_scan(
    config: &FileScanConfig,
    planned: PlannedScan,
    remote: &TaskContext,
) -> Result<Arc<dyn ExecutionPlan>> {
    let Request { state: Some(state), filters, projection, .. } = planned.request() else {
        bail!(Unsupported, "it reads an Iceberg catalog");
    };
    let partition_fields = state.schema.partition_fields();
    let prunes = |filter: &&Expr| scan::pushdown(filter, &partition_fields) == TableProviderFilterPushDown::Inexact;
    let encode_exactly = |filter: &Expr| {
        let filter = unnormalize_col(filter.clone());
        filter
            .to_bytes()
            .ok()
            .filter(|bytes| Expr::from_bytes_with_ctx(bytes, remote).is_ok_and(|decoded| decoded == filter))
    };
    let header = ScanHeader {
        table: PinnedTable::of(state)?,
        output: config.projected_schema()?.as_ref().try_into().map_err(decode_error)?,
        projection: projection.iter().map(|column| *column as u64).collect(),
        // All or none, because one may guard another, as from a division by zero.
        filters: filters.iter().filter(prunes).map(encode_exactly).collect::<Option<_>>().unwrap_or_default(),
    };
    let partitions = assign_splits(planned.work_units(), remote.session_config().target_partitions())?;
    let statistics = config.statistics().project(Some(projection));
    let limit = config.limit.map(|rows| rows as u64);
    from_message(messages::Scan { header, partitions, limit }, Some((planned, statistics)), None)
}

/// Divides the units among at most `partitions` partitions of about equal bytes, keeping their order. A unit is a
/// single file or a group of overlapping files, and always stays in one split.
fn assign_splits(units: Vec<&[ViewFile]>, partitions: usize) -> Result<Vec<ScanPartition>> {
    let bytes = |unit: &[ViewFile]| unit.iter().map(|file| u128::from(file.data.size.max(1))).sum::<u128>();
    let total_bytes = units.iter().map(|unit| bytes(unit)).sum::<u128>();
    let mut bytes_before: u128 = 0;
    let mut assigned = vec![Vec::<Vec<_>>::new(); partitions];
    for unit in units {
        let midpoint = bytes_before + bytes(unit) / 2;
        let splits = &mut assigned[(midpoint * partitions as u128 / total_bytes) as usize];
        bytes_before += bytes(unit);
        let entries = unit.iter().filter_map(|file| file.entry().cloned());
        match splits.last_mut().filter(|split| split.len() < MAX_FILES_PER_SPLIT) {
            Some(split) => split.extend(entries),
            None => splits.push(entries.collect()),
        }
    }
    assigned.retain(|splits| !splits.is_empty());
    assigned.resize(assigned.len().max(1), Vec::new());
    let encode = |splits: &Vec<Vec<_>>| {
        Ok(ScanPartition { splits: splits.iter().map(|split| messages::to_manifest(split)).collect::<Result<_, _>>()? })
    };
    assigned.iter().map(encode).collect()
}

/// Builds the plan node. The client gives `planned`, an executor gives `reader`, and the scheduler gives neither.
pub(super) fn from_message(
    scan: messages::Scan,
    planned: Option<(PlannedScan, Statistics)>,
    reader: Option<SplitReader>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let schema = Schema::try_from(&scan.header.output).map_err(decode_error)?;
    let (planned, statistics) = planned.unzip();
    let statistics = statistics.unwrap_or_else(|| Statistics::new_unknown(&schema));
    let source = SplitSource {
        header: Arc::new(scan.header),
        schema: TableSchema::builder(Arc::new(schema)).build(),
        metrics: ExecutionPlanMetricsSet::new(),
        planned: planned.map(Arc::new),
        reader: reader.map(Arc::new),
    };
    let file = |split: Bytes| PartitionedFile::new("parcel", split.len() as u64).with_extension(Split(split));
    let groups = scan.partitions.into_iter().map(|part| FileGroup::new(part.splits.into_iter().map(file).collect()));
    let config = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
        .with_file_groups(groups.collect())
        .with_statistics(statistics)
        .with_limit(scan.limit.map(|rows| rows as usize));
    Ok(DataSourceExec::from_data_source(config.build()))
}

/// Returns the scan as a message, with the splits that the scheduler has left it, or `None` for any other node.
pub(super) fn to_message(node: &dyn ExecutionPlan) -> Option<Result<messages::Scan>> {
    let (config, source) = node.downcast_ref::<DataSourceExec>()?.downcast_to_file_source::<SplitSource>()?;
    let partition =
        |group: &FileGroup| Ok(ScanPartition { splits: group.iter().map(split_of).collect::<Result<_>>()? });
    Some(config.file_groups.iter().map(partition).collect::<Result<_>>().map(|partitions| messages::Scan {
        header: ScanHeader::clone(&source.header),
        partitions,
        limit: config.limit.map(|rows| rows as u64),
    }))
}

fn split_of(file: &PartitionedFile) -> Result<Bytes> {
    match file.extension::<Split>() {
        Some(Split(bytes)) if file.range.is_none() => Ok(bytes.clone()),
        _ => internal_err!("a parcel of a Paimon scan was lost or cut"),
    }
}

impl SplitReader {
    async fn scan(&self, header: &ScanHeader, split: Bytes) -> Result<SendableRecordBatchStream> {
        let state = self.state.get_or_try_init(|| self.tables.open(&header.table)).await?;
        let view = Arc::new(state.view_of_entries(messages::from_manifest(split)?).await?);
        let config = self.task.session_config().clone().with_target_partitions(1);
        let session = SessionStateBuilder::new().with_config(config).with_runtime_env(self.task.runtime_env()).build();
        let filters = header.filters.iter().map(|bytes| Expr::from_bytes_with_ctx(bytes, &self.task));
        let filters = filters.collect::<Result<Vec<_>>>()?;
        let columns = DFSchema::try_from(Arc::clone(&view.columns.arrow))?;
        let physical = filters.iter().map(|filter| session.create_physical_expr(filter.clone(), &columns));
        let physical = physical.collect::<Result<Vec<_>>>()?;
        let pruning = Filters::of_table(&session, &filters, &state.schema)?;
        let projection = header.projection.iter().map(|column| *column as usize).collect();
        let request =
            Request { state: None, hides_level_zero: false, filters, projection, limit: None, _guard: Arc::new(()) };
        let mut config = scan::configure(&session, view, &pruning, request)?;
        if !physical.is_empty() {
            let pushed = config.file_source.try_pushdown_filters(physical, session.config_options())?;
            config.file_source = pushed.updated_node.unwrap_or(config.file_source);
        }
        DataSourceExec::from_data_source(config).execute(0, session.task_ctx())
    }
}

impl FileOpener for SplitSource {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        let header = Arc::clone(&self.header);
        let split = split_of(&file)?;
        let Some(reader) = self.reader.clone() else {
            return internal_err!("this scan was planned for a cluster, and runs only on its executors");
        };
        Ok(async move { Ok(reader.scan(&header, split).await?.boxed()) }.boxed())
    }
}

impl FileSource for SplitSource {
    fn create_file_opener(&self, _: Arc<dyn ObjectStore>, _: &FileScanConfig, _: usize) -> Result<Arc<dyn FileOpener>> {
        Ok(Arc::new(self.clone()))
    }

    fn table_schema(&self) -> &TableSchema {
        &self.schema
    }

    fn with_batch_size(&self, _: usize) -> Arc<dyn FileSource> {
        Arc::new(self.clone())
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        &self.metrics
    }

    fn file_type(&self) -> &str {
        "paimon"
    }

    fn fmt_extra(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.planned.as_ref().map_or(Ok(()), |planned| scan::write_explain_fields(planned.explain_fields(), format, f))
    }

    fn supports_repartitioning(&self) -> bool {
        false
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }
}
