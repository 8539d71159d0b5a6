//! From a view to a DataFusion plan.
//!
//! ```text
//! planning   filters -> manifests -> partitions -> buckets -> files -> tasks, statistics
//! execution  task -> footer, hidden rows -> DataFusion's Parquet reader (row groups, pages) -> sieve
//!                 '-> streaming merge, for overlapping files that compute new rows
//! ```

mod adapter;
mod dynamic;
mod filters;
mod open;
#[cfg(feature = "cluster")]
mod outline;
mod packs;
mod prefetch;
mod prune;
mod sieve;
mod source;
mod statistics;
mod tasks;
mod totals;
mod windows;

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::catalog::Session;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_datasource::TableSchema;
pub(crate) use filters::{Filters, pushdown};
#[cfg(feature = "cluster")]
pub(crate) use outline::Outline;
use parquet::arrow::RowNumber;
#[cfg(feature = "cluster")]
pub(crate) use source::write_facts;

use self::source::ViewSource;
use self::tasks::Tasks;
use crate::error::Result;
use crate::paimon::types::Kind;
use crate::view::{TableState, View};

/// Two columns after the table's own, which say where a row is stored: a file's name and a position.
pub(crate) fn row_address_fields() -> [FieldRef; 2] {
    let position = Field::new("__paimon_position", DataType::Int64, false).with_extension_type(RowNumber);
    [Arc::new(Field::new("__paimon_file", DataType::Utf8View, false)), Arc::new(position)]
}

/// What a query asks of a view.
#[derive(Debug, Clone)]
pub(crate) struct Request {
    /// What the view was built from, if that is a Paimon table.
    pub state: Option<TableState>,
    /// Whether it leaves out level 0 of the table's newest snapshot, as a query may and a writing statement may not.
    pub hides_level_zero: bool,
    pub filters: Vec<Expr>,
    /// It may reach into the [`row_address_fields`].
    pub projection: Vec<usize>,
    pub limit: Option<usize>,
    /// Lives as long as the plan.
    pub _guard: Arc<dyn std::fmt::Debug + Send + Sync>,
}

/// Returns what was asked of the scan, if the plan node is one of ours.
pub(crate) fn request_of(node: &dyn ExecutionPlan) -> Option<&Request> {
    Some(&node.downcast_ref::<DataSourceExec>()?.downcast_to_file_source::<ViewSource>()?.1.shared.request)
}

pub(crate) fn plan(
    session: &dyn Session,
    view: Arc<View>,
    filters: &Filters,
    request: Request,
) -> Result<Arc<dyn ExecutionPlan>> {
    Ok(DataSourceExec::from_data_source(configure(session, view, filters, request)?))
}

pub(crate) fn configure(
    session: &dyn Session,
    view: Arc<View>,
    filters: &Filters,
    request: Request,
) -> Result<FileScanConfig> {
    let (projection, limit) = (request.projection.clone(), request.limit);
    let with_addresses = projection.iter().any(|column| *column >= view.columns.fields.len());
    let pool = &session.runtime_env().memory_pool;
    let tasks = Tasks::plan(&view, filters, pool)?;

    let mut schema = TableSchema::builder(Arc::clone(&view.columns.arrow));
    if with_addresses {
        let [file, position] = row_address_fields();
        schema = schema.with_table_partition_cols([file]).with_virtual_columns([position]);
    }
    let schema = schema.build();
    let statistics = statistics::of_scan(&view, &tasks, filters, &projection, schema.table_schema())?;

    let mut options = session.default_table_options().parquet;
    options.global.coerce_int96 = None;
    let windows = if options.global.pruning { filters.windows.clone() } else { Default::default() };
    // A row filter inside the reader and the conversion of a nanosecond timestamp can fail on a hidden row.
    let converts = |column: &usize| {
        view.columns.fields[*column]
            .find(&|kind| matches!(kind, Kind::Timestamp(7..) | Kind::TimestampLtz(7..)))
            .is_some()
    };
    let filters_rows = options.global.pushdown_filters || session.config_options().execution.parquet.pushdown_filters;
    let summary = tasks.summary;
    let sieves = summary.with_stored_vector + summary.resolved > 0
        && !(summary.merged > 0 || with_addresses || filters_rows || projection.iter().any(converts));
    let parquet = ParquetSource::new(schema)
        .with_table_parquet_options(options)
        .with_parquet_file_reader_factory(Arc::new(open::ReaderFactory));
    let mut groups = FileGroup::new(packs::pack(tasks.list, &view)).split_files(session.config().target_partitions());
    let context = view.read_context(pool);
    let shared = open::Shared { view, context, summary, windows, with_addresses, request, read: tasks.read };
    let source = ViewSource::new(parquet, shared, sieves);
    if groups.is_empty() {
        groups.push(FileGroup::default());
    }
    // Files are read through the table's own store, so this URL only has to resolve.
    let config = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
        .with_file_groups(groups)
        .with_statistics(statistics)
        .with_projection_indices(Some(projection))?
        .with_limit(limit)
        .with_expr_adapter(Some(Arc::new(adapter::AdapterFactory)));
    Ok(config.build())
}
