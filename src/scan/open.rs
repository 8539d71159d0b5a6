//! Runs the tasks of a scan when DataFusion opens one of its files. A file task finds the hidden rows and hands the
//! rest to DataFusion's Parquet reader or to `decoded`, and a merge task streams rows from `merge`.
//! `source` creates the opener.

use std::any::Any;
use std::collections::VecDeque;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{ScalarValue, exec_err, internal_err};
use datafusion::datasource::listing::{FileRange, PartitionedFile};
use datafusion::datasource::physical_plan::parquet::{ParquetAccessPlan, RowGroupAccess};
use datafusion::datasource::physical_plan::{ParquetFileMetrics, ParquetFileReaderFactory};
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_datasource::morsel::{Morsel, MorselPlan, MorselPlanner, Morselizer};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use parquet::arrow::async_reader::AsyncFileReader;
use roaring::RoaringBitmap;

use super::decimal_overflow::DecimalSumCheck;
use super::decoded::DecodedScan;
use super::post_decode::{PostDecodeFilter, long_hidden_runs};
use super::prefetch::Prefetcher;
use super::spatial::BoxPruner;
use super::state::ScanState;
use super::tasks::{HiddenRows, OverlapTask, Task};
use super::{statistics, task_groups};
use crate::error::{Error, ErrorKind};
use crate::files::{DataFile, FileReader, Footer, PageIndex, row_selection, with_file_context};
use crate::merge::Retractions;
use crate::storage::Location;

type Batches = BoxStream<'static, Result<RecordBatch>>;

#[derive(Debug, Clone)]
pub(super) struct TaskOpener {
    pub parquet: Arc<dyn Morselizer>,
    /// Present if the scan has ORC or Avro files.
    pub decoded: Option<DecodedScan>,
    pub shared: Arc<ScanState>,
    pub box_pruner: Option<BoxPruner>,
    /// Drops hidden rows after decoding. Without one, the Parquet reader skips them itself.
    pub post_decode_filter: Option<Arc<PostDecodeFilter>>,
    /// Whether to fetch the next row group early. A scan with a limit may need no further one.
    pub prefetches: bool,
    pub projection: ProjectionExprs,
    pub schema: SchemaRef,
    pub filter_columns: Arc<[String]>,
}

impl Morselizer for TaskOpener {
    fn plan_file(&self, file: PartitionedFile) -> Result<Box<dyn MorselPlanner>> {
        let opener = self.clone();
        let view = Arc::clone(&self.shared.view);
        let mut tasks = task_groups::split_group(&file, &view)?;
        if self.shared.with_addresses {
            for (_, file) in &mut tasks {
                file.partition_values = vec![ScalarValue::Utf8View(file.path().filename().map(str::to_owned))];
            }
        }
        let batches = stream::iter(tasks).flat_map(move |(task, file)| opener.clone().run(task, file));
        let add_table_name = move |error| match Error::find_in(&error) {
            Some(ours) => ours.clone().in_table(&view.name).into(),
            None => error,
        };
        Ok(Box::new(StreamMorsel(batches.map_err(add_table_name).boxed())))
    }
}

impl TaskOpener {
    fn run(self, task: Task, file: PartitionedFile) -> Batches {
        match task {
            Task::File(index, hidden) => {
                let shared = Arc::clone(&self.shared);
                let sum_check = self.sum_check();
                let batches = stream::once(self.open_file(file, index, hidden)).try_flatten();
                let batches =
                    AssertUnwindSafe(batches).catch_unwind().map(|batch| batch.unwrap_or_else(panic_to_error));
                let batches =
                    batches.or_else(move |error| diagnose_read_error(Arc::clone(&shared), index, error).boxed());
                batches.map(move |batch| batch.and_then(|batch| sum_check.check(batch, None))).boxed()
            }
            // A merge is not split, so its first byte range does all of it.
            Task::Merge(..) if file.range().0 > 0 => stream::empty().boxed(),
            Task::Merge(_, task) => stream::once(self.open_merge(task)).try_flatten().boxed(),
        }
    }

    fn sum_check(&self) -> DecimalSumCheck {
        DecimalSumCheck::new(self.shared.view.rules.as_ref(), &self.projection)
    }

    /// Streams the visible rows of the view's file number `index`, within the byte range of `file`.
    async fn open_file(self, mut file: PartitionedFile, index: usize, hidden: HiddenRows) -> Result<Batches> {
        let ScanState { view, context, unresolved, .. } = &*self.shared;
        let data = &view.files[index].data;
        let hidden = async {
            match hidden {
                HiddenRows::Stored => data.stored_deletes(&context.cache).await,
                HiddenRows::Known(bitmap) => Ok(bitmap),
                HiddenRows::Unresolved(task, index_in_section) => {
                    Ok(Arc::clone(&task.hidden(unresolved).await?[index_in_section]))
                }
            }
        };
        if !data.is_plain_parquet()
            && let Some(decoded) = &self.decoded
        {
            let (start, end) = file.range();
            let mut rows = decoded.candidate_rows(data, start..end).await?;
            // A file without rows is opened too, in case its manifest is wrong.
            if rows.is_empty() && data.rows > 0 {
                return Ok(stream::empty().boxed());
            }
            rows -= &*hidden.await?;
            return decoded.read(data, &file, rows).await;
        }
        let excluded = match &self.box_pruner {
            Some(box_pruner) => {
                box_pruner.excluded_rows(&*context.footer(data, PageIndex::Skip).await?, file.range.as_ref())
            }
            None => RoaringBitmap::new(),
        };
        if excluded.len() == u64::from(data.rows) {
            return Ok(stream::empty().boxed());
        }
        let page_index = if self.filter_columns.is_empty() { PageIndex::Skip } else { PageIndex::Load };
        let (footer, hidden) = futures::try_join!(context.footer(data, page_index), hidden)?;
        let hidden = if excluded.is_empty() { hidden } else { Arc::new(excluded | &*hidden) };
        if hidden.len() == u64::from(data.rows) && data.rows > 0 {
            return Ok(stream::empty().boxed());
        }
        let opened = OpenFile {
            location: data.location.clone(),
            footer: Arc::clone(&footer),
            range: file.range.clone(),
            prefetches: self.prefetches,
        };
        let skipped = if self.post_decode_filter.is_some() && !hidden.is_empty() {
            &long_hidden_runs(&hidden, &footer)
        } else {
            &*hidden
        };
        if !skipped.is_empty() {
            let plan = access_plan(data, &footer, skipped, file.range.take());
            file = file.with_extension(plan);
        }
        if !self.filter_columns.is_empty() {
            file.statistics = Some(statistics::of_file(view, index, self.filter_columns.iter().map(String::as_str)));
        }
        let planner = self.parquet.plan_file(file.with_extension(opened))?;
        let batches = stream::once(run_planner(planner)).try_flatten().boxed();
        Ok(match self.post_decode_filter {
            Some(post_decode_filter) => post_decode_filter.apply(batches, hidden),
            None => batches,
        })
    }

    async fn open_merge(self, task: Arc<OverlapTask>) -> Result<Batches> {
        let sum_check = self.sum_check();
        let wanted: Vec<_> = self.projection.expr_iter().flat_map(|expr| collect_columns(&expr)).collect();
        let input = task.merge.rules.input_schema(|field| wanted.iter().any(|column| column.name() == field.name));
        let projector =
            self.projection.try_map_exprs(|expr| reassign_expr_columns(expr, &input))?.make_projector(&input)?;
        let project = move |merged: crate::Result<RecordBatch>| {
            let merged = merged?;
            let (_, columns, rows) = projector.project_batch(&merged)?.into_parts();
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            sum_check
                .check(RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)?, Some(&merged))
        };
        let rows = task.candidate_rows().await?.by_file;
        Ok(task.merge.combine(&task.section, rows, &input, Retractions::Drop)?.map(project).boxed())
    }
}

fn panic_to_error(payload: Box<dyn Any + Send>) -> Result<RecordBatch> {
    let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
    exec_err!("the scan panicked: {}", text.unwrap_or_default())
}

/// Returns the error to report for a failed read. The reader also evaluates the query's own expressions, and its errors
/// do not tell which is at fault. So the file is decoded once more, by itself, and is called damaged only if that fails
/// too.
async fn diagnose_read_error(shared: Arc<ScanState>, index: usize, error: DataFusionError) -> Result<RecordBatch> {
    let file = &shared.view.files[index].data;
    match Error::find_in(&error).map(Error::kind) {
        None | Some(ErrorKind::Engine) => shared.context.decode_all(file).await?,
        // A stored value does not convert.
        Some(ErrorKind::Unsupported) => return Err(with_file_context(&file.location, error).into()),
        Some(_) => {}
    }
    Err(error)
}

/// Selects the visible rows of the row groups that start in the byte range.
fn access_plan(
    file: &DataFile,
    footer: &Footer,
    hidden: &RoaringBitmap,
    range: Option<FileRange>,
) -> ParquetAccessPlan {
    let visible = file.all_rows() - hidden;
    let access = footer.metadata.row_groups().iter().zip(footer.row_group_rows()).map(|(group, rows)| {
        let start = group.columns().first().map_or(0, |chunk| chunk.byte_range().0 as i64);
        match visible.range_cardinality(rows.clone()) as usize {
            count if count == 0 || range.as_ref().is_some_and(|range| !range.contains(start)) => RowGroupAccess::Skip,
            count if count == rows.len() => RowGroupAccess::Scan,
            _ => RowGroupAccess::Selection(row_selection(&visible, rows)),
        }
    });
    ParquetAccessPlan::new(access.collect())
}

/// Takes the Parquet source's planner through its stages to a stream.
async fn run_planner(first: Box<dyn MorselPlanner>) -> Result<Batches> {
    let mut planners = VecDeque::from([first]);
    let mut streams = Vec::new();
    while let Some(planner) = planners.pop_front() {
        let Some(mut plan) = planner.plan()? else { continue };
        streams.extend(plan.take_morsels().into_iter().map(Morsel::into_stream));
        planners.extend(plan.take_ready_planners());
        if let Some(pending) = plan.take_pending_planner() {
            planners.push_back(pending.await?);
        }
    }
    Ok(stream::iter(streams).flatten().boxed())
}

/// A stream that does its own I/O, as a planner and as its only morsel.
struct StreamMorsel(Batches);

impl fmt::Debug for StreamMorsel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("StreamMorsel")
    }
}

impl MorselPlanner for StreamMorsel {
    fn plan(self: Box<Self>) -> Result<Option<MorselPlan>> {
        Ok(Some(MorselPlan::new().with_morsels(vec![self])))
    }
}

impl Morsel for StreamMorsel {
    fn into_stream(self: Box<Self>) -> Batches {
        self.0
    }
}

/// What the opener attaches to a `PartitionedFile` for [`ReaderFactory`].
struct OpenFile {
    location: Location,
    footer: Arc<Footer>,
    range: Option<FileRange>,
    prefetches: bool,
}

/// Gives DataFusion's Parquet source readers that use the table's own store and the rewritten footer.
#[derive(Debug)]
pub(super) struct ReaderFactory;

impl ParquetFileReaderFactory for ReaderFactory {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        _: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        let Some(OpenFile { location, footer, range, prefetches }) = file.extension() else {
            return internal_err!("a file of a Paimon scan was not opened");
        };
        let mut reader = FileReader::new(location.clone(), Arc::clone(footer));
        reader.bytes_read = ParquetFileMetrics::new(partition, file.path().as_ref(), metrics).bytes_scanned;
        if *prefetches && !location.capabilities().low_latency {
            return Ok(Box::new(Prefetcher::new(reader, location.clone(), Arc::clone(footer), range.clone())));
        }
        Ok(Box::new(reader))
    }
}
