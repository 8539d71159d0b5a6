//! A scheduler's `df://host:port` address, and the readiness probe that clients and executors send to it.

use std::fmt;
use std::time::Duration;

use crate::error::{Result, error};

/// Where a scheduler listens.
#[derive(Debug, Clone)]
pub(super) struct SchedulerAddress {
    pub host: String,
    pub port: u16,
}

impl SchedulerAddress {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let url = url::Url::parse(text).ok().filter(|url| {
            url.scheme() == "df" && url.username().is_empty() && url.path().len() <= 1 && url.query().is_none()
        });
        url.and_then(|url| Some(Self { host: url.host_str()?.to_owned(), port: url.port()? })).ok_or_else(|| {
            error!(Invalid, "a scheduler's address is written df://host:port, such as df://127.0.0.1:50050")
        })
    }

    pub(super) fn http_url(&self) -> String {
        format!("http://{}:{}", self.host, self.port)
    }

    /// Waits five seconds for an executor that is starting, and then fails. Without one, a job would wait for ever.
    pub(super) async fn wait_for_executor(&self) -> Result<()> {
        for _ in 0..50 {
            if self.is_ready().await? {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Err(error!(
            Cluster,
            "the scheduler at {self} has no executor; start one with `datafusion-paimon executor --scheduler {self}`"
        ))
    }

    /// Returns whether the scheduler has an executor. Fails if no scheduler answers.
    pub(super) async fn is_ready(&self) -> Result<bool> {
        let probe = async {
            let client = reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false);
            client.timeout(Duration::from_secs(20)).build()?.get(format!("{}/readyz", self.http_url())).send().await
        };
        match probe.await.map(|response| response.status().as_u16()) {
            Ok(status @ (200 | 503)) => Ok(status == 200),
            _ => Err(error!(
                Cluster,
                "no scheduler answers at {self}; check the address, or start one with `datafusion-paimon scheduler`"
            )),
        }
    }
}

impl fmt::Display for SchedulerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "df://{}:{}", self.host, self.port)
    }
}
