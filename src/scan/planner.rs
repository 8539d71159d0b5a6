//! Builds the `DataSourceExec` of a scan: it plans the tasks, computes statistics, and configures the Parquet source
//! that `source` wraps.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_datasource::TableSchema;

use super::filters::Filters;
use super::request::{Request, row_address_fields};
use super::source::ViewSource;
use super::state::ScanState;
use super::tasks::Tasks;
use super::{adapter, open, statistics, task_groups};
use crate::error::Result;
use crate::paimon::types::Kind;
use crate::view::View;

/// Returns what was asked of the scan, if the plan node is one of ours.
pub(crate) fn request_of(node: &dyn ExecutionPlan) -> Option<&Request> {
    let (_, source) = node.downcast_ref::<DataSourceExec>()?.downcast_to_file_source::<ViewSource>()?;
    Some(&source.shared.request)
}

pub(crate) fn plan(
    session: &dyn Session,
    view: Arc<View>,
    filters: &Filters,
    request: Request,
) -> Result<Arc<dyn ExecutionPlan>> {
    Ok(DataSourceExec::from_data_source(configure(session, view, filters, request)?))
}

/// Returns the configuration that [`plan`] wraps in a plan node. A cluster's executor uses it directly.
pub(crate) fn configure(
    session: &dyn Session,
    view: Arc<View>,
    filters: &Filters,
    request: Request,
) -> Result<FileScanConfig> {
    let projection = request.projection.clone();
    let limit = request.limit;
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
    let has_nanosecond_timestamp = |column: &usize| {
        view.columns.fields[*column]
            .find(&|kind| matches!(kind, Kind::Timestamp(7..) | Kind::TimestampLtz(7..)))
            .is_some()
    };
    let reader_filters_rows =
        options.global.pushdown_filters || session.config_options().execution.parquet.pushdown_filters;
    let summary = tasks.summary;
    let is_all_parquet = tasks.read.iter().all(|(file, _)| view.files[*file].data.is_plain_parquet());
    let filters_after_decoding = summary.with_stored_vector + summary.resolved > 0
        && is_all_parquet
        && !(summary.merged > 0
            || with_addresses
            || reader_filters_rows
            || projection.iter().any(has_nanosecond_timestamp));
    let parquet = ParquetSource::new(schema)
        .with_table_parquet_options(options)
        .with_parquet_file_reader_factory(Arc::new(open::ReaderFactory));
    let mut groups =
        FileGroup::new(task_groups::group_tasks(tasks.list, &view)).split_files(session.config().target_partitions());
    let context = view.read_context(pool);
    let shared = ScanState {
        view,
        context,
        summary,
        windows,
        with_addresses,
        is_all_parquet,
        request,
        read: tasks.read,
        unresolved: tasks.unresolved,
    };
    let mut source = ViewSource::new(parquet, shared);
    if filters_after_decoding {
        source = source.with_post_decode_filter();
    }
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
