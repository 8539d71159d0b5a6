//! Plans the executors' side of an insert: a shuffle that sends each bucket's rows to one writer, and `WriteExec`,
//! which writes the files. `RemoteWriters` submits this plan, and the client commits the result.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BinaryArray, Int32Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field as ArrowField, Schema};
use datafusion::common::internal_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use serde::{Deserialize, Serialize};

use super::messages::{self, CommitMessage, PinnedTable};
use super::table_opener::TableOpener;
use crate::error::Error;
use crate::paimon::bucket::{BucketFunction, BucketHasher};
use crate::paimon::config::BucketMode;
use crate::paimon::datum::Datum;
use crate::paimon::schema::TableSchema;
use crate::paimon::types::Field;
use crate::tasks::on_heap;
use crate::write::Assignment;

/// Returns a plan that writes `rows`, which have the table's columns. It outputs one [`CommitMessage`] for each writer.
pub(super) fn plan(
    rows: Arc<dyn ExecutionPlan>,
    assignment: &Assignment,
    task: &TaskContext,
) -> Result<Arc<dyn ExecutionPlan>> {
    let schema = &assignment.state.schema;
    let writers = task.session_config().target_partitions();
    let is_bucket_unaware = schema.config().bucket_mode()? == BucketMode::Unaware;
    let input: Arc<dyn ExecutionPlan> = if is_bucket_unaware || rows.output_partitioning().partition_count() == 1 {
        rows
    } else {
        match shuffle_key(schema, &rows.schema(), task)? {
            key if key.is_empty() => Arc::new(CoalescePartitionsExec::new(rows)),
            key => shuffle(rows, key, writers)?,
        }
    };
    let request = messages::WriteRequest { table: PinnedTable::of(&assignment.state)?, replaces: assignment.replaces };
    Ok(Arc::new(WriteExec::new(input, request, None)))
}

/// Repartitions the rows by the key. The key becomes further columns, which a writer ignores, because Ballista cannot
/// send our function as part of a shuffle.
fn shuffle(
    rows: Arc<dyn ExecutionPlan>,
    key: Vec<Arc<dyn PhysicalExpr>>,
    writers: usize,
) -> Result<Arc<dyn ExecutionPlan>> {
    let schema = rows.schema();
    let column = |index: usize, name: &str| Arc::new(Column::new(name, index)) as Arc<dyn PhysicalExpr>;
    let own =
        schema.fields().iter().enumerate().map(|(index, field)| (column(index, field.name()), field.name().clone()));
    let added = key.into_iter().enumerate().map(|(index, expr)| (expr, format!("__paimon_shuffle_{index}")));
    let all: Vec<_> = own.chain(added).collect();
    let key =
        all.iter().enumerate().skip(schema.fields().len()).map(|(index, (_, name))| column(index, name)).collect();
    Ok(Arc::new(RepartitionExec::try_new(
        Arc::new(ProjectionExec::try_new(all, rows)?),
        Partitioning::Hash(key, writers),
    )?))
}

/// Returns expressions that are equal for all rows that one writer has to see. There are none if one writer has to see
/// every row.
fn shuffle_key(schema: &Arc<TableSchema>, rows: &Schema, task: &TaskContext) -> Result<Vec<Arc<dyn PhysicalExpr>>> {
    let buckets = schema.config().bucket_mode()?.total_buckets();
    let partition = schema.partition_fields();
    // Dynamic buckets are assigned from an index, which is one for each partition.
    let key = if buckets > 1 { schema.bucket_fields()? } else { Vec::new() };
    // The writer, not the plan, turns NULL into a default.
    if schema.is_cross_partition() || partition.iter().chain(&key).any(|field| field.default_value.is_some()) {
        return Ok(Vec::new());
    }
    let columns = |fields: &[Field]| {
        let column = |field: &Field| {
            let index = schema.position(&field.name)?;
            Ok(Arc::new(Column::new(rows.field(index).name(), index)) as Arc<dyn PhysicalExpr>)
        };
        fields.iter().map(column).collect::<Result<Vec<_>>>()
    };
    let mut exprs = columns(&partition)?;
    if !key.is_empty() {
        let args = columns(&key)?;
        let options = Arc::clone(task.session_config().options());
        let function = BucketOf { key, buckets, function: schema.config().buckets()?.function };
        exprs.push(Arc::new(ScalarFunctionExpr::try_new(Arc::new(function.into()), args, rows, options)?));
    }
    Ok(exprs)
}

/// The scalar function that returns a row's bucket. Shuffling by it, not by the key, keeps a bucket's rows in few
/// files.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct BucketOf {
    key: Vec<Field>,
    buckets: i32,
    function: BucketFunction,
}

impl BucketOf {
    pub(super) fn downcast(function: &ScalarUDF) -> Option<&Self> {
        function.inner().downcast_ref()
    }
}

impl ScalarUDFImpl for BucketOf {
    fn name(&self) -> &str {
        "paimon_bucket"
    }

    fn signature(&self) -> &Signature {
        static ANY: std::sync::LazyLock<Signature> =
            std::sync::LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));
        &ANY
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Int32)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let columns = ColumnarValue::values_to_arrays(&args.args)?;
        let mut hasher = BucketHasher::new(self.function, self.key.clone());
        let bucket = |row| {
            let key = columns.iter().map(|column| Datum::from_array(column, row)).collect::<Result<Vec<_>, _>>()?;
            Ok(hasher.as_mut().map_or(0, |hasher| {
                let hash = hasher.hash(&key);
                hasher.bucket(hash, self.buckets)
            }))
        };
        let buckets = (0..args.number_rows).map(bucket).collect::<Result<Vec<_>>>()?;
        Ok(ColumnarValue::Array(Arc::new(Int32Array::from(buckets))))
    }
}

/// Runs one writer for each partition of its input.
#[derive(Debug, Clone)]
pub(super) struct WriteExec {
    input: Arc<dyn ExecutionPlan>,
    pub request: messages::WriteRequest,
    /// Only an executor has one.
    tables: Option<Arc<TableOpener>>,
    properties: Arc<PlanProperties>,
}

impl WriteExec {
    pub(super) fn new(
        input: Arc<dyn ExecutionPlan>,
        request: messages::WriteRequest,
        tables: Option<Arc<TableOpener>>,
    ) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(Schema::new(vec![ArrowField::new("report", DataType::Binary, false)]))),
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self { input, request, tables, properties: Arc::new(properties) }
    }
}

impl DisplayAs for WriteExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "PaimonWriteExec: table={}", self.request.table.name)
    }
}

impl ExecutionPlan for WriteExec {
    fn name(&self) -> &str {
        "PaimonWriteExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(input) = children.pop() else { return internal_err!("a write needs an input") };
        Ok(Arc::new(Self::new(input, self.request.clone(), self.tables.clone())))
    }

    fn execute(&self, partition: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Some(tables) = self.tables.clone() else { return internal_err!("this write runs only on executors") };
        let context = crate::publish::write_context(&task.runtime_env(), task.session_config());
        let rows = self.input.execute(partition, task)?;
        let request = self.request.clone();
        let schema = self.schema();
        let write = async move {
            let assignment = Assignment { state: tables.open(&request.table).await?, replaces: request.replaces };
            let (written, rows) = on_heap(|| assignment.write(rows.map_err(Error::from).boxed(), &context)).await?;
            let message: ArrayRef =
                Arc::new(BinaryArray::from_iter_values([CommitMessage::new(written, rows)?.encode_to_vec()]));
            Ok(RecordBatch::try_new(schema, vec![message])?)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(write))))
    }
}
