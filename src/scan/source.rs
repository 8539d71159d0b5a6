//! DataFusion's Parquet source, wrapped so that hidden rows are found when a file opens.

use std::fmt;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::internal_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileOpener, FileScanConfig, FileSource, ParquetSource};
use datafusion::error::Result;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::filter_pushdown::{FilterPushdownPropagation, PushedDown};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::{DisplayFormatType, SortOrderPushdownResult};
use datafusion_datasource::TableSchema;
use datafusion_datasource::morsel::Morselizer;
use object_store::ObjectStore;

use super::open::{Opener, Shared};
use super::statistics;
use super::tasks::Task;

#[derive(Clone)]
pub(super) struct ViewSource {
    parquet: Arc<dyn FileSource>,
    shared: Arc<Shared>,
    /// The columns of a pushed-down sort, whose bounds decide which files are read first.
    sort_columns: Vec<String>,
}

fn column_names(expr: &Arc<dyn PhysicalExpr>) -> Vec<String> {
    collect_columns(expr).iter().map(|column| column.name().to_owned()).collect()
}

impl ViewSource {
    pub(super) fn new(parquet: ParquetSource, shared: Shared) -> Self {
        Self { parquet: Arc::new(parquet), shared: Arc::new(shared), sort_columns: Vec::new() }
    }

    fn wrap(&self, parquet: Arc<dyn FileSource>) -> Arc<dyn FileSource> {
        Arc::new(Self { parquet, ..self.clone() })
    }

    /// The Parquet reader silently drops a row filter on a converted nested column, and merged rows
    /// never pass through it. Such filters have to stay in the plan.
    fn applies_exactly(&self, filter: &Arc<dyn PhysicalExpr>) -> bool {
        let schema = &self.shared.view.columns.arrow;
        let is_flat = |name: &String| schema.field_with_name(name).is_ok_and(|field| !field.data_type().is_nested());
        self.shared.summary.merged == 0 && column_names(filter).iter().all(is_flat)
    }
}

impl FileSource for ViewSource {
    fn create_file_opener(&self, _: Arc<dyn ObjectStore>, _: &FileScanConfig, _: usize) -> Result<Arc<dyn FileOpener>> {
        internal_err!("a Paimon scan opens files through its morselizer")
    }

    fn create_morselizer(
        &self,
        store: Arc<dyn ObjectStore>,
        config: &FileScanConfig,
        partition: usize,
    ) -> Result<Box<dyn Morselizer>> {
        let Some(projection) = self.projection() else {
            return internal_err!("a Parquet source always has a projection");
        };
        Ok(Box::new(Opener {
            parquet: self.parquet.create_morselizer(store, config, partition)?.into(),
            shared: Arc::clone(&self.shared),
            boxes: self.shared.windows.pruner(self.metrics(), partition),
            projection: projection.clone(),
            schema: config.projected_schema()?,
            filter_columns: self.filter().as_ref().map(column_names).unwrap_or_default().into(),
        }))
    }

    fn table_schema(&self) -> &TableSchema {
        self.parquet.table_schema()
    }

    fn with_batch_size(&self, batch_size: usize) -> Arc<dyn FileSource> {
        self.wrap(self.parquet.with_batch_size(batch_size))
    }

    fn filter(&self) -> Option<Arc<dyn PhysicalExpr>> {
        self.parquet.filter()
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        self.parquet.projection()
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        self.parquet.metrics()
    }

    fn file_type(&self) -> &str {
        "paimon"
    }

    fn fmt_extra(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let Shared { view, summary, .. } = &*self.shared;
        let facts = [
            ("snapshot", view.snapshot_id.map_or("none".to_owned(), |id| id.to_string())),
            ("files_kept", summary.kept.to_string()),
            ("files_skipped", view.total_files.saturating_sub(summary.kept).to_string()),
            ("deletion_vectors", summary.with_stored_vector.to_string()),
            ("files_resolved", summary.resolved.to_string()),
            ("files_merged", summary.merged.to_string()),
        ];
        let windows = Some(self.shared.windows.len()).filter(|count| *count > 0);
        for (name, value) in facts.into_iter().chain(windows.map(|count| ("spatial_windows", count.to_string()))) {
            match format {
                DisplayFormatType::TreeRender => writeln!(f, "{name}={value}")?,
                DisplayFormatType::Default | DisplayFormatType::Verbose => write!(f, ", {name}={value}")?,
            }
        }
        self.parquet.fmt_extra(format, f)
    }

    fn try_pushdown_filters(
        &self,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        config: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn FileSource>>> {
        let exact: Vec<_> = filters.iter().map(|filter| self.applies_exactly(filter)).collect();
        let pushed = self.parquet.try_pushdown_filters(filters, config)?;
        let filters = pushed
            .filters
            .into_iter()
            .zip(exact)
            .map(|(answer, exact)| if exact { answer } else { PushedDown::No })
            .collect();
        Ok(FilterPushdownPropagation { filters, updated_node: pushed.updated_node.map(|parquet| self.wrap(parquet)) })
    }

    fn try_pushdown_projection(&self, projection: &ProjectionExprs) -> Result<Option<Arc<dyn FileSource>>> {
        Ok(self.parquet.try_pushdown_projection(projection)?.map(|parquet| self.wrap(parquet)))
    }

    fn try_pushdown_sort(
        &self,
        order: &[PhysicalSortExpr],
        equivalences: &EquivalenceProperties,
    ) -> Result<SortOrderPushdownResult<Arc<dyn FileSource>>> {
        let sort_columns = order.first().map(|first| column_names(&first.expr)).unwrap_or_default();
        Ok(self
            .parquet
            .try_pushdown_sort(order, equivalences)?
            .map(|parquet| Self { sort_columns, ..self.clone() }.wrap(parquet)))
    }

    fn reorder_files(&self, mut files: Vec<PartitionedFile>) -> Vec<PartitionedFile> {
        for file in files.iter_mut().filter(|_| !self.sort_columns.is_empty()) {
            if let Some(Task::File(index, _)) = file.extension::<Task>() {
                file.statistics =
                    Some(statistics::of_file(&self.shared.view, *index, self.sort_columns.iter().map(String::as_str)));
            }
        }
        self.parquet.reorder_files(files)
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.parquet.apply_expressions(f)
    }
}
