//! Carries a task's error from an executor to the client. Ballista passes on only the `Debug` text of an error, so the
//! executor encodes the kind and the message into that text, and `ClusterExec` decodes them.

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

/// Stands before and after the encoded error, which is Base64 of an index into `KINDS` and the message.
const DELIMITER: &str = "<paimon-error>";
/// The kinds that a task can fail with. The first stands for any other.
const KINDS: [ErrorKind; 9] = {
    use ErrorKind::{Cluster, Conflict, Damaged, Engine, Invalid, NotFound, OutOfMemory, Storage, Unsupported};
    [Engine, Cluster, Conflict, Damaged, Invalid, NotFound, OutOfMemory, Storage, Unsupported]
};

/// Returns the error to report to the client, or `None` for one after which the scheduler runs the task again, such as
/// a lost shuffle file.
fn final_error(error: &DataFusionError) -> Option<Error> {
    // An error of this crate is final, whatever its source is.
    let mut causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source())
        .take_while(|cause| !cause.is::<Error>());
    match causes.find_map(|cause| cause.downcast_ref::<BallistaError>()) {
        Some(BallistaError::DataFusionError(cause)) => final_error(cause),
        Some(BallistaError::ArrowError(cause)) => Some(error!(Engine, "Arrow error: {cause}")),
        Some(_) => None,
        None if Error::find_in(error).is_none() && matches!(error.find_root(), DataFusionError::IoError(_)) => None,
        None => Some(Error::behind(error)),
    }
}

fn encode(error: DataFusionError) -> DataFusionError {
    let Some(error) = final_error(&error) else { return error };
    let kind = KINDS.iter().position(|kind| *kind == error.kind()).unwrap_or_default() as u8;
    let text = BASE64_STANDARD.encode([&[kind], error.to_string().as_bytes()].concat());
    DataFusionError::Execution(format!("{DELIMITER}{text}{DELIMITER}"))
}

/// Returns the error as the executor had it, or else as a failure of the cluster.
pub(super) fn decode(error: DataFusionError) -> DataFusionError {
    if Error::find_in(&error).is_some() {
        return error;
    }
    let text = error.message();
    let error = find_encoded(&text).unwrap_or_else(|| {
        error!(
            Cluster,
            "the cluster failed ({}); nothing was committed, so run the statement again once its executors are up",
            text.trim()
        )
    });
    error.into()
}

fn find_encoded(text: &str) -> Option<Error> {
    let bytes = BASE64_STANDARD.decode(text.split(DELIMITER).nth(1)?).ok()?;
    let (kind, message) = bytes.split_first()?;
    Some(Error::new(*KINDS.get(usize::from(*kind))?, String::from_utf8_lossy(message)))
}

/// Ballista's default engine, with the errors of its tasks encoded for the client.
pub(super) struct ErrorEncodingEngine;

impl ExecutionEngine for ErrorEncodingEngine {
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
        Ok(Arc::new(ErrorEncodingStage(
            engine.create_query_stage_exec(job, stage, task, partitions, plan, work_dir, config)?,
        )))
    }
}

#[derive(Debug)]
struct ErrorEncodingStage(Arc<dyn QueryStageExecutor>);

impl fmt::Display for ErrorEncodingStage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

/// The trait's other reports keep their defaults: they serve adaptive planning, which a physical plan does not go
/// through.
#[async_trait]
impl QueryStageExecutor for ErrorEncodingStage {
    async fn execute_query_stage(&self, task: usize, context: Arc<TaskContext>) -> Result<Vec<ShuffleWritePartition>> {
        self.0.execute_query_stage(task, context).await.map_err(encode)
    }

    /// Returns no metrics. Nothing shows them, and the scheduler never finishes a stage whose tasks report different
    /// numbers of them.
    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        Vec::new()
    }
}
