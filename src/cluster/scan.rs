//! A scan that can be sent: parcels of manifest entries, each of which an executor scans as a view of its own.
//!
//! It stays a file scan, because that is what the scheduler can cut into tasks.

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

use super::host::Host;
use super::wire::{self, Pinned, ScanHead, ScanPartition, garbled};
use crate::error::bail;
use crate::scan::{self, Filters, Outline, Request};
use crate::view::{TableState, ViewFile};

/// Bounds the manifest entries that a task holds at a time.
const MOST_PARCEL_FILES: usize = 4096;

struct Parcel(Bytes);

/// What a scan needs in order to run. Only an executor has it.
pub(super) struct Runner {
    pub host: Arc<Host>,
    pub task: TaskContext,
    pub state: OnceCell<TableState>,
}

#[derive(Clone)]
pub(super) struct ParcelSource {
    head: Arc<ScanHead>,
    schema: TableSchema,
    metrics: ExecutionPlanMetricsSet,
    /// On the client, for `EXPLAIN`.
    outline: Option<Arc<Outline>>,
    runner: Option<Arc<Runner>>,
}

/// Replaces a scan into which nothing has been pushed yet. `remote` has the functions that executors have.
pub(super) fn ship(config: &FileScanConfig, outline: Outline, remote: &TaskContext) -> Result<Arc<dyn ExecutionPlan>> {
    let Request { state: Some(state), filters, projection, .. } = outline.request() else {
        bail!(Unsupported, "it reads an Iceberg catalog");
    };
    let partition_fields = state.schema.partition_fields();
    let prunes = |filter: &&Expr| scan::pushdown(filter, &partition_fields) == TableProviderFilterPushDown::Inexact;
    let intact = |filter: &Expr| {
        let filter = unnormalize_col(filter.clone());
        filter.to_bytes().ok().filter(|bytes| Expr::from_bytes_with_ctx(bytes, remote).is_ok_and(|back| back == filter))
    };
    let head = ScanHead {
        table: Pinned::of(state)?,
        output: config.projected_schema()?.as_ref().try_into().map_err(garbled)?,
        projection: projection.iter().map(|column| *column as u64).collect(),
        // All or none, because one may guard another, as from a division by zero.
        filters: filters.iter().filter(prunes).map(intact).collect::<Option<_>>().unwrap_or_default(),
    };
    let partitions = deal(outline.units(), remote.session_config().target_partitions())?;
    let (statistics, limit) = (config.statistics().project(Some(projection)), config.limit.map(|rows| rows as u64));
    build(wire::Scan { head, partitions, limit }, Some((outline, statistics)), None)
}

/// Cuts the units into stretches of about equal bytes.
fn deal(units: Vec<&[ViewFile]>, partitions: usize) -> Result<Vec<ScanPartition>> {
    let bytes = |unit: &[ViewFile]| unit.iter().map(|file| u128::from(file.data.size.max(1))).sum::<u128>();
    let (total, mut before) = (units.iter().map(|unit| bytes(unit)).sum::<u128>(), 0);
    let mut dealt = vec![Vec::<Vec<_>>::new(); partitions];
    for unit in units {
        let parcels = &mut dealt[((before + bytes(unit) / 2) * partitions as u128 / total) as usize];
        before += bytes(unit);
        let entries = unit.iter().filter_map(|file| file.entry().cloned());
        match parcels.last_mut().filter(|parcel| parcel.len() < MOST_PARCEL_FILES) {
            Some(parcel) => parcel.extend(entries),
            None => parcels.push(entries.collect()),
        }
    }
    dealt.retain(|parcels| !parcels.is_empty());
    dealt.resize(dealt.len().max(1), Vec::new());
    let encode = |parcels: &Vec<Vec<_>>| {
        Ok(ScanPartition { parcels: parcels.iter().map(|parcel| wire::to_manifest(parcel)).collect::<Result<_, _>>()? })
    };
    dealt.iter().map(encode).collect()
}

pub(super) fn build(
    scan: wire::Scan,
    planned: Option<(Outline, Statistics)>,
    runner: Option<Runner>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let (schema, (outline, statistics)) = (Schema::try_from(&scan.head.output).map_err(garbled)?, planned.unzip());
    let statistics = statistics.unwrap_or_else(|| Statistics::new_unknown(&schema));
    let source = ParcelSource {
        head: Arc::new(scan.head),
        schema: TableSchema::builder(Arc::new(schema)).build(),
        metrics: ExecutionPlanMetricsSet::new(),
        outline: outline.map(Arc::new),
        runner: runner.map(Arc::new),
    };
    let file = |parcel: Bytes| PartitionedFile::new("parcel", parcel.len() as u64).with_extension(Parcel(parcel));
    let groups = scan.partitions.into_iter().map(|part| FileGroup::new(part.parcels.into_iter().map(file).collect()));
    let config = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
        .with_file_groups(groups.collect())
        .with_statistics(statistics)
        .with_limit(scan.limit.map(|rows| rows as usize));
    Ok(DataSourceExec::from_data_source(config.build()))
}

/// The plan node as a message, with the parcels that the scheduler has left it. `None` for any other node.
pub(super) fn describe(node: &dyn ExecutionPlan) -> Option<Result<wire::Scan>> {
    let (config, source) = node.downcast_ref::<DataSourceExec>()?.downcast_to_file_source::<ParcelSource>()?;
    let partition = |group: &FileGroup| Ok(ScanPartition { parcels: group.iter().map(parcel).collect::<Result<_>>()? });
    Some(config.file_groups.iter().map(partition).collect::<Result<_>>().map(|partitions| wire::Scan {
        head: ScanHead::clone(&source.head),
        partitions,
        limit: config.limit.map(|rows| rows as u64),
    }))
}

fn parcel(file: &PartitionedFile) -> Result<Bytes> {
    match file.extension::<Parcel>() {
        Some(Parcel(bytes)) if file.range.is_none() => Ok(bytes.clone()),
        _ => internal_err!("a parcel of a Paimon scan was lost or cut"),
    }
}

impl Runner {
    async fn scan(&self, head: &ScanHead, parcel: Bytes) -> Result<SendableRecordBatchStream> {
        let state = self.state.get_or_try_init(|| self.host.open(&head.table)).await?;
        let view = Arc::new(state.view_of_entries(wire::from_manifest(parcel)?).await?);
        let config = self.task.session_config().clone().with_target_partitions(1);
        let session = SessionStateBuilder::new().with_config(config).with_runtime_env(self.task.runtime_env()).build();
        let filters = head.filters.iter().map(|bytes| Expr::from_bytes_with_ctx(bytes, &self.task));
        let filters = filters.collect::<Result<Vec<_>>>()?;
        let columns = DFSchema::try_from(Arc::clone(&view.columns.arrow))?;
        let physical = filters.iter().map(|filter| session.create_physical_expr(filter.clone(), &columns));
        let physical = physical.collect::<Result<Vec<_>>>()?;
        let pruning = Filters::of_table(&session, &filters, &state.schema)?;
        let projection = head.projection.iter().map(|column| *column as usize).collect();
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

impl FileOpener for ParcelSource {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        let (Some(runner), head, parcel) = (self.runner.clone(), Arc::clone(&self.head), parcel(&file)?) else {
            return internal_err!("this scan was planned for a cluster, and runs only on its executors");
        };
        Ok(async move { Ok(runner.scan(&head, parcel).await?.boxed()) }.boxed())
    }
}

impl FileSource for ParcelSource {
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
        self.outline.as_ref().map_or(Ok(()), |outline| scan::write_facts(outline.facts(), format, f))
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
