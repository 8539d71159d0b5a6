//! Carries a task's error to the client. Ballista passes on only the `Debug` text of an error.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::error::BallistaError;
use ballista_core::serde::protobuf::ShuffleWritePartition;
use ballista_executor::execution_engine::{DefaultExecutionEngine, ExecutionEngine, QueryStageExecutor};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::prelude::SessionConfig;

use crate::error::{Error, ErrorKind, error};

const MARK: &str = "<paimon-error>";
/// The kinds that a task can fail with. The first stands for any other.
const KINDS: [ErrorKind; 9] = {
    use ErrorKind::{Cluster, Conflict, Damaged, Engine, Invalid, NotFound, OutOfMemory, Storage, Unsupported};
    [Engine, Cluster, Conflict, Damaged, Invalid, NotFound, OutOfMemory, Storage, Unsupported]
};

/// `None` for the errors after which the scheduler runs a task again, such as a lost shuffle file.
fn own_failure(error: &DataFusionError) -> Option<Error> {
    let mut causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    match causes.find_map(|cause| cause.downcast_ref::<BallistaError>()) {
        Some(BallistaError::DataFusionError(cause)) => own_failure(cause),
        Some(BallistaError::ArrowError(cause)) => Some(error!(Engine, "Arrow error: {cause}")),
        Some(_) => None,
        None if matches!(error.find_root(), DataFusionError::IoError(_)) => None,
        None => Some(Error::behind(error)),
    }
}

fn seal(error: DataFusionError) -> DataFusionError {
    let Some(error) = own_failure(&error) else { return error };
    let kind = KINDS.iter().position(|kind| *kind == error.kind()).unwrap_or_default() as u8;
    let text = BASE64_STANDARD.encode([&[kind], error.to_string().as_bytes()].concat());
    DataFusionError::Execution(format!("{MARK}{text}{MARK}"))
}

/// The error as the executor had it, or else as a failure of the cluster.
pub(super) fn explain(error: DataFusionError) -> DataFusionError {
    if Error::find_in(&error).is_some() {
        return error;
    }
    let text = error.message();
    let sealed = text.split(MARK).nth(1).and_then(|text| BASE64_STANDARD.decode(text).ok());
    match sealed.as_deref().and_then(|bytes| Some((KINDS.get(usize::from(*bytes.first()?))?, &bytes[1..]))) {
        Some((kind, message)) => Error::new(*kind, String::from_utf8_lossy(message)),
        None => error!(
            Cluster,
            "the cluster failed ({}); nothing was committed, so run the statement again once its executors are up",
            text.trim()
        ),
    }
    .into()
}

/// Ballista's engine, with errors sealed.
pub(super) struct SealingEngine;

impl ExecutionEngine for SealingEngine {
    fn create_query_stage_exec(
        &self,
        job: JobId,
        stage: usize,
        task: usize,
        partitions: Vec<usize>,
        plan: Arc<dyn ExecutionPlan>,
        work_dir: &str,
        config: &SessionConfig,
    ) -> Result<Arc<dyn QueryStageExecutor>> {
        let engine = DefaultExecutionEngine::new();
        Ok(Arc::new(Stage(engine.create_query_stage_exec(job, stage, task, partitions, plan, work_dir, config)?)))
    }
}

#[derive(Debug)]
struct Stage(Arc<dyn QueryStageExecutor>);

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

/// The other reports serve adaptive planning, which a physical plan does not go through.
#[async_trait]
impl QueryStageExecutor for Stage {
    async fn execute_query_stage(&self, task: usize, context: Arc<TaskContext>) -> Result<Vec<ShuffleWritePartition>> {
        self.0.execute_query_stage(task, context).await.map_err(seal)
    }

    /// Nothing shows them, and the scheduler never finishes a stage whose tasks report different numbers of them.
    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        Vec::new()
    }
}
