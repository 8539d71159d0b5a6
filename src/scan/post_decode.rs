//! Drops hidden rows after decoding, in one step with the query's own filter. `source` builds the filter, and `open`
//! applies it to each file's batches.
//!
//! A Parquet row selection takes several passes over every run of rows, and its batches are copied again by the
//! filter above the scan. Here the reader decodes whole pages with their positions, and each batch is copied once.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{BatchCoalescer, filter_record_batch};
use datafusion::arrow::datatypes::{Int64Type, SchemaRef};
use datafusion::common::cast::as_boolean_array;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::functions::core::file_row_index;
use datafusion::logical_expr::{ExpressionPlacement, Operator};
use datafusion::physical_expr::expressions::{BinaryExpr, Column, Literal};
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs, Projector};
use datafusion::physical_expr::utils::{conjunction_opt, split_conjunction};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringBitmap;

use crate::files::Footer;

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// The shortest run of hidden rows that is worth skipping instead of decoding.
const MIN_SKIPPED_ROWS: usize = 2048;
/// If a filter accepts fewer than one in this many rows, asking about each is quicker than listing the hidden ones.
const MIN_ROWS_PER_PROBE: usize = 16;

/// What a plan has pushed into the scan, over the table's columns.
#[derive(Debug, Clone)]
pub(super) struct Pushdown {
    pub projection: ProjectionExprs,
    pub filter: Option<Arc<dyn PhysicalExpr>>,
    /// The dynamic filter of a top-k. Rows that fail it need not be copied.
    pub threshold: Option<Arc<dyn PhysicalExpr>>,
}

/// Filters and projects the batches that the Parquet reader has decoded.
#[derive(Debug)]
pub(super) struct PostDecodeFilter {
    /// What the reader returns: the projection's inputs, then the filter's other ones, then the position.
    pub inputs: ProjectionExprs,
    projected_inputs: Vec<usize>,
    projector: Projector,
    filter: Option<Arc<dyn PhysicalExpr>>,
    /// The size that small batches are joined up to. `None` passes them on at once.
    batch_rows: Option<usize>,
}

impl PostDecodeFilter {
    pub(super) fn new(
        pushed: &Pushdown,
        table: &SchemaRef,
        output: &SchemaRef,
        batch_rows: Option<usize>,
    ) -> Result<Self> {
        let mut inputs = Vec::new();
        let projection = pushed.projection.clone().try_map_exprs(|expr| extract_inputs(expr, &mut inputs))?;
        let projected_inputs: Vec<_> = (0..inputs.len()).collect();
        let filter = conjunction_opt(pushed.filter.iter().chain(&pushed.threshold).cloned());
        let filter = filter.map(|filter| extract_inputs(filter, &mut inputs)).transpose()?;
        let position = ScalarFunctionExpr::try_new(file_row_index(), Vec::new(), table, Arc::default())?;
        inputs.push(ProjectionExpr::new(Arc::new(position), "__paimon_position"));
        let inputs = ProjectionExprs::new(inputs);
        let projected = inputs.project_schema(table)?.project(&projected_inputs)?;
        Ok(Self {
            projector: projection.make_projector_with_schema_metadata(&projected, output)?,
            // A threshold rises only with the rows that reach the top-k, so those must not wait.
            batch_rows: if pushed.filter.is_some() && pushed.threshold.is_none() { batch_rows } else { None },
            inputs,
            projected_inputs,
            filter,
        })
    }

    /// Returns the projection of the decoded rows that are not hidden and pass the filter.
    pub(super) fn apply(self: Arc<Self>, decoded: Batches, hidden: Arc<RoaringBitmap>) -> Batches {
        let this = Arc::clone(&self);
        let kept = decoded.map(move |batch| this.filter_batch(&batch?, &hidden));
        let kept = kept.try_filter(|batch| std::future::ready(batch.num_rows() > 0)).boxed();
        let kept = match self.batch_rows {
            Some(rows) => coalesce(kept, rows),
            None => kept,
        };
        kept.map(move |batch| self.projector.project_batch(&batch?)).boxed()
    }

    fn filter_batch(&self, batch: &RecordBatch, hidden: &RoaringBitmap) -> Result<RecordBatch> {
        let positions = batch.column(batch.num_columns() - 1).as_primitive::<Int64Type>().values();
        let visible = || visible_mask(positions, hidden);
        let filtered = |batch: &RecordBatch, mask: BooleanBuffer| {
            Ok(filter_record_batch(&batch.project(&self.projected_inputs)?, &BooleanArray::from(mask))?)
        };
        let Some(filter) = &self.filter else { return filtered(batch, visible()) };
        match evaluate_filter(filter, batch) {
            Ok(accepted) if accepted.count_set_bits() < positions.len() / MIN_ROWS_PER_PROBE => {
                let mut mask = BooleanBufferBuilder::new(positions.len());
                mask.append_buffer(&accepted);
                let is_hidden = |row: &usize| hidden.contains(positions[*row] as u32);
                accepted.set_indices().filter(is_hidden).for_each(|row| mask.set_bit(row, false));
                filtered(batch, mask.finish())
            }
            Ok(accepted) => filtered(batch, &accepted & &visible()),
            // Only a visible row may fail the query, as by a division by zero.
            Err(_) => {
                let batch = filter_record_batch(batch, &BooleanArray::from(visible()))?;
                filtered(&batch, evaluate_filter(filter, &batch)?)
            }
        }
    }
}

/// Replaces columns, their fields and the functions that only the reader can answer by references into `inputs`.
fn extract_inputs(expr: Arc<dyn PhysicalExpr>, inputs: &mut Vec<ProjectionExpr>) -> Result<Arc<dyn PhysicalExpr>> {
    let extract = |expr: Arc<dyn PhysicalExpr>| {
        if !matches!(expr.placement(), ExpressionPlacement::Column | ExpressionPlacement::MoveTowardsLeafNodes) {
            return Ok(Transformed::no(expr));
        }
        let index = inputs.iter().position(|input| *input.expr == *expr).unwrap_or(inputs.len());
        if index == inputs.len() {
            inputs.push(ProjectionExpr::new(expr, format!("__paimon_input_{index}")));
        }
        Ok(Transformed::yes(Arc::new(Column::new(&inputs[index].alias, index)) as _))
    };
    expr.transform_down(extract).data()
}

/// Returns the rows for which the filter is true. NULL counts as false.
pub(super) fn evaluate_filter(filter: &Arc<dyn PhysicalExpr>, batch: &RecordBatch) -> Result<BooleanBuffer> {
    if batch.num_rows() == 0 {
        return Ok(BooleanBuffer::new_unset(0));
    }
    // DataFusion copies the rows that pass the left of an AND, which costs more than comparing all rows.
    let parts = split_conjunction(filter);
    if parts.len() > 1 && parts.iter().all(|part| compares_a_number(part, batch)) {
        let all = BooleanBuffer::new_set(batch.num_rows());
        return parts.into_iter().try_fold(all, |accepted, part| match accepted.count_set_bits() {
            0 => Ok(accepted),
            _ => Ok(&accepted & &evaluate_filter(part, batch)?),
        });
    }
    let answers = filter.evaluate(batch)?.into_array(batch.num_rows())?;
    let (answers, nulls) = as_boolean_array(&answers)?.clone().into_parts();
    Ok(nulls.map_or_else(|| answers.clone(), |nulls| &answers & nulls.inner()))
}

/// Returns whether the filter compares a column of fixed width with a literal, which is quick and cannot fail.
fn compares_a_number(filter: &Arc<dyn PhysicalExpr>, batch: &RecordBatch) -> bool {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    filter.downcast_ref::<BinaryExpr>().is_some_and(|comparison| {
        matches!(comparison.op(), Eq | NotEq | Lt | LtEq | Gt | GtEq)
            && comparison.left().is::<Column>()
            && comparison.right().is::<Literal>()
            && comparison.left().data_type(batch.schema_ref()).is_ok_and(|data_type| data_type.is_primitive())
    })
}

/// Returns which of the positions are not hidden. A batch comes from one row group, so its positions ascend.
fn visible_mask(positions: &[i64], hidden: &RoaringBitmap) -> BooleanBuffer {
    let Some((&first, &last)) = positions.first().zip(positions.last()) else { return BooleanBuffer::new_unset(0) };
    if last - first + 1 != positions.len() as i64 {
        return BooleanBuffer::collect_bool(positions.len(), |row| !hidden.contains(positions[row] as u32));
    }
    let mut mask = BooleanBufferBuilder::new(positions.len());
    mask.append_n(positions.len(), true);
    hidden
        .range(first as u32..=last as u32)
        .for_each(|position| mask.set_bit((position - first as u32) as usize, false));
    mask.finish()
}

/// Joins small batches into batches of about `rows` rows.
fn coalesce(batches: Batches, rows: usize) -> Batches {
    let step = move |(mut batches, mut joined): (stream::Fuse<Batches>, Option<BatchCoalescer>)| async move {
        while !joined.as_ref().is_some_and(BatchCoalescer::has_completed_batch) {
            let Some(batch) = batches.try_next().await? else {
                joined.iter_mut().try_for_each(BatchCoalescer::finish_buffered_batch)?;
                break;
            };
            let start = || BatchCoalescer::new(batch.schema(), rows).with_biggest_coalesce_batch_size(Some(rows / 2));
            joined.get_or_insert_with(start).push_batch(batch)?;
        }
        Ok(joined.as_mut().and_then(BatchCoalescer::next_completed_batch).map(|batch| (batch, (batches, joined))))
    };
    stream::try_unfold((batches.fuse(), None), step).boxed()
}

/// Returns the hidden rows that lie in long runs, which the reader need not decode.
pub(super) fn long_hidden_runs(hidden: &RoaringBitmap, footer: &Footer) -> RoaringBitmap {
    let mut runs = RoaringBitmap::new();
    for rows in footer.row_group_rows() {
        for start in rows.clone().step_by(MIN_SKIPPED_ROWS) {
            let block = start..rows.end.min(start.saturating_add(MIN_SKIPPED_ROWS as u32));
            if hidden.contains(start) && hidden.contains_range(block.clone()) {
                runs.insert_range(block);
            }
        }
    }
    runs
}
