//! Recognizes an unfiltered scan of a keyed table in a plan, and reads one of its buckets in key order.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::config::ConfigOptions;
use datafusion::datasource::physical_plan::FileSource;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryStreamExt, stream};

use super::exec::Unit;
use crate::merge::{Merge, Section};
use crate::paimon::bucket::BucketHasher;
use crate::paimon::datum::{Datum, compare_rows};
use crate::paimon::types::{Field, Kind};
use crate::scan::decimal_overflow::DecimalSumCheck;
use crate::scan::source::ViewSource;
use crate::scan::state::ScanState;
use crate::view::{Bucket, View};

type Plan = Arc<dyn ExecutionPlan>;

/// Each open run holds a page of every column.
const MAX_RUNS: usize = 32;
/// Smaller batches would crawl through a stretch of deleted keys.
const MIN_BATCH_ROWS: usize = 512;

pub(super) struct SortedScan {
    state: Arc<ScanState>,
    merge: Merge,
    /// The table's index of each column of the scan, and their schema.
    columns: Vec<usize>,
    schema: SchemaRef,
    /// The projections above the scan, from the lowest up.
    projections: Vec<Vec<ProjectionExpr>>,
    /// The view's index of each bucket that is read.
    buckets: Vec<usize>,
}

/// Returns whether SQL, Arrow and Java agree on which values of the column are equal and which is less.
fn has_one_order(field: &Field) -> bool {
    field.kind().is_ordered() && !field.kind().is_float() && !field.kind().is_binary() && !field.data_type.nullable
}

fn bytes_of(view: &View, bucket: &Bucket) -> u64 {
    view.files[bucket.files.clone()].iter().map(|file| file.data.size).fold(0, u64::saturating_add)
}

impl SortedScan {
    /// Returns `None` unless the plan is such a scan, under any projections, and is large enough to be worth it.
    pub(super) fn of(plan: &Plan, config: &ConfigOptions) -> Option<Self> {
        if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            let mut scan = Self::of(projection.input(), config)?;
            scan.projections.push(projection.expr().to_vec());
            return Some(scan);
        }
        let (file_scan, source) = plan.downcast_ref::<DataSourceExec>()?.downcast_to_file_source::<ViewSource>()?;
        let state = Arc::clone(&source.shared);
        let view = &state.view;
        let merge = view.merge(&state.context.pool)?;
        let column = |output: &ProjectionExpr| Some(output.expr.downcast_ref::<Column>()?.index());
        let columns: Vec<_> = source.projection()?.iter().map(column).collect::<Option<_>>()?;
        // A merge decodes superseded rows too, and converting nanoseconds can fail.
        let is_decodable = |column: &usize| {
            view.columns.fields.get(*column).is_some_and(|field| field.find(&Kind::is_in_nanoseconds).is_none())
        };
        let is_whole = file_scan.limit.is_none() && source.filter().is_none();
        if !is_whole || !columns.iter().all(is_decodable) || !merge.rules.key.iter().all(has_one_order) {
            return None;
        }
        let buckets = whole_buckets(&state)?;
        let scan = Self { schema: plan.schema(), projections: Vec::new(), state, merge, columns, buckets };
        (scan.bytes() >= config.optimizer.repartition_file_min_size as u64).then_some(scan)
    }

    /// Makes each run start with no more than it takes for this many rows of a bucket.
    pub(super) fn for_first_rows(mut self, rows: usize) -> Self {
        let batch_rows = &mut self.merge.context.batch_rows;
        *batch_rows = rows.max(MIN_BATCH_ROWS).min(*batch_rows);
        self
    }

    pub(super) fn view(&self) -> &View {
        &self.state.view
    }

    /// Returns the columns that a bucket's rows are sorted by.
    pub(super) fn key(&self) -> &[Field] {
        &self.merge.rules.key
    }

    fn buckets(&self) -> impl Iterator<Item = &Bucket> {
        self.buckets.iter().map(|bucket| &self.view().buckets[*bucket])
    }

    pub(super) fn bytes(&self) -> u64 {
        self.buckets().map(|bucket| bytes_of(self.view(), bucket)).fold(0, u64::saturating_add)
    }

    pub(super) fn has_one_partition(&self) -> bool {
        self.buckets().all(|bucket| self.buckets().next().is_some_and(|first| first.partition == bucket.partition))
    }

    /// Returns the hash and the number of buckets, if those and a row's partition tell the one bucket that can have it.
    pub(super) fn bucketing(&self) -> Option<(&BucketHasher, i32)> {
        let total = self.buckets().next()?.total_buckets;
        let mut places: Vec<_> = self.buckets().map(|bucket| (&bucket.partition, bucket.number)).collect();
        places.sort_by(|left, right| compare_rows(left.0, right.0).then(left.1.cmp(&right.1)));
        let is_regular = total > 0
            && self.buckets().all(|bucket| bucket.total_buckets == total)
            && self.view().partition_fields.iter().all(has_one_order)
            && places.windows(2).all(|pair| pair[0] != pair[1]);
        self.view().hasher.as_ref().filter(|_| is_regular).map(|hasher| (hasher, total))
    }

    pub(super) fn units(&self) -> Vec<Unit> {
        let unit = |(index, bucket): (&usize, &Bucket)| Unit {
            place: bucket.partition.iter().cloned().chain([Datum::Integer(bucket.number.into())]).collect(),
            buckets: [Some(*index), None],
            bytes: bytes_of(self.view(), bucket),
        };
        self.buckets.iter().zip(self.buckets()).map(unit).collect()
    }

    /// Returns the table's column that an expression over the plan's output is, if it is one.
    pub(super) fn column_of(&self, expr: &Arc<dyn PhysicalExpr>) -> Option<&Field> {
        let mut index = expr.downcast_ref::<Column>()?.index();
        for projection in self.projections.iter().rev() {
            index = projection.get(index)?.expr.downcast_ref::<Column>()?.index();
        }
        self.view().columns.fields.get(*self.columns.get(index)?)
    }

    /// Returns the plan's rows in one bucket, in key order. `None` stands for a bucket without files.
    pub(super) fn plan(&self, bucket: Option<usize>) -> Result<Plan> {
        let fields = &self.view().columns.fields;
        let order = self.key().iter().map_while(|key| {
            let index = self.columns.iter().position(|column| fields[*column].id == key.id)?;
            Some(PhysicalSortExpr::new_default(Arc::new(Column::new(self.schema.field(index).name(), index))))
        });
        let is_wanted = |field: &Field| self.columns.iter().any(|column| fields[*column].id == field.id);
        let input = self.merge.rules.input_schema(is_wanted);
        let rows = BucketRows {
            columns: self
                .columns
                .iter()
                .map(|column| input.index_of(&fields[*column].name))
                .collect::<Result<_, _>>()?,
            state: Arc::clone(&self.state),
            merge: self.merge.clone(),
            schema: Arc::clone(&self.schema),
            input,
            bucket,
        };
        let (schema, order) = (Arc::clone(&self.schema), LexOrdering::new(order));
        let mut plan: Plan =
            Arc::new(StreamingTableExec::try_new(schema, vec![Arc::new(rows)], None, order, false, None)?);
        for projection in &self.projections {
            plan = Arc::new(ProjectionExec::try_new(projection.clone(), plan)?);
        }
        Ok(plan)
    }
}

/// Returns the buckets that the scan reads, or `None` if it prunes within one, or if one has too many runs.
fn whole_buckets(state: &ScanState) -> Option<Vec<usize>> {
    let mut is_read = vec![false; state.view.files.len()];
    state.read.iter().for_each(|(file, _)| is_read[*file] = true);
    let mut buckets = Vec::new();
    for (index, bucket) in state.view.buckets.iter().enumerate() {
        let files = &is_read[bucket.files.clone()];
        if !files.contains(&true) {
            continue;
        }
        if files.contains(&false) || bucket.overlaps.iter().any(|overlap| overlap.section.run_count() > MAX_RUNS) {
            return None;
        }
        buckets.push(index);
    }
    Some(buckets)
}

impl fmt::Display for SortedScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let View { name, snapshot_id, .. } = self.view();
        write!(f, "table={name}, snapshot={}, files={}", snapshot_id.unwrap_or_default(), self.state.read.len())
    }
}

/// The merge of one bucket. It fails on a file that is out of order, so the order that is declared is the true one.
#[derive(Debug, Clone)]
struct BucketRows {
    state: Arc<ScanState>,
    merge: Merge,
    bucket: Option<usize>,
    /// What the merge reads, and the place there of each column of `schema`.
    input: SchemaRef,
    columns: Vec<usize>,
    schema: SchemaRef,
}

impl BucketRows {
    fn sections(&self) -> crate::Result<Vec<Section>> {
        let view = &self.state.view;
        let files = self.bucket.map(|bucket| view.sorted_files(&view.buckets[bucket])).transpose()?;
        Ok(Section::split(files.unwrap_or_default()))
    }
}

impl PartitionStream for BucketRows {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (merge, input) = (self.merge.clone(), Arc::clone(&self.input));
        let combine = move |section: Section| {
            let (merge, input) = (merge.clone(), Arc::clone(&input));
            async move { merge.visible_rows(section, &input).await }
        };
        let sections = stream::iter([self.sections().map(|sections| stream::iter(sections).map(Ok))]).try_flatten();
        let Self { state, columns, schema, .. } = self.clone();
        let sum_check = DecimalSumCheck::of_columns(&self.merge.rules, &schema);
        let project = move |merged: crate::Result<RecordBatch>| {
            let merged = merged.map_err(|error| error.in_table(&state.view.name))?;
            let columns = columns.iter().map(|column| Arc::clone(merged.column(*column))).collect();
            let options = RecordBatchOptions::new().with_row_count(Some(merged.num_rows()));
            sum_check.check(RecordBatch::try_new_with_options(Arc::clone(&schema), columns, &options)?, Some(&merged))
        };
        let batches = sections.and_then(combine).try_flatten().map(project);
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), batches))
    }
}
