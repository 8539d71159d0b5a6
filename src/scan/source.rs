//! DataFusion's Parquet source, wrapped so that hidden rows are found when a file opens.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::internal_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileOpener, FileScanConfig, FileSource, ParquetSource};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::DynamicFilterTracking;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr, PhysicalSortExpr, conjunction};
use datafusion::physical_plan::filter_pushdown::{FilterPushdownPropagation, PushedDown};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::{DisplayFormatType, SortOrderPushdownResult, apply_expression_roots};
use datafusion_datasource::TableSchema;
use datafusion_datasource::morsel::Morselizer;
use object_store::ObjectStore;

use super::open::{Opener, Shared};
use super::sieve::{Pushed, Sieve};
use super::tasks::Task;
use super::{dynamic, packs, statistics};

#[derive(Clone)]
pub(super) struct ViewSource {
    parquet: Arc<dyn FileSource>,
    /// Present when a [`Sieve`] filters and projects. The Parquet source then only prunes.
    sieved: Option<Pushed>,
    batch_rows: Option<usize>,
    pub shared: Arc<Shared>,
    /// The columns of a pushed-down sort, whose bounds decide which files are read first.
    sort_columns: Vec<String>,
}

fn column_names(expr: &Arc<dyn PhysicalExpr>) -> Vec<String> {
    collect_columns(expr).iter().map(|column| column.name().to_owned()).collect()
}

pub(crate) fn write_facts(
    facts: Vec<(&str, String)>,
    format: DisplayFormatType,
    f: &mut fmt::Formatter,
) -> fmt::Result {
    facts.into_iter().try_for_each(|(name, value)| match format {
        DisplayFormatType::TreeRender => writeln!(f, "{name}={value}"),
        DisplayFormatType::Default | DisplayFormatType::Verbose => write!(f, ", {name}={value}"),
    })
}

impl ViewSource {
    pub(super) fn new(parquet: ParquetSource, shared: Shared, sieves: bool) -> Self {
        let sieved =
            parquet.projection().filter(|_| sieves).map(|all| Pushed { projection: all.clone(), filter: None });
        Self {
            parquet: Arc::new(parquet),
            sieved,
            batch_rows: None,
            shared: Arc::new(shared),
            sort_columns: Vec::new(),
        }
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
        let (schema, mut parquet, mut sieve) = (config.projected_schema()?, Arc::clone(&self.parquet), None);
        let (prefetches, mut config) = (config.limit.is_none(), Cow::Borrowed(config));
        if let Some(pushed) = &self.sieved {
            let batch_rows = self.batch_rows.filter(|_| config.limit.is_none());
            let made =
                sieve.insert(Arc::new(Sieve::new(pushed, self.table_schema().table_schema(), &schema, batch_rows)?));
            let Some(projected) = parquet.try_pushdown_projection(&made.inputs)? else {
                return internal_err!("a Parquet source takes any projection");
            };
            parquet = projected;
            // The reader would count hidden rows towards a limit.
            if config.limit.is_some() {
                config.to_mut().limit = None;
            }
        }
        Ok(Box::new(Opener {
            parquet: parquet.create_morselizer(store, &config, partition)?.into(),
            sieve,
            prefetches,
            shared: Arc::clone(&self.shared),
            boxes: self.shared.windows.pruner(self.metrics(), partition),
            projection: projection.clone(),
            schema,
            filter_columns: self.parquet.filter().as_ref().map(column_names).unwrap_or_default().into(),
        }))
    }

    fn table_schema(&self) -> &TableSchema {
        self.parquet.table_schema()
    }

    fn with_batch_size(&self, batch_size: usize) -> Arc<dyn FileSource> {
        Self { batch_rows: Some(batch_size), ..self.clone() }.wrap(self.parquet.with_batch_size(batch_size))
    }

    fn filter(&self) -> Option<Arc<dyn PhysicalExpr>> {
        self.parquet.filter().or_else(|| self.sieved.as_ref()?.filter.clone())
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        self.sieved.as_ref().map(|pushed| &pushed.projection).or(self.parquet.projection())
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        self.parquet.metrics()
    }

    fn file_type(&self) -> &str {
        "paimon"
    }

    fn fmt_extra(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write_facts(self.shared.facts(), format, f)?;
        self.parquet.fmt_extra(format, f)
    }

    fn try_pushdown_filters(
        &self,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        config: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn FileSource>>> {
        // Under a top-k, a filter of an aggregate's form is the top-k's.
        let may_meet_an_aggregate =
            config.optimizer.enable_aggregate_dynamic_filter_pushdown && self.sort_columns.is_empty();
        let filters = if may_meet_an_aggregate { filters.into_iter().map(dynamic::guard).collect() } else { filters };
        let exact: Vec<_> = filters.iter().map(|filter| self.applies_exactly(filter)).collect();
        let mut source = self.clone();
        let pushed = self.parquet.try_pushdown_filters(filters.clone(), config)?;
        let mut answers = Vec::new();
        for ((filter, answer), exact) in filters.into_iter().zip(pushed.filters).zip(exact) {
            answers.push(match &mut source.sieved {
                _ if !exact => PushedDown::No,
                // Their owners check each row anyway, so dynamic filters only prune.
                Some(sieved) if !DynamicFilterTracking::classify(&filter).contains_dynamic_filter() => {
                    sieved.filter = Some(conjunction(sieved.filter.take().into_iter().chain([filter])));
                    PushedDown::Yes
                }
                _ => answer,
            });
        }
        let is_changed =
            pushed.updated_node.is_some() || answers.iter().any(|answer| matches!(answer, PushedDown::Yes));
        let updated_node = is_changed.then(|| source.wrap(pushed.updated_node.unwrap_or(Arc::clone(&self.parquet))));
        Ok(FilterPushdownPropagation { filters: answers, updated_node })
    }

    fn try_pushdown_projection(&self, projection: &ProjectionExprs) -> Result<Option<Arc<dyn FileSource>>> {
        let Some(Pushed { projection: earlier, filter }) = &self.sieved else {
            return Ok(self.parquet.try_pushdown_projection(projection)?.map(|parquet| self.wrap(parquet)));
        };
        let sieved = Some(Pushed { projection: earlier.try_merge(projection)?, filter: filter.clone() });
        Ok(Some(Arc::new(Self { sieved, ..self.clone() })))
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

    fn reorder_files(&self, files: Vec<PartitionedFile>) -> Vec<PartitionedFile> {
        let (view, mut described) = (&self.shared.view, Vec::new());
        if self.sort_columns.is_empty() {
            return files;
        }
        for pack in &files {
            let Ok(tasks) = packs::unpack(pack, view, false) else { return files };
            for (task, mut file) in tasks {
                if let Task::File(index, _) = task {
                    file.statistics =
                        Some(statistics::of_file(view, index, self.sort_columns.iter().map(String::as_str)));
                }
                described.push(file);
            }
        }
        self.parquet.reorder_files(described)
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let Some(Pushed { projection, filter }) = &self.sieved else { return self.parquet.apply_expressions(f) };
        let (pruning, projected) = (self.parquet.filter(), projection.iter().map(|part| &part.expr));
        apply_expression_roots(pruning.iter().chain(filter).chain(projected), f)
    }
}
