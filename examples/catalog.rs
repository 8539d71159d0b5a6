//! Registers a warehouse as a catalog on an ordinary `SessionContext`: `cargo run --example catalog`.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use datafusion_paimon::PaimonCatalog;

const WAREHOUSE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tables/warehouse");

#[tokio::main]
async fn main() -> Result<()> {
    let context = SessionContext::new();
    context.register_catalog("lake", Arc::new(PaimonCatalog::open(WAREHOUSE).await?));

    // A primary-key table shows the newest row of each key.
    context.sql("SELECT * FROM lake.spark.history ORDER BY k").await?.show().await?;

    let snapshots = r#"SELECT snapshot_id, commit_kind, commit_time FROM lake.spark."history$snapshots""#;
    context.sql(snapshots).await?.show().await
}
