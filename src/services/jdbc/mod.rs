//! A client of the Postgres, MySQL or SQLite database behind a JDBC catalog. Every parameter and result is text.

mod url;

use std::fmt;

use futures::future::BoxFuture;
use sqlx::pool::PoolOptions;
use sqlx::{AssertSqlSafe, Connection, MySql, Pool, Postgres, Row, Sqlite};

use self::url::Target;
use super::error::{ServiceError, ServiceResult};
use super::timeouts::{CONNECT_TIMEOUT, REQUEST_TIMEOUT};
use crate::error::{Result, error};
use crate::paimon::options::Options;

const MAX_CONNECTIONS: u32 = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    Postgres,
    MySql,
    Sqlite,
}

#[derive(Clone)]
enum Connections {
    Postgres(Pool<Postgres>),
    MySql(Pool<MySql>),
    Sqlite(Pool<Sqlite>),
}

/// Runs the same code on whichever pool there is.
macro_rules! on_pool {
    ($connections:expr, $pool:ident => $code:expr) => {
        match $connections {
            Connections::Postgres($pool) => $code,
            Connections::MySql($pool) => $code,
            Connections::Sqlite($pool) => $code,
        }
    };
}

#[derive(Clone)]
pub(crate) struct Database {
    connections: Connections,
    /// Such as "Postgres at host:5432/db".
    name: String,
}

impl Database {
    /// Connects to the first of the URL's servers that answers.
    pub(crate) async fn connect(options: &Options) -> Result<Self> {
        let mut failure = error!(Invalid, "the JDBC URL names no server");
        for (name, target) in url::targets(options)? {
            match tokio::time::timeout(CONNECT_TIMEOUT, open_pool(target))
                .await
                .unwrap_or(Err(sqlx::Error::PoolTimedOut))
            {
                Ok(connections) => return Ok(Self { connections, name }),
                Err(sqlx::Error::Database(refusal)) => {
                    failure = error!(
                        Storage,
                        "{name} refused the connection: {}; check 'uri', 'jdbc.user' and 'jdbc.password'",
                        refusal.message()
                    )
                }
                Err(cause) => failure = ServiceError::unanswered(&name, &cause).into(),
            }
        }
        Err(failure)
    }

    pub(crate) fn dialect(&self) -> Dialect {
        match self.connections {
            Connections::Postgres(_) => Dialect::Postgres,
            Connections::MySql(_) => Dialect::MySql,
            Connections::Sqlite(_) => Dialect::Sqlite,
        }
    }

    /// Runs a statement with `?` for its parameters, and returns how many rows it met. A duplicate key is a conflict.
    pub(crate) async fn execute(&self, sql: &str, parameters: &[&str]) -> ServiceResult<u64> {
        let sql = self.with_placeholders(sql);
        on_pool!(&self.connections, pool => {
            let query = parameters.iter().fold(sqlx::query(sql), |query, value| query.bind(*value));
            Ok(self.in_time(Box::pin(query.execute(pool))).await?.rows_affected())
        })
    }

    pub(crate) async fn query(&self, sql: &str, parameters: &[&str]) -> ServiceResult<Vec<Vec<String>>> {
        let sql = self.with_placeholders(sql);
        on_pool!(&self.connections, pool => {
            let query = parameters.iter().fold(sqlx::query(sql), |query, value| query.bind(*value));
            let rows = self.in_time(Box::pin(query.fetch_all(pool))).await?;
            // MySQL calls text with a binary collation bytes.
            let texts = rows.iter().map(|row| (0..row.len()).map(|column| row.try_get_unchecked::<String, _>(column)).collect());
            texts.collect::<sqlx::Result<_>>().map_err(|cause| self.failure(cause))
        })
    }

    /// The statements are this crate's own, and users' text is only ever a parameter.
    fn with_placeholders(&self, sql: &str) -> AssertSqlSafe<String> {
        if self.dialect() != Dialect::Postgres {
            return AssertSqlSafe(sql.to_owned());
        }
        let parts = sql.split('?').enumerate();
        AssertSqlSafe(
            parts
                .map(|(number, part)| if number == 0 { part.to_owned() } else { format!("${number}{part}") })
                .collect(),
        )
    }

    async fn in_time<T>(&self, request: BoxFuture<'_, sqlx::Result<T>>) -> ServiceResult<T> {
        let answer = tokio::time::timeout(REQUEST_TIMEOUT, request).await;
        answer.unwrap_or(Err(sqlx::Error::PoolTimedOut)).map_err(|cause| self.failure(cause))
    }

    fn failure(&self, cause: sqlx::Error) -> ServiceError {
        let sqlx::Error::Database(refusal) = cause else { return ServiceError::unanswered(&self.name, &cause) };
        // The state of a deadlock, which two inserts of one key can run into.
        let is_race = refusal.is_unique_violation() || refusal.code().is_some_and(|state| state == "40001");
        let status = if is_race { ServiceError::CONFLICT } else { ServiceError::INVALID };
        ServiceError::new(status, format!("{self} refused a statement: {}", refusal.message()))
    }
}

fn open_pool(target: Target) -> BoxFuture<'static, sqlx::Result<Connections>> {
    /// A pool would go on trying, and hide the cause. So one connection is made first.
    async fn pool<D: sqlx::Database>(
        options: PoolOptions<D>,
        settings: <D::Connection as Connection>::Options,
    ) -> sqlx::Result<Pool<D>> {
        D::Connection::connect_with(&settings).await?.close().await?;
        Ok(options.max_connections(MAX_CONNECTIONS).acquire_timeout(CONNECT_TIMEOUT).connect_lazy_with(settings))
    }
    Box::pin(async move {
        match target {
            Target::Postgres(settings) => {
                let options = PoolOptions::new().after_connect(|connection, _| Box::pin(use_local_time(connection)));
                pool(options, settings).await.map(Connections::Postgres)
            }
            Target::MySql(settings) => pool(PoolOptions::new(), settings).await.map(Connections::MySql),
            Target::Sqlite(settings) => pool(PoolOptions::new(), settings).await.map(Connections::Sqlite),
        }
    })
}

/// A lock's time is stored in the session's zone, and Java's driver takes that of its process.
async fn use_local_time(connection: &mut sqlx::PgConnection) -> sqlx::Result<()> {
    let statement = format!("SET TIME ZONE INTERVAL '{}' HOUR TO MINUTE", chrono::Local::now().format("%:z"));
    sqlx::query(AssertSqlSafe(statement)).execute(connection).await.map(drop)
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
