//! Decides whether a failed call to a catalog service is tried again, and waits before it is.

use std::time::Duration;

use super::error::{ServiceError, ServiceResult};
use crate::error::Result;

/// Three time-outs and the waits between them fit in the minute that the docs promise.
const MAX_OUTAGES: u32 = 3;
const MAX_RACES: u32 = 12;

/// Counts the failures since the last success.
#[derive(Default)]
pub(crate) struct RetryBudget {
    outages: u32,
    races: u32,
}

impl RetryBudget {
    /// Waits before the next attempt, or returns the error if there is to be none. "Conflict" and "not found" mean that
    /// another client changed the entry between our load and our change.
    pub(crate) async fn wait_after(&mut self, error: ServiceError) -> Result<()> {
        let (count, limit, millis) = match error.status {
            _ if error.is_outage() => (&mut self.outages, MAX_OUTAGES, 300.0),
            Some(ServiceError::CONFLICT | ServiceError::NOT_FOUND) => (&mut self.races, MAX_RACES, 10.0),
            _ => return Err(error.into()),
        };
        *count += 1;
        if *count >= limit {
            return Err(error.into());
        }
        let wait = millis * f64::from(*count) * rand::random_range(0.5..1.5);
        tokio::time::sleep(Duration::from_millis(wait as u64)).await;
        Ok(())
    }

    /// Repeats a call that changes nothing, or that can be repeated, through outages.
    pub(crate) async fn retrying<T, F: Future<Output = ServiceResult<T>>>(call: impl Fn() -> F) -> Result<T> {
        let mut retries = Self::default();
        loop {
            match call().await {
                Err(error) if error.is_outage() => retries.wait_after(error).await?,
                other => return Ok(other?),
            }
        }
    }
}
