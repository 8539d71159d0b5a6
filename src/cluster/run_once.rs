//! The scheduler's task distribution policy, which lets each partition of a job run only once. When Ballista repeats a
//! stage after losing an executor, it can keep the first output too, which doubles rows. So a job that would repeat a
//! partition is cancelled, and the client submits it again.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::error::BallistaError;
use ballista_core::serde::protobuf::AvailableVcores;
use ballista_core::serde::scheduler::{ExecutorData, ExecutorMetadata};
use ballista_scheduler::cluster::memory::InMemoryClusterState;
use ballista_scheduler::cluster::{BoundTask, ClusterState, DistributionPolicy};
use ballista_scheduler::config::TaskDistributionPolicy;
use ballista_scheduler::state::task_manager::JobInfoCache;
use datafusion::error::Result;
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;

type Jobs = Arc<HashMap<JobId, JobInfoCache>>;

#[derive(Debug)]
struct StartedJob {
    /// Gone once the job has ended.
    job: Weak<dyn Any + Send + Sync>,
    /// The stage and the number of each partition that has been started.
    partitions: HashSet<(usize, usize)>,
}

#[derive(Debug)]
pub(super) struct RunOnce {
    started: Mutex<HashMap<JobId, StartedJob>>,
    to_cancel: UnboundedSender<JobId>,
}

impl RunOnce {
    pub(super) fn new(to_cancel: UnboundedSender<JobId>) -> Self {
        Self { started: Mutex::default(), to_cancel }
    }
}

/// Returns the tasks that Ballista's default policy would bind. Only a cluster state can be asked for them, so this
/// builds one.
async fn default_bindings(budgets: Vec<&mut AvailableVcores>, jobs: Jobs) -> Result<Vec<BoundTask>, BallistaError> {
    let state = InMemoryClusterState::default();
    for AvailableVcores { executor_id, vcores } in budgets.into_iter().map(|budget| budget.clone()) {
        let executor = ExecutorMetadata {
            id: executor_id.clone(),
            host: String::new(),
            port: 0,
            grpc_port: 0,
            specification: Default::default(),
            os_info: Default::default(),
        };
        let slots = ExecutorData { executor_id, total_vcores: vcores, available_vcores: vcores };
        state.register_executor(executor, slots).await?;
    }
    state.bind_schedulable_tasks(TaskDistributionPolicy::Bias, jobs, None).await
}

#[async_trait]
impl DistributionPolicy for RunOnce {
    async fn bind_tasks(&self, budgets: Vec<&mut AvailableVcores>, jobs: Jobs) -> Result<Vec<BoundTask>> {
        let mut tasks = default_bindings(budgets, Arc::clone(&jobs)).await.map_err(BallistaError::into_datafusion)?;
        let mut started = self.started.lock();
        started.retain(|_, started| started.job.strong_count() > 0);
        tasks.retain(|(_, task)| {
            let id = &task.key.job_id;
            let stage = task.key.stage_id;
            let new = || StartedJob { job: Arc::downgrade(&jobs[id].execution_graph) as _, partitions: HashSet::new() };
            let partitions = &mut started.entry(id.clone()).or_insert_with(new).partitions;
            let is_first = task.global_input_partition_ids.iter().all(|number| partitions.insert((stage, *number)));
            // Without this task the job cannot succeed, however late it is cancelled.
            if !is_first {
                let _ = self.to_cancel.send(id.clone());
            }
            is_first
        });
        Ok(tasks)
    }

    fn name(&self) -> &str {
        "run-once"
    }
}
