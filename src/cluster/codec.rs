//! Our plan nodes and functions as bytes. Ballista's own codec takes the rest.

use std::sync::{Arc, LazyLock};

use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::error::Result;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::ScalarUDF;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use prost::Message;
use serde::{Deserialize, Serialize};

use super::host::Host;
use super::insert::{BucketOf, WriteExec};
use super::scan::{self, Runner};
use super::wire::{self, garbled};
use crate::paimon::types::Field;
use crate::sql::{PaimonSession, assign, checked};

/// Has the functions that schedulers and executors know.
pub(super) static FUNCTIONS: LazyLock<SessionState> =
    LazyLock::new(|| PaimonSession::new(SessionContext::new()).context().state());

/// A task as an executor would set it up.
pub(super) fn remote_task(config: SessionConfig, like: &TaskContext) -> TaskContext {
    TaskContext::from(&*FUNCTIONS).with_session_config(config).with_runtime(like.runtime_env())
}

/// The first byte of a node says whose it is.
const BALLISTA: u8 = 0;
const SCAN: u8 = 1;
const WRITE: u8 = 2;

/// The functions that are made for one statement, so that no registry has them.
#[derive(Serialize, Deserialize)]
enum Function<B> {
    Assign(Field),
    BucketOf(B),
}

#[derive(Debug, Default)]
pub(super) struct Codec {
    /// Only an executor has one.
    pub host: Option<Arc<Host>>,
    pub ballista: BallistaPhysicalExtensionCodec,
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        out: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let (owner, bytes) = if let Some(scan) = scan::describe(&*node) {
            (SCAN, scan?.encode_to_vec())
        } else if let Some(write) = node.downcast_ref::<WriteExec>() {
            (WRITE, write.order.encode_to_vec())
        } else {
            let mut bytes = Vec::new();
            self.ballista.try_encode(node, &mut bytes, converter)?;
            (BALLISTA, bytes)
        };
        out.push(owner);
        out.extend(bytes);
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        task: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        match (bytes, inputs) {
            ([SCAN, scan @ ..], []) => {
                let runner = self.host.clone().map(|host| Runner {
                    host,
                    task: remote_task(task.session_config().clone(), task),
                    state: Default::default(),
                });
                scan::build(wire::Scan::decode(scan).map_err(garbled)?, None, runner)
            }
            ([WRITE, order @ ..], [input]) => {
                let order = wire::Write::decode(order).map_err(garbled)?;
                Ok(Arc::new(WriteExec::new(Arc::clone(input), order, self.host.clone())))
            }
            ([BALLISTA, node @ ..], _) => self.ballista.try_decode(node, inputs, task, converter),
            _ => Err(garbled("a plan node is unknown").into()),
        }
    }

    fn try_encode_udf(&self, function: &ScalarUDF, out: &mut Vec<u8>) -> Result<()> {
        let ours = assign::target(function).cloned().map(Function::Assign);
        match ours.or_else(|| BucketOf::behind(function).map(Function::BucketOf)) {
            Some(ours) => Ok(serde_json::to_writer(out, &ours).map_err(garbled)?),
            None => Ok(()),
        }
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        Ok(Arc::new(match serde_json::from_slice::<Function<BucketOf>>(bytes) {
            Ok(Function::Assign(field)) => assign::function(&field),
            Ok(Function::BucketOf(function)) => function.into(),
            Err(_) if let Some(function) = checked::named(name) => function,
            Err(_) => crate::error::bail!(Unsupported, "executors do not have the function {name}"),
        }))
    }
}
