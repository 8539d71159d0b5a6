//! Sort compaction rewrites a partition of an append table along a space-filling curve, so that the bounding boxes of
//! its files and row groups are small. `jobs` runs it when `sys.compact` has an `order_strategy`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::prelude::SessionConfig;
use futures::{StreamExt, TryStreamExt, stream};
use geo_types::Coord;

use crate::error::{Result, bail};
use crate::files::{BatchStream, DataFile, ReadContext};
use crate::geo::{Curve, Extent, decode};
use crate::paimon::config::BucketMode;
use crate::paimon::manifest_io::Entries;
use crate::paimon::schema::TableSchema;
use crate::view::{BucketId, TableState};
use crate::write::changes::FileChanges;
use crate::write::context::WriteContext;
use crate::write::data_files::{FileFactory, Purpose};
use crate::write::vectors::{NewVectors, write_vectors};

/// A row group is the smallest unit that a bounding box lets a scan skip.
const ROW_GROUP_ROWS: usize = 1 << 15;

#[derive(Debug, Clone)]
pub(crate) struct Order {
    curve: Curve,
    column: String,
}

impl Order {
    /// Parses the `order_strategy` and `order_by` arguments of `sys.compact`. Returns `None` if neither is given.
    pub(crate) fn parse(strategy: Option<&str>, column: Option<&str>) -> Result<Option<Self>> {
        let (curve, column) = match (strategy, column) {
            (None, None) => return Ok(None),
            (Some("hilbert"), Some(column)) => (Curve::Hilbert, column),
            (Some("zorder"), Some(column)) => (Curve::ZOrder, column),
            (Some("hilbert" | "zorder"), None) | (None, Some(_)) => {
                bail!(Invalid, "order_strategy and order_by go together; give both or neither")
            }
            (Some(other), _) => {
                bail!(Unsupported, "order_strategy '{other}' is not supported; use 'hilbert' or 'zorder'")
            }
        };
        Ok(Some(Self { curve, column: column.trim().to_owned() }))
    }

    pub(super) fn check(&self, schema: &Arc<TableSchema>) -> Result<()> {
        if schema.config().bucket_mode()? != BucketMode::Unaware {
            bail!(
                Unsupported,
                "only an append table without buckets can be ordered; others keep an order of their own"
            );
        }
        if self.column.contains(',') || !schema.field(&self.column)?.kind().is_spatial() {
            bail!(Unsupported, "order_by must name one GEOMETRY or GEOGRAPHY column, and \"{}\" does not", self.column);
        }
        Ok(())
    }
}

pub(super) async fn compact(
    state: &TableState,
    factory: &Arc<FileFactory>,
    files: Entries,
    order: &Order,
) -> Result<FileChanges> {
    let Some(first) = files.first() else { return Ok(FileChanges::default()) };
    let bucket = BucketId::of(first);
    let view = state.view_of_entries(files.clone()).await?;
    let source = InputFiles {
        context: view.read_context(factory.context.pool()),
        files: view.files.iter().map(|file| Arc::clone(&file.data)).collect(),
    };
    let mut sorted = sort(RowsWithCurvePosition::new(source, order).await?, &factory.context)?;
    let mut writer =
        factory.writer(&bucket, first.total_buckets, Purpose::Compaction { level: 0 }, first.min_sequence_number);
    let mut group_rows = 0;
    while let Some(mut batch) = sorted.try_next().await? {
        batch.remove_column(batch.num_columns() - 1);
        writer.write(&batch).await?;
        group_rows += batch.num_rows();
        if group_rows >= ROW_GROUP_ROWS {
            writer.end_row_group().await?;
            group_rows = 0;
        }
    }
    let mut changes = FileChanges::default();
    changes.added.extend(writer.finish().await?);
    let dropped: NewVectors = files.iter().map(|file| (file.file_name.clone(), Arc::default())).collect();
    changes.index = write_vectors(state, factory, &bucket, dropped).await?;
    changes.removed.extend(files);
    Ok(changes)
}

/// Sorts the rows by their position on the curve. DataFusion's sort stays within the memory pool by spilling.
fn sort(rows: RowsWithCurvePosition, context: &WriteContext) -> Result<SendableRecordBatchStream> {
    let schema = Arc::clone(&rows.schema);
    let key = PhysicalSortExpr::new_default(Arc::new(Column::new(POSITION_COLUMN, schema.fields().len() - 1)));
    let input = StreamingTableExec::try_new(schema, vec![Arc::new(rows)], None, [], false, None)?;
    let config = SessionConfig::new().with_sort_spill_reservation_bytes(context.share_of_memory(16).min(10 << 20));
    let task = TaskContext::default().with_session_config(config).with_runtime(Arc::clone(&context.runtime));
    Ok(SortExec::new([key].into(), Arc::new(input)).execute(0, Arc::new(task))?)
}

#[derive(Debug, Clone)]
struct InputFiles {
    context: ReadContext,
    files: Vec<Arc<DataFile>>,
}

impl InputFiles {
    fn live_rows(&self, schema: SchemaRef) -> BatchStream {
        let context = self.context.clone();
        let read = move |file: Arc<DataFile>| {
            let context = context.clone();
            let schema = Arc::clone(&schema);
            async move { context.read(&file, schema, file.kept_rows(&context.cache).await?).await }
        };
        stream::iter(self.files.clone()).then(read).try_flatten().boxed()
    }
}

const POSITION_COLUMN: &str = "__paimon_curve_position";

/// The rows, with each one's position on the curve as a last column.
#[derive(Debug)]
struct RowsWithCurvePosition {
    source: InputFiles,
    schema: SchemaRef,
    curve: Curve,
    column: usize,
    extent: Extent,
}

impl RowsWithCurvePosition {
    /// Reads the column once, to fit the curve to its values.
    async fn new(source: InputFiles, order: &Order) -> Result<Self> {
        let table = Arc::clone(&source.context.columns.arrow);
        let column = table.index_of(&order.column)?;
        let mut extent = Extent::EMPTY;
        let mut shapes = source.live_rows(Arc::new(table.project(&[column])?));
        while let Some(batch) = shapes.try_next().await? {
            extent = centers(batch.column(0))?.into_iter().flatten().map(Extent::at).chain([extent]).collect();
        }
        let position = Arc::new(Field::new(POSITION_COLUMN, DataType::UInt64, true));
        let schema = Arc::new(Schema::new(table.fields().iter().cloned().chain([position]).collect::<Vec<_>>()));
        Ok(Self { source, schema, curve: order.curve, column, extent })
    }
}

/// Returns the center of each shape's bounding box, or `None` for NULL and for an empty shape.
fn centers(shapes: &ArrayRef) -> Result<Vec<Option<Coord>>> {
    let center = |bytes| Ok(Some(Extent::of(&decode(bytes)?)).filter(Extent::is_finite).map(|extent| extent.center()));
    shapes.as_binary::<i32>().iter().map(|shape| shape.map_or(Ok(None), center)).collect()
}

impl PartitionStream for RowsWithCurvePosition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let schema = Arc::clone(&self.schema);
        let curve = self.curve;
        let column = self.column;
        let extent = self.extent;
        let append_position = move |batch: Result<RecordBatch>| {
            let (_, mut columns, _) = batch?.into_parts();
            let centers = centers(&columns[column])?.into_iter();
            let positions: UInt64Array = centers.map(|center| Some(curve.position(center?, &extent))).collect();
            columns.push(Arc::new(positions));
            Ok(RecordBatch::try_new(Arc::clone(&schema), columns)?)
        };
        let rows = self.source.live_rows(Arc::clone(&self.source.context.columns.arrow));
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), rows.map(append_position)))
    }
}
