//! Queries and inserts on an Apache DataFusion Ballista cluster.
//!
//! Start a [`Scheduler`] and any number of [`Executor`]s, then [`connect`] a context. The client reads the
//! manifests and plans, executors read and write the data files, and the client commits.

mod client;
mod codec;
mod dispatch;
mod executor;
mod failure;
mod fitness;
mod host;
mod insert;
mod once;
mod scan;
mod scheduler;
mod settings;
mod stages;
mod wire;

pub use client::connect;
pub use executor::Executor;
pub use scheduler::Scheduler;

use crate::error::{Result, error};

/// A plan names every file that it reads, which outgrows Ballista's default of 16 MiB.
const MOST_MESSAGE_BYTES: u32 = 1 << 30;

/// Where a scheduler listens.
#[derive(Debug, Clone)]
struct Address {
    host: String,
    port: u16,
}

impl Address {
    fn parse(text: &str) -> Result<Self> {
        let url = url::Url::parse(text).ok().filter(|url| {
            url.scheme() == "df" && url.username().is_empty() && url.path().len() <= 1 && url.query().is_none()
        });
        url.and_then(|url| Some(Self { host: url.host_str()?.to_owned(), port: url.port()? })).ok_or_else(|| {
            error!(Invalid, "a scheduler's address is written df://host:port, such as df://127.0.0.1:50050")
        })
    }

    fn http(&self) -> String {
        format!("http://{}:{}", self.host, self.port)
    }

    /// Gives executors that are starting a moment. Without one, a job would wait for ever.
    async fn wait_for_executor(&self) -> Result<()> {
        for _ in 0..50 {
            if self.is_ready().await? {
                return Ok(());
            }
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
        Err(error!(
            Cluster,
            "the scheduler at {self} has no executor; start one with `datafusion-paimon executor --scheduler {self}`"
        ))
    }

    /// Whether the scheduler has an executor.
    async fn is_ready(&self) -> Result<bool> {
        let ask = async {
            let client = reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false);
            client
                .timeout(std::time::Duration::from_secs(20))
                .build()?
                .get(format!("{}/readyz", self.http()))
                .send()
                .await
        };
        match ask.await.map(|answer| answer.status().as_u16()) {
            Ok(status @ (200 | 503)) => Ok(status == 200),
            _ => Err(error!(
                Cluster,
                "no scheduler answers at {self}; check the address, or start one with `datafusion-paimon scheduler`"
            )),
        }
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "df://{}:{}", self.host, self.port)
    }
}
