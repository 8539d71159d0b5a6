//! The lock of Java's `JdbcCatalogLock`: a row in `paimon_distributed_locks`, which a waiter deletes once it is older than
//! its `expire_time_seconds`. The row names no owner, so its `acquired_at` has to tell ours from the next holder's.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;

use super::tables::LOCKS;
use crate::error::Result;
use crate::metastore::lock::{Claim, LockConfig};
use crate::services::jdbc::{Database, Dialect};
use crate::services::{RetryBudget, ServiceError};

/// With heartbeats our lock can be short, so that a killed process holds nobody up for long.
const MAX_LEASE: Duration = Duration::from_secs(60);
const MIN_LEASE: Duration = Duration::from_secs(3);
/// How long another's expired row is watched before it is deleted. On Postgres, that of a writer in another time zone looks
/// hours old from the start.
const WATCH_TIME: Duration = Duration::from_secs(10);

pub(super) struct JdbcClaim {
    database: Database,
    id: String,
    lease: Duration,
    /// The row that we have inserted.
    own: Mutex<Option<Sighting>>,
    /// The row that we are waiting for.
    other: Mutex<Option<Sighting>>,
}

#[derive(Clone)]
struct Sighting {
    acquired_at: String,
    since: Instant,
}

struct Row {
    acquired_at: String,
    expiry_seconds: u64,
    is_expired: bool,
}

impl JdbcClaim {
    pub(super) fn new(database: Database, id: String, config: LockConfig) -> Self {
        let lease = config.acquire_timeout.clamp(MIN_LEASE, MAX_LEASE);
        Self { database, id, lease, own: Mutex::default(), other: Mutex::default() }
    }

    fn as_text(&self, column: &str) -> String {
        format!("CAST({column} AS {})", if self.database.dialect() == Dialect::MySql { "CHAR" } else { "TEXT" })
    }

    fn is_expired(&self) -> String {
        let age = match self.database.dialect() {
            Dialect::Postgres => "EXTRACT(EPOCH FROM NOW() - acquired_at)",
            Dialect::MySql => "TIMESTAMPDIFF(SECOND, acquired_at, NOW())",
            Dialect::Sqlite => "unixepoch() - unixepoch(acquired_at)",
        };
        format!("{age} > expire_time_seconds")
    }

    async fn row(&self) -> Result<Option<Row>> {
        let sql = format!(
            "SELECT {}, {}, CASE WHEN {} THEN 'yes' ELSE 'no' END FROM {LOCKS} WHERE lock_id = ?",
            self.as_text("acquired_at"),
            self.as_text("expire_time_seconds"),
            self.is_expired()
        );
        let id = [self.id.as_str()];
        let row = RetryBudget::retrying(|| self.database.query(&sql, &id)).await?.pop();
        Ok(row.and_then(|row| <[String; 3]>::try_from(row).ok()).map(|[acquired_at, expiry, is_expired]| Row {
            acquired_at,
            expiry_seconds: expiry.parse().unwrap_or_default(),
            is_expired: is_expired == "yes",
        }))
    }

    /// Runs `DELETE` or `UPDATE` on the lock's row if it is from this time. Returns whether it was.
    async fn change(&self, statement: &str, acquired_at: &str, condition: &str) -> Result<bool> {
        let sql = format!("{statement} WHERE lock_id = ? AND {} = ? {condition}", self.as_text("acquired_at"));
        let parameters = [self.id.as_str(), acquired_at];
        Ok(RetryBudget::retrying(|| self.database.execute(&sql, &parameters)).await? > 0)
    }

    /// Deletes the holder's row if its time is up. Returns whether the lock may be free now.
    async fn evict(&self, row: Row) -> Result<bool> {
        let watched = {
            let mut other = self.other.lock();
            other.take_if(|seen| seen.acquired_at != row.acquired_at);
            other
                .get_or_insert(Sighting { acquired_at: row.acquired_at.clone(), since: Instant::now() })
                .since
                .elapsed()
        };
        let expiry = Duration::from_secs(row.expiry_seconds);
        if watched <= expiry && !(row.is_expired && watched > WATCH_TIME) {
            return Ok(false);
        }
        let is_not_renewed = format!("AND expire_time_seconds = {}", row.expiry_seconds);
        self.change(&format!("DELETE FROM {LOCKS}"), &row.acquired_at, &is_not_renewed).await
    }
}

#[async_trait]
impl Claim for JdbcClaim {
    async fn try_acquire(&self) -> Result<bool> {
        if let Some(row) = self.row().await?
            && !self.evict(row).await?
        {
            return Ok(false);
        }
        let since = Instant::now();
        let insert = format!("INSERT INTO {LOCKS} (lock_id, expire_time_seconds) VALUES (?, {})", self.lease.as_secs());
        match self.database.execute(&insert, &[&self.id]).await {
            Err(error) if error.has_status(ServiceError::CONFLICT) => return Ok(false),
            inserted => inserted?,
        };
        // After a long pause, the row that is read back may be another's.
        let row = self.row().await?.filter(|_| since.elapsed() < self.lease - Duration::from_secs(1));
        let mut own = self.own.lock();
        *own = row.map(|row| Sighting { acquired_at: row.acquired_at, since });
        Ok(own.is_some())
    }

    async fn renew(&self) -> Result<bool> {
        let Some(own) = self.own.lock().clone() else { return Ok(false) };
        let expiry = (own.since.elapsed() + self.lease).as_secs();
        let update = format!("UPDATE {LOCKS} SET expire_time_seconds = {expiry}");
        self.change(&update, &own.acquired_at, &format!("AND NOT ({})", self.is_expired())).await
    }

    /// It is not repeated: within one second, the next holder's row can have the same time.
    async fn release(&self) -> Result<()> {
        let Some(own) = self.own.lock().take() else { return Ok(()) };
        let sql = format!("DELETE FROM {LOCKS} WHERE lock_id = ? AND {} = ?", self.as_text("acquired_at"));
        Ok(self.database.execute(&sql, &[&self.id, &own.acquired_at]).await.map(drop)?)
    }
}
