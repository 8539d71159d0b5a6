//! The waits between attempts, under the table's `commit.*` options.

use std::time::Duration;

use crate::error::Result;
use crate::paimon::options::Options;

pub(crate) struct Retries {
    left: u32,
    wait: Duration,
    longest: Duration,
}

impl Retries {
    pub(crate) fn new(options: &Options) -> Result<Self> {
        Ok(Self {
            left: options.number("commit.max-retries")?.unwrap_or(10),
            wait: options.duration("commit.min-retry-wait")?.unwrap_or(Duration::from_millis(10)),
            longest: options.duration("commit.max-retry-wait")?.unwrap_or(Duration::from_secs(10)),
        })
    }

    /// Waits before another attempt, or returns `false` if none is left.
    pub(crate) async fn wait(&mut self) -> bool {
        let Some(left) = self.left.checked_sub(1) else { return false };
        tokio::time::sleep(self.wait.min(self.longest).mul_f64(rand::random_range(0.5..1.5))).await;
        (self.left, self.wait) = (left, self.wait.saturating_mul(2).min(self.longest));
        true
    }
}
