//! The top of a plan that runs on the cluster.

use std::fmt;
use std::sync::Arc;

use ballista_core::config::{BALLISTA_BROADCAST_JOIN_THRESHOLD_BYTES, BallistaConfig};
use ballista_core::execution_plans::execute_physical_plan;
use ballista_core::extension::SessionConfigExt;
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::common::config::{ConfigOptions, Extensions};
use datafusion::common::internal_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use datafusion::prelude::SessionConfig;
use datafusion_proto::protobuf::PhysicalPlanNode;
use futures::{FutureExt, TryStreamExt, stream};
use prost::Message;

use super::codec::Codec;
use super::wire::{Report, garbled};
use super::{Address, MOST_MESSAGE_BYTES, failure, insert};
use crate::error::bail;
use crate::write::{Delegate, Writers, Written};

/// Turns off what works only within one process.
fn restrict(options: &mut ConfigOptions) {
    let optimizer = &mut options.optimizer;
    optimizer.enable_round_robin_repartition = false;
    optimizer.enable_physical_uncorrelated_scalar_subquery = false;
    optimizer.enable_dynamic_filter_pushdown = false;
    optimizer.enable_join_dynamic_filter_pushdown = false;
    optimizer.enable_topk_dynamic_filter_pushdown = false;
    optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    // As in Ballista's defaults: only a sort-merge join spills.
    optimizer.prefer_hash_join = false;
    optimizer.repartition_joins = true;
    options.execution.target_partitions = options.execution.target_partitions.max(2);
    // A partition has to give the same rows when it runs again.
    options.execution.enable_file_stream_work_stealing = false;
}

/// What goes to the cluster. An application's own extensions stay here, because they can hold secrets.
pub(super) fn settings(options: &ConfigOptions) -> SessionConfig {
    let mut options = options.clone();
    restrict(&mut options);
    options.extensions = Extensions::new();
    SessionConfig::from(options)
        .with_option_extension(BallistaConfig::default())
        .with_ballista_grpc_client_max_message_size(MOST_MESSAGE_BYTES as usize)
        // The scheduler would choose joins again, without the statistics and checks of the client.
        .set_usize(BALLISTA_BROADCAST_JOIN_THRESHOLD_BYTES, 0)
}

#[derive(Debug, Clone)]
pub(super) struct ClusterExec {
    scheduler: Address,
    plan: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl ClusterExec {
    pub(super) fn new(scheduler: Address, plan: Arc<dyn ExecutionPlan>) -> Self {
        let is_one = plan.output_partitioning().partition_count() == 1;
        let properties = PlanProperties::new(
            if is_one { plan.equivalence_properties().clone() } else { EquivalenceProperties::new(plan.schema()) },
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self { scheduler, plan, properties: Arc::new(properties) }
    }

    async fn run(self, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Self { scheduler, plan, .. } = self;
        scheduler.wait_for_executor().await?;
        let (config, codec, session) = (settings(task.session_config().options()), Codec::default(), task.session_id());
        let (url, ballista) = (scheduler.http(), config.ballista_config());
        execute_physical_plan::<PhysicalPlanNode>(url, &ballista, plan, &codec, session, config).await
    }
}

impl DisplayAs for ClusterExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let name = if format == DisplayFormatType::TreeRender { "" } else { "ClusterExec: " };
        write!(f, "{name}scheduler={}", self.scheduler)
    }
}

impl ExecutionPlan for ClusterExec {
    fn name(&self) -> &str {
        "ClusterExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.plan]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(plan) = children.pop() else { return internal_err!("a cluster needs a plan") };
        Ok(Arc::new(Self::new(self.scheduler.clone(), plan)))
    }

    fn execute(&self, _: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batches = stream::once(self.clone().run(task)).try_flatten().map_err(failure::explain);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

/// Has executors write the rows that they compute.
#[derive(Debug)]
pub(super) struct RemoteWriters;

impl Delegate for RemoteWriters {
    fn writers(&self, rows: &Arc<dyn ExecutionPlan>, task: &Arc<TaskContext>) -> Option<Writers> {
        let (ClusterExec { scheduler, plan, .. }, task) =
            (rows.downcast_ref::<ClusterExec>()?.clone(), Arc::clone(task));
        Some(Box::new(move |assignment| {
            let write = async move {
                let plan = insert::plan(plan, &assignment, &task)?;
                let expected = plan.output_partitioning().partition_count();
                let batches: Vec<RecordBatch> =
                    ClusterExec::new(scheduler, plan).execute(0, task)?.try_collect().await?;
                let reports: Vec<_> =
                    batches.iter().flat_map(|batch| batch.column(0).as_binary::<i32>().iter().flatten()).collect();
                if reports.len() != expected {
                    let found = reports.len();
                    bail!(Cluster, "{found} of {expected} writers reported; nothing was committed, so run it again");
                }
                let (mut all, mut count) = (Written::default(), 0);
                for report in reports {
                    let (written, rows) = Report::decode(report).map_err(garbled)?.open()?;
                    all.extend(written);
                    count += rows;
                }
                Ok((all, count))
            };
            write.boxed()
        }))
    }
}
