//! Runs one task of a scan.

use std::any::Any;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{exec_err, internal_err};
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

use super::prefetch::Prefetcher;
use super::sieve::{Sieve, long_runs};
use super::tasks::{Hidden, OverlapTask, Summary, Task};
use super::totals::Totals;
use super::windows::{BoxPruner, Windows};
use super::{Request, packs, statistics};
use crate::error::{Error, ErrorKind};
use crate::files::{DataFile, FileReader, Footer, PageIndex, ReadContext, blame_file, row_selection};
use crate::merge::Retractions;
use crate::storage::Location;
use crate::view::View;

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// What all partitions of one scan have in common.
#[derive(Debug)]
pub(super) struct Shared {
    pub view: Arc<View>,
    pub context: ReadContext,
    pub summary: Summary,
    pub windows: Windows,
    pub with_addresses: bool,
    pub request: Request,
    /// As in [`Tasks`](super::tasks::Tasks).
    #[cfg_attr(not(feature = "cluster"), allow(dead_code))]
    pub read: Vec<(usize, Option<u64>)>,
}

impl Shared {
    /// What `EXPLAIN` shows.
    pub(super) fn facts(&self) -> Vec<(&'static str, String)> {
        let Self { view, summary, windows, .. } = self;
        let mut facts = vec![
            ("snapshot", view.snapshot_id.map_or("none".to_owned(), |id| id.to_string())),
            ("files_kept", summary.kept.to_string()),
            ("files_skipped", view.total_files.saturating_sub(summary.kept).to_string()),
            ("deletion_vectors", summary.with_stored_vector.to_string()),
            ("files_resolved", summary.resolved.to_string()),
            ("files_merged", summary.merged.to_string()),
        ];
        facts.extend((windows.len() > 0).then(|| ("spatial_windows", windows.len().to_string())));
        facts
    }
}

#[derive(Debug, Clone)]
pub(super) struct Opener {
    pub parquet: Arc<dyn Morselizer>,
    pub shared: Arc<Shared>,
    pub boxes: Option<BoxPruner>,
    /// Without one, the Parquet reader skips hidden rows itself.
    pub sieve: Option<Arc<Sieve>>,
    /// A scan with a limit may need no further row group.
    pub prefetches: bool,
    pub projection: ProjectionExprs,
    pub schema: SchemaRef,
    pub filter_columns: Arc<[String]>,
}

impl Morselizer for Opener {
    fn plan_file(&self, file: PartitionedFile) -> Result<Box<dyn MorselPlanner>> {
        let (opener, view) = (self.clone(), Arc::clone(&self.shared.view));
        let tasks = packs::unpack(&file, &view, self.shared.with_addresses)?;
        let batches = stream::iter(tasks).flat_map(move |(task, file)| opener.clone().run(task, file));
        let name_table = move |error| match Error::find_in(&error) {
            Some(ours) => ours.clone().context(format_args!("table {}", view.name)).into(),
            None => error,
        };
        Ok(Box::new(Ready(batches.map_err(name_table).boxed())))
    }
}

impl Opener {
    fn run(self, task: Task, file: PartitionedFile) -> Batches {
        match task {
            Task::File(index, hidden) => {
                let shared = Arc::clone(&self.shared);
                let totals = self.totals();
                let batches = stream::once(self.open_file(file, index, hidden)).try_flatten();
                let batches = AssertUnwindSafe(batches).catch_unwind().map(|batch| batch.unwrap_or_else(panicked));
                let batches = batches.or_else(move |error| explain(Arc::clone(&shared), index, error).boxed());
                batches.map(move |batch| batch.and_then(|batch| totals.check(batch, None))).boxed()
            }
            // A merge is not split, so its first byte range does all of it.
            Task::Merge(..) if file.range().0 > 0 => stream::empty().boxed(),
            Task::Merge(_, task) => stream::once(self.open_merge(task)).try_flatten().boxed(),
        }
    }

    fn totals(&self) -> Totals {
        Totals::new(self.shared.view.rules.as_ref(), &self.projection)
    }

    async fn open_file(self, mut file: PartitionedFile, index: usize, hidden: Hidden) -> Result<Batches> {
        let Shared { view, context, .. } = &*self.shared;
        let data = &view.files[index].data;
        let excluded = match &self.boxes {
            Some(boxes) => boxes.excluded_rows(&*context.footer(data, PageIndex::Skip).await?, file.range.as_ref()),
            None => RoaringBitmap::new(),
        };
        if excluded.len() == u64::from(data.rows) {
            return Ok(stream::empty().boxed());
        }
        let page_index = if self.filter_columns.is_empty() { PageIndex::Skip } else { PageIndex::Load };
        let hidden = async {
            match hidden {
                Hidden::Stored => data.stored_deletes(&context.cache).await,
                Hidden::Known(bitmap) => Ok(bitmap),
                Hidden::Unresolved(task, place) => Ok(Arc::clone(&task.hidden().await?[place])),
            }
        };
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
        let skipped = if self.sieve.is_some() && !hidden.is_empty() { &long_runs(&hidden, &footer) } else { &*hidden };
        if !skipped.is_empty() {
            let plan = access_plan(data, &footer, skipped, file.range.take());
            file = file.with_extension(plan);
        }
        if !self.filter_columns.is_empty() {
            file.statistics = Some(statistics::of_file(view, index, self.filter_columns.iter().map(String::as_str)));
        }
        let planner = self.parquet.plan_file(file.with_extension(opened))?;
        let batches = stream::once(drive(planner)).try_flatten().boxed();
        Ok(match self.sieve {
            Some(sieve) => sieve.apply(batches, hidden),
            None => batches,
        })
    }

    async fn open_merge(self, task: Arc<OverlapTask>) -> Result<Batches> {
        let totals = self.totals();
        let wanted: Vec<_> = self.projection.expr_iter().flat_map(|expr| collect_columns(&expr)).collect();
        let input = task.merge.rules.input_schema(|field| wanted.iter().any(|column| column.name() == field.name));
        let projector =
            self.projection.try_map_exprs(|expr| reassign_expr_columns(expr, &input))?.make_projector(&input)?;
        let project = move |merged: crate::Result<RecordBatch>| {
            let merged = merged?;
            let (_, columns, rows) = projector.project_batch(&merged)?.into_parts();
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            totals.check(RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)?, Some(&merged))
        };
        Ok(task.merge.combine(&task.section, task.rows().await?.0, &input, Retractions::Drop)?.map(project).boxed())
    }
}

fn panicked(payload: Box<dyn Any + Send>) -> Result<RecordBatch> {
    let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
    exec_err!("the scan panicked: {}", text.unwrap_or_default())
}

/// The reader also evaluates the query's own expressions, and its errors do not tell who is at fault. So the file is
/// decoded once more, by itself, and is called damaged only if that fails too.
async fn explain(shared: Arc<Shared>, index: usize, error: DataFusionError) -> Result<RecordBatch> {
    let file = &shared.view.files[index].data;
    match Error::find_in(&error).map(Error::kind) {
        None | Some(ErrorKind::Engine) => shared.context.decode_all(file).await?,
        // A stored value does not convert.
        Some(ErrorKind::Unsupported) => return Err(blame_file(&file.location, error).into()),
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
    let access = footer.0.row_groups().iter().zip(footer.row_group_rows()).map(|(group, rows)| {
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
async fn drive(first: Box<dyn MorselPlanner>) -> Result<Batches> {
    let (mut planners, mut streams) = (std::collections::VecDeque::from([first]), Vec::new());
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
struct Ready(Batches);

impl fmt::Debug for Ready {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Ready")
    }
}

impl MorselPlanner for Ready {
    fn plan(self: Box<Self>) -> Result<Option<MorselPlan>> {
        Ok(Some(MorselPlan::new().with_morsels(vec![self])))
    }
}

impl Morsel for Ready {
    fn into_stream(self: Box<Self>) -> Batches {
        self.0
    }
}

struct OpenFile {
    location: Location,
    footer: Arc<Footer>,
    range: Option<FileRange>,
    prefetches: bool,
}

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
        if *prefetches && !location.is_local() {
            return Ok(Box::new(Prefetcher::new(reader, location.clone(), Arc::clone(footer), range.clone())));
        }
        Ok(Box::new(reader))
    }
}
