//! The metastore's exclusive lock on a table, which Java's `HiveCatalogLock` takes too.

use async_trait::async_trait;
use parking_lot::Mutex;

use crate::error::{Result, error};
use crate::metastore::lock::Claim;
use crate::paimon::table_location::Identifier;
use crate::services::hive::calls::{self, Call};
use crate::services::hive::{Hive, Value, hadoop_user};
use crate::services::{RetryBudget, ServiceError};

// Values of the metastore's LockType, LockLevel and LockState.
const EXCLUSIVE: Value = Value::I32(3);
const TABLE_LEVEL: Value = Value::I32(2);
const ACQUIRED: Value = Value::I32(1);

pub(super) struct HiveClaim {
    hive: Hive,
    table: Identifier,
    /// The id under which the metastore has granted or queued the request.
    id: Mutex<Option<Value>>,
}

impl HiveClaim {
    pub(super) fn new(hive: Hive, table: Identifier) -> Self {
        Self { hive, table, id: Mutex::default() }
    }

    /// Makes a call about our lock. Returns `None` if the metastore no longer has it.
    async fn ask(&self, call: Call) -> Result<Option<Option<Value>>> {
        let Some(id) = self.id.lock().clone() else { return Ok(None) };
        let request = Value::record([(1, Value::record([(1, id)]))]);
        RetryBudget::retrying(|| async {
            ServiceError::if_found(self.hive.call(call, &self.table, request.clone()).await)
        })
        .await
    }

    /// It is not repeated, since a second request would wait behind the first.
    async fn enqueue(&self) -> Result<Option<Value>> {
        let Identifier { database, table } = &self.table;
        let component = Value::record([
            (1, EXCLUSIVE),
            (2, TABLE_LEVEL),
            (3, database.as_str().into()),
            (4, table.as_str().into()),
        ]);
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "unknown".to_owned());
        let request = Value::record([
            (1, Value::records([component])),
            (3, hadoop_user().as_str().into()),
            (4, host.as_str().into()),
            (5, env!("CARGO_PKG_NAME").into()),
        ]);
        let response =
            self.hive.call(calls::LOCK, &self.table, Value::record([(1, request)])).await.map_err(|cause| {
                let advice = if cause.status.is_some() {
                    "; its database needs Hive's transaction tables for locks"
                } else {
                    ""
                };
                error!(Storage, "cannot lock {}: {}{advice}", self.table, cause.message)
            })?;
        *self.id.lock() = response.as_ref().and_then(|response| response.field(1)).cloned();
        Ok(response)
    }
}

#[async_trait]
impl Claim for HiveClaim {
    async fn try_acquire(&self) -> Result<bool> {
        let response = match self.ask(calls::CHECK_LOCK).await? {
            Some(response) => response,
            None => self.enqueue().await?,
        };
        Ok(response.is_some_and(|response| response.field(2) == Some(&ACQUIRED)))
    }

    async fn renew(&self) -> Result<bool> {
        Ok(self.ask(calls::HEARTBEAT).await?.is_some())
    }

    async fn release(&self) -> Result<()> {
        self.ask(calls::UNLOCK).await.map(drop)
    }
}
