//! Waits for a catalog's lock on a table, and keeps it alive while it is held. `hive` and `jdbc` say how their locks work.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use datafusion::common::runtime::SpawnedTask;

use crate::error::{Result, bail};
use crate::paimon::options::Options;
use crate::paimon::table_location::Identifier;

const FIRST_SLEEP: Duration = Duration::from_millis(5);
/// Hive grants locks in order, so a waiter that sleeps long holds up all behind it.
const MAX_SLEEP: Duration = Duration::from_millis(500);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy)]
pub(super) struct LockConfig {
    pub acquire_timeout: Duration,
    max_sleep: Duration,
}

impl LockConfig {
    pub(super) fn parse(options: &Options) -> Result<Self> {
        Ok(Self {
            acquire_timeout: options.value_at("lock-acquire-timeout")?.unwrap_or(Duration::from_secs(8 * 60)),
            max_sleep: options.value_at("lock-check-max-sleep")?.unwrap_or(MAX_SLEEP).clamp(FIRST_SLEEP, MAX_SLEEP),
        })
    }
}

/// One process's claim to one table's lock.
#[async_trait]
pub(super) trait Claim: Send + Sync {
    /// Returns whether the lock is ours now. It does not wait.
    async fn try_acquire(&self) -> Result<bool>;

    /// Keeps the lock from timing out. Returns `false` if it has been lost.
    async fn renew(&self) -> Result<bool>;

    /// Gives up the lock, or the place in its queue.
    async fn release(&self) -> Result<()>;
}

pub(super) struct HeldLock {
    /// `None` once it is released.
    claim: Option<Arc<dyn Claim>>,
    table: Identifier,
    heartbeats: Option<SpawnedTask<()>>,
}

impl HeldLock {
    /// Stands in where a catalog's locks are turned off.
    pub(super) fn none(table: Identifier) -> Self {
        Self { claim: None, table, heartbeats: None }
    }

    pub(super) async fn acquire(claim: Arc<dyn Claim>, table: Identifier, config: LockConfig) -> Result<Self> {
        // It exists from the start, so that a cancelled statement leaves the queue.
        let mut lock = Self { claim: Some(Arc::clone(&claim)), table, heartbeats: None };
        if let Err(error) = wait(&*claim, &lock.table, config).await {
            lock.release().await;
            return Err(error);
        }
        lock.heartbeats = Some(SpawnedTask::spawn(async move {
            loop {
                tokio::time::sleep(HEARTBEAT_INTERVAL).await;
                if matches!(claim.renew().await, Ok(false)) {
                    return;
                }
            }
        }));
        Ok(lock)
    }

    async fn is_held(&self) -> Result<bool> {
        match &self.claim {
            Some(claim) => claim.renew().await,
            None => Ok(true),
        }
    }

    /// Fails if the lock has been lost.
    pub(super) async fn check(&self) -> Result<()> {
        if !self.is_held().await? {
            bail!(
                Storage,
                "the catalog's lock on {} was lost, so nothing was committed; run the statement again",
                self.table
            );
        }
        Ok(())
    }

    /// Creates a file that Java, once it has the lock, would replace without asking. Returns whether `create` did.
    pub(super) async fn guarding(&self, create: impl Future<Output = Result<bool>>) -> Result<bool> {
        let start = Instant::now();
        self.check().await?;
        let is_created = create.await?;
        // No lock times out sooner than this after a heartbeat.
        if is_created && start.elapsed() > HEARTBEAT_INTERVAL && !self.is_held().await.unwrap_or_default() {
            bail!(InDoubt, "the catalog's lock on {} was lost while the change was being written", self.table);
        }
        Ok(is_created)
    }

    pub(super) async fn release(mut self) {
        self.heartbeats = None;
        if let Some(claim) = self.claim.take() {
            release(claim, self.table.clone()).await;
        }
    }
}

async fn wait(claim: &dyn Claim, table: &Identifier, config: LockConfig) -> Result<()> {
    let start = Instant::now();
    let mut sleep = FIRST_SLEEP;
    while !claim.try_acquire().await? {
        if start.elapsed() > config.acquire_timeout {
            bail!(
                Storage,
                "another writer has held the catalog's lock on {table} for {}, so nothing was committed; try again, or raise 'lock-acquire-timeout'",
                humantime::format_duration(config.acquire_timeout)
            );
        }
        tokio::time::sleep(sleep.mul_f64(rand::random_range(0.5..1.0))).await;
        sleep = (sleep * 2).min(config.max_sleep);
    }
    Ok(())
}

async fn release(claim: Arc<dyn Claim>, table: Identifier) {
    if let Err(cause) = claim.release().await {
        log::warn!("the catalog's lock on {table} stays until it times out: {cause}");
    }
}

/// Work that is cancelled lets go in the background.
impl Drop for HeldLock {
    fn drop(&mut self) {
        if let (Some(claim), Ok(runtime)) = (self.claim.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(release(claim, self.table.clone()));
        }
    }
}
