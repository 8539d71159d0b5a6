//! Defines the tables in which Java's JDBC catalog keeps its entries, and creates those that are missing.

use crate::services::ServiceResult;
use crate::services::jdbc::Database;

pub(super) const TABLES: &str = "paimon_tables";
pub(super) const DATABASE_PROPERTIES: &str = "paimon_database_properties";
pub(super) const TABLE_PROPERTIES: &str = "paimon_table_properties";
pub(super) const VIEWS: &str = "paimon_views";
pub(super) const LOCKS: &str = "paimon_distributed_locks";

const NAME: &str = "VARCHAR(255) NOT NULL";

/// Returns the columns of a table whose key is these names.
fn keyed_by(key: &[&str], others: &[&str]) -> String {
    let columns = key.iter().map(|name| format!("{name} {NAME}")).chain(others.iter().map(|other| (*other).to_owned()));
    format!("{}, PRIMARY KEY ({})", columns.collect::<Vec<_>>().join(", "), key.join(", "))
}

/// Creates the table unless it is there. It is looked for first, because a user who may only read can create none.
pub(super) async fn ensure(database: &Database, table: &str, lock_key_length: u32) -> ServiceResult<()> {
    let value = "property_value VARCHAR(1000)";
    let columns = match table {
        TABLES => keyed_by(&["catalog_key", "database_name", "table_name"], &[]),
        DATABASE_PROPERTIES => keyed_by(&["catalog_key", "database_name", "property_key"], &[value]),
        TABLE_PROPERTIES => keyed_by(&["catalog_key", "database_name", "table_name", "property_key"], &[value]),
        VIEWS => keyed_by(&["catalog_key", "database_name", "view_name"], &["view_schema TEXT NOT NULL"]),
        _ => format!(
            "lock_id VARCHAR({lock_key_length}) NOT NULL PRIMARY KEY, acquired_at TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP, expire_time_seconds BIGINT NOT NULL DEFAULT 0"
        ),
    };
    let probe = format!("SELECT 'none' FROM {table} WHERE 1 = 0");
    if database.query(&probe, &[]).await.is_ok() {
        return Ok(());
    }
    let created = database.execute(&format!("CREATE TABLE {table} ({columns})"), &[]).await;
    // Another process may have been quicker.
    if created.is_err() && database.query(&probe, &[]).await.is_ok() { Ok(()) } else { created.map(drop) }
}
