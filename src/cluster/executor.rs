//! Configures and runs Ballista's executor process, with this crate's codec, functions and error encoding.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use ballista_core::config::TaskSchedulingPolicy;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};

use super::address::SchedulerAddress;
use super::codec::{Codec, REMOTE_SESSION};
use super::settings::MAX_MESSAGE_BYTES;
use super::table_opener::TableOpener;
use super::task_error::ErrorEncodingEngine;
use crate::catalog::OpenOptions;
use crate::error::{Result, bail, error};

/// Runs a scheduler's tasks. It opens tables with its own credentials.
#[derive(Debug, Clone)]
pub struct Executor {
    scheduler: String,
    address: SocketAddr,
    options: OpenOptions,
    slots: Option<NonZeroUsize>,
    memory_limit: Option<usize>,
    work_dir: Option<PathBuf>,
}

impl Executor {
    /// For the scheduler at `df://host:port`. It listens on a free port of loopback.
    pub fn new(scheduler: impl Into<String>) -> Self {
        Self {
            scheduler: scheduler.into(),
            address: (Ipv4Addr::LOCALHOST, 0).into(),
            options: OpenOptions::new(),
            slots: None,
            memory_limit: None,
            work_dir: None,
        }
    }

    /// Where clients and other executors fetch its results. Port 0 takes a free one.
    #[must_use]
    pub fn with_address(self, address: SocketAddr) -> Self {
        Self { address, ..self }
    }

    /// How it reaches tables, and how much of their metadata it keeps.
    #[must_use]
    pub fn with_open_options(self, options: OpenOptions) -> Self {
        Self { options, ..self }
    }

    /// How many partitions it works on at a time. The default is one a core.
    #[must_use]
    pub fn with_slots(self, slots: NonZeroUsize) -> Self {
        Self { slots: Some(slots), ..self }
    }

    /// The memory that its slots share. The default is 70% of the machine's.
    #[must_use]
    pub fn with_memory_limit(self, bytes: usize) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// Where it makes a folder for shuffles and spills. The default is the system's temporary folder.
    #[must_use]
    pub fn with_work_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { work_dir: Some(folder.into()), ..self }
    }

    /// Binds the address for a moment, and returns the port, which the system chooses for port 0.
    fn free_port(&self) -> Result<u16> {
        let address = self.address;
        match TcpListener::bind(address).and_then(|listener| listener.local_addr()) {
            Ok(bound) => Ok(bound.port()),
            Err(cause) => bail!(Cluster, source: cause, "cannot listen on {address}: {cause}; choose another address"),
        }
    }

    /// Works until the process gets Ctrl-C or SIGTERM.
    pub async fn run(self) -> Result<()> {
        let scheduler = SchedulerAddress::parse(&self.scheduler)?;
        scheduler.is_ready().await?;
        let port = self.free_port()?;
        let ip = self.address.ip();
        let host = if ip.is_ipv6() { format!("[{ip}]") } else { ip.to_string() };
        let parent = self.work_dir.unwrap_or_else(std::env::temp_dir);
        let folder = std::fs::create_dir_all(&parent)
            .and_then(|()| tempfile::TempDir::with_prefix_in("paimon-executor-", &parent));
        let folder = folder.map_err(|cause| {
            let parent = parent.display();
            error!(Storage, source: cause, "cannot make a folder in {parent}: {cause}; choose another work folder")
        })?;
        let codec = Codec { tables: Some(Arc::new(TableOpener::new(self.options))), ..Codec::default() };
        let config = ExecutorProcessConfig {
            // Without one, the scheduler takes the address that the executor calls from.
            external_host: (!ip.is_unspecified()).then(|| host.clone()),
            bind_host: host,
            port,
            // Tasks are pulled, so nothing listens for them.
            grpc_port: port,
            scheduler_host: scheduler.host.clone(),
            scheduler_port: scheduler.port,
            vcores: self.slots.map_or(0, usize::from),
            work_dir: Some(folder.path().to_string_lossy().into_owned()),
            memory_pool_size: self.memory_limit.map(|bytes| bytes as u64),
            task_scheduling_policy: TaskSchedulingPolicy::PullStaged,
            grpc_max_decoding_message_size: MAX_MESSAGE_BYTES,
            grpc_max_encoding_message_size: MAX_MESSAGE_BYTES,
            override_physical_codec: Some(Arc::new(codec)),
            override_function_registry: Some(Arc::new((&*REMOTE_SESSION).into())),
            override_execution_engine: Some(Arc::new(ErrorEncodingEngine)),
            ..ExecutorProcessConfig::default()
        };
        if let Err(cause) = Box::pin(start_executor_process(Arc::new(config))).await {
            bail!(Cluster, source: cause, "the executor of {scheduler} failed: {cause}");
        }
        Ok(())
    }
}
