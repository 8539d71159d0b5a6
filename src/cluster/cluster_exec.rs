//! `ClusterExec` submits the plan below it as a Ballista job, and streams the result to the client. `RemoteWriters`
//! uses it to run an insert's writers on the executors, and collects their files for the client to commit.

use std::fmt;
use std::sync::Arc;

use ballista_core::execution_plans::execute_physical_plan;
use ballista_core::extension::SessionConfigExt;
use datafusion::arrow::array::{AsArray, RecordBatch};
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
use datafusion_proto::protobuf::PhysicalPlanNode;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use prost::Message;

use super::address::SchedulerAddress;
use super::codec::Codec;
use super::messages::{CommitMessage, decode_error};
use super::settings::job_config;
use super::{insert, plan_check, task_error};
use crate::error::{Error, ErrorKind, bail, error};
use crate::write::{Delegate, Writers, Written};

/// How often a job is sent, if executors keep getting lost.
const MAX_ATTEMPTS: usize = 3;

#[derive(Debug, Clone)]
pub(super) struct ClusterExec {
    scheduler: SchedulerAddress,
    plan: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl ClusterExec {
    pub(super) fn new(scheduler: SchedulerAddress, plan: Arc<dyn ExecutionPlan>) -> Self {
        let has_one_partition = plan.output_partitioning().partition_count() == 1;
        let properties = PlanProperties::new(
            if has_one_partition {
                plan.equivalence_properties().clone()
            } else {
                EquivalenceProperties::new(plan.schema())
            },
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self { scheduler, plan, properties: Arc::new(properties) }
    }

    /// Submits the job once and waits for its first batch, so that only a failure after the first rows comes through
    /// the stream.
    async fn attempt(&self, task: &TaskContext) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let config = job_config(task.session_config().options());
        let codec = Codec::default();
        let url = self.scheduler.http_url();
        let ballista = config.ballista_config();
        let plan = Arc::clone(&self.plan);
        let job = execute_physical_plan::<PhysicalPlanNode>(url, &ballista, plan, &codec, task.session_id(), config);
        let mut batches = job.await.map_err(task_error::decode)?.map_err(task_error::decode);
        Ok(stream::iter(batches.try_next().await?.map(Ok)).chain(batches).boxed())
    }

    /// Submits the job, and does so again if the cluster loses a part of it before the first rows.
    async fn run(self, task: Arc<TaskContext>) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        self.scheduler.wait_for_executor().await?;
        let is_lost = |error: &_| Error::find_in(error).is_some_and(|error| error.kind() == ErrorKind::Cluster);
        for _ in 1..MAX_ATTEMPTS {
            match self.attempt(&task).await {
                Err(error) if is_lost(&error) && self.scheduler.is_ready().await.unwrap_or_default() => {
                    log::warn!("the statement starts again, because the cluster lost a part of its work");
                }
                outcome => return outcome,
            }
        }
        self.attempt(&task).await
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
        let batches = stream::once(self.clone().run(task)).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

/// Has executors write the rows that they compute.
#[derive(Debug)]
pub(super) struct RemoteWriters;

impl Delegate for RemoteWriters {
    fn writers(&self, rows: &Arc<dyn ExecutionPlan>, task: &Arc<TaskContext>) -> Option<Writers> {
        let ClusterExec { scheduler, plan, .. } = rows.downcast_ref::<ClusterExec>()?.clone();
        let task = Arc::clone(task);
        Some(Box::new(move |assignment| {
            let write = async move {
                let plan = insert::plan(plan, &assignment, &task)?;
                // The writers' shuffle is new, and the scheduler optimizes what lies below one.
                plan_check::check_stages(Arc::clone(&plan), &task).map_err(|reason| {
                    let advice = "nothing was committed, so run this insert without the cluster";
                    error!(Unsupported, source: reason, "{reason}; {advice}")
                })?;
                let expected = plan.output_partitioning().partition_count();
                let batches: Vec<RecordBatch> =
                    ClusterExec::new(scheduler, plan).execute(0, task)?.try_collect().await?;
                let messages: Vec<_> =
                    batches.iter().flat_map(|batch| batch.column(0).as_binary::<i32>().iter().flatten()).collect();
                if messages.len() != expected {
                    let found = messages.len();
                    bail!(Cluster, "{found} of {expected} writers reported; nothing was committed, so run it again");
                }
                let mut all = Written::default();
                let mut count = 0;
                for message in messages {
                    let (written, rows) = CommitMessage::decode(message).map_err(decode_error)?.into_parts()?;
                    all.extend(written);
                    count += rows;
                }
                Ok((all, count))
            };
            write.boxed()
        }))
    }
}
