//! The one loop that tries a change again when other writers get in its way. Commits, compactions, `ALTER TABLE`,
//! DML statements and ingest all run in it.

use futures::future::BoxFuture;

use super::conflicts::latest_of_same_table;
use crate::error::{Error, ErrorKind, Result};
use crate::paimon::config::RetryConfig;
use crate::view::TableState;

pub(crate) enum Attempt<T> {
    Done(T),
    /// Nothing was committed, because the table has changed. The error is reported if no attempt is left.
    Stale(Error),
}

impl<T> Attempt<T> {
    /// For an action that starts from nothing each time, so that any conflict is worth another attempt.
    pub(crate) fn stale_on_conflict(outcome: Result<T>) -> Result<Self> {
        match outcome {
            Err(error) if error.kind() == ErrorKind::Conflict => Ok(Self::Stale(error)),
            outcome => outcome.map(Self::Done),
        }
    }
}

/// A change that can be worked out again for a newer state of its table.
pub(crate) trait Retryable: Send {
    type Output;

    /// An error is final, unless it is a missing file.
    fn attempt(&mut self, state: TableState) -> BoxFuture<'_, Result<Attempt<Self::Output>>>;
}

/// Runs the action on `state`, and after each stale attempt on the table's newest state. It gives up when the table
/// turns out to be dropped or rolled back.
pub(crate) async fn retry<T>(
    action: &mut dyn Retryable<Output = T>,
    mut state: TableState,
    config: RetryConfig,
) -> Result<T> {
    let mut retries_left = config.max_retries;
    let mut wait = config.min_wait.min(config.max_wait);
    let mut had_missing_file = None;
    loop {
        let cause = match action.attempt(state.clone()).await {
            Ok(Attempt::Done(output)) => return Ok(output),
            Ok(Attempt::Stale(cause)) => cause,
            // A file is missing when its snapshot has expired, unless it is missing again with nothing changed.
            Err(error) if error.kind() == ErrorKind::NotFound && had_missing_file.as_ref() != Some(&state.snapshot) => {
                had_missing_file = Some(state.snapshot.clone());
                error
            }
            Err(error) => return Err(error),
        };
        if retries_left == 0 {
            return Err(cause);
        }
        retries_left -= 1;
        tokio::time::sleep(wait.mul_f64(rand::random_range(0.5..1.5))).await;
        wait = wait.saturating_mul(2).min(config.max_wait);
        state = latest_of_same_table(&state).await?;
    }
}
