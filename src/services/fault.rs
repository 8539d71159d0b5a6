//! Calls that failed, and how long to keep trying.

use std::time::Duration;

use crate::error::{Error, ErrorKind, Result};

/// Three time-outs and the waits between them fit in the minute that the docs promise.
const MOST_OUTAGES: u32 = 3;
const MOST_RACES: u32 = 12;

pub(crate) type Answer<T> = Result<T, Fault>;

#[derive(Debug, Clone)]
pub(crate) struct Fault {
    /// An HTTP status, or the nearest to it. `None` when no answer came.
    pub status: Option<u16>,
    /// Names the service, and holds no secret.
    pub message: String,
}

impl Fault {
    pub(crate) const INVALID: u16 = 400;
    pub(crate) const NOT_FOUND: u16 = 404;
    pub(crate) const CONFLICT: u16 = 409;

    pub(crate) fn new(status: u16, message: impl Into<String>) -> Self {
        Self { status: Some(status), message: message.into() }
    }

    pub(super) fn unanswered(service: &str, cause: &dyn std::error::Error) -> Self {
        let root = std::iter::successors(Some(cause), |cause| cause.source()).last().unwrap_or(cause);
        Self {
            status: None,
            message: format!("{service} does not answer ({root}); check its address and that it runs"),
        }
    }

    pub(crate) fn is(&self, status: u16) -> bool {
        self.status == Some(status)
    }

    /// The call may or may not have taken effect, and another may succeed.
    pub(crate) fn is_outage(&self) -> bool {
        matches!(self.status, None | Some(408 | 429 | 500 | 502..))
    }

    /// Turns "not found" into `None`.
    pub(super) fn if_found<T>(answer: Answer<T>) -> Answer<Option<T>> {
        match answer {
            Err(fault) if fault.is(Self::NOT_FOUND) => Ok(None),
            other => other.map(Some),
        }
    }
}

/// A failure on our side is not worth another attempt.
impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::new(0, error.to_string())
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::new(ErrorKind::Storage, fault.message)
    }
}

/// Counts the failures since the last success.
#[derive(Default)]
pub(crate) struct Patience {
    outages: u32,
    races: u32,
}

impl Patience {
    /// Waits before the next attempt, or gives up. "Conflict" and "not found" mean that another
    /// client changed the entry between a look and a change.
    pub(crate) async fn after(&mut self, fault: Fault) -> Result<()> {
        let (count, most, millis) = match fault.status {
            _ if fault.is_outage() => (&mut self.outages, MOST_OUTAGES, 300.0),
            Some(Fault::CONFLICT | Fault::NOT_FOUND) => (&mut self.races, MOST_RACES, 10.0),
            _ => return Err(fault.into()),
        };
        *count += 1;
        if *count >= most {
            return Err(fault.into());
        }
        let wait = millis * f64::from(*count) * rand::random_range(0.5..1.5);
        tokio::time::sleep(Duration::from_millis(wait as u64)).await;
        Ok(())
    }

    /// Repeats a call that changes nothing, or that can be repeated, through outages.
    pub(crate) async fn retrying<T, F: Future<Output = Answer<T>>>(call: impl Fn() -> F) -> Result<T> {
        let mut patience = Self::default();
        loop {
            match call().await {
                Err(fault) if fault.is_outage() => patience.after(fault).await?,
                other => return Ok(other?),
            }
        }
    }
}
