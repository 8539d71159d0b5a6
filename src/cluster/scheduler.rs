//! Configures and runs Ballista's scheduler, with this crate's codec and functions and the policy of `run_once`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ballista_core::config::TaskSchedulingPolicy;
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use datafusion::execution::SessionStateBuilder;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use tokio::net::TcpListener;

use super::codec::{Codec, REMOTE_SESSION};
use super::run_once::RunOnce;
use super::settings::MAX_MESSAGE_BYTES;
use crate::error::{Error, Result, error};

/// A busy executor calls every five seconds.
const MIN_TIMEOUT_SECONDS: u64 = 8;

/// Cuts plans into tasks and hands them to executors. It reads no table, so it needs no credentials.
///
/// It has no authentication: whoever reaches it can use the credentials of its executors.
#[derive(Debug)]
pub struct Scheduler {
    listener: TcpListener,
    address: SocketAddr,
    executor_timeout: Duration,
}

impl Scheduler {
    /// Starts listening. Requests wait until [`run`](Self::run) is called.
    pub async fn bind(address: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind(address).await.map_err(|cause| listen_error(address, cause))?;
        Ok(Self {
            address: listener.local_addr().map_err(|cause| listen_error(address, cause))?,
            listener,
            executor_timeout: Duration::from_secs(30),
        })
    }

    /// How long an executor may be silent before its work goes to others: 30 seconds by default, and at least 8.
    #[must_use]
    pub fn with_executor_timeout(self, executor_timeout: Duration) -> Self {
        Self { executor_timeout, ..self }
    }

    /// Its address for clients and executors, as `df://host:port`, with the port that the system chose for port 0.
    pub fn url(&self) -> String {
        format!("df://{}", self.address)
    }

    /// Serves until the future is dropped.
    pub async fn run(self) -> Result<()> {
        let address = self.address;
        let timeout = self.executor_timeout.as_secs().max(MIN_TIMEOUT_SECONDS);
        let (to_cancel, mut jobs_to_cancel) = tokio::sync::mpsc::unbounded_channel();
        let config = SchedulerConfig {
            external_host: if address.is_ipv6() { format!("[{}]", address.ip()) } else { address.ip().to_string() },
            bind_port: address.port(),
            // When it pushes tasks, it loses count of the slots of every job that fails.
            scheduling_policy: TaskSchedulingPolicy::PullStaged,
            task_distribution: TaskDistributionPolicy::Custom(Arc::new(RunOnce::new(to_cancel))),
            executor_timeout_seconds: timeout,
            no_executors_grace_period_seconds: timeout,
            expire_dead_executor_interval_seconds: 1,
            // A client fetches its result as fast as it prints or writes it.
            finished_job_data_clean_up_interval_seconds: 3600,
            grpc_server_max_decoding_message_size: MAX_MESSAGE_BYTES,
            grpc_server_max_encoding_message_size: MAX_MESSAGE_BYTES,
            grpc_client_max_message_size: MAX_MESSAGE_BYTES,
            override_physical_codec: Some(Arc::new(Codec::default())),
            override_session_builder: Some(Arc::new(|config| {
                Ok(SessionStateBuilder::new_from_existing(REMOTE_SESSION.clone()).with_config(config).build())
            })),
            ..SchedulerConfig::default()
        };
        let serve = async {
            let cluster = BallistaCluster::new_from_config(&config).await?;
            let server = create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, Arc::new(config)).await?;
            let cancel = async {
                while let Some(job) = jobs_to_cancel.recv().await {
                    server.cancel_job(job).await?;
                }
                Ok(())
            };
            tokio::select! {
                ended = start_grpc_service_with_listener(self.listener, server.clone()) => ended,
                ended = cancel => ended,
            }
        };
        Box::pin(serve)
            .await
            .map_err(|cause| error!(Cluster, source: cause, "the scheduler on {address} failed: {cause}"))
    }
}

fn listen_error(address: SocketAddr, cause: std::io::Error) -> Error {
    error!(Cluster, source: cause, "cannot listen on {address}: {cause}; choose another address")
}
