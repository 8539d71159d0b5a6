//! Starts a small cluster in this process, and queries and writes on it: `cargo run --example cluster`.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_paimon::cluster::{self, Executor, Scheduler};
use datafusion_paimon::{PaimonCatalog, PaimonSession};

#[tokio::main]
async fn main() -> Result<()> {
    // In a deployment, each of these is a process on a machine of its own.
    let scheduler = Scheduler::bind(([127, 0, 0, 1], 0).into()).await?;
    let url = scheduler.url();
    tokio::spawn(scheduler.run());
    tokio::spawn(Executor::new(&url).run());
    tokio::spawn(Executor::new(&url).run());

    let warehouse = tempfile::tempdir()?;
    let context =
        SessionContext::new_with_config(SessionConfig::new().with_default_catalog_and_schema("lake", "default"));
    context.register_catalog("lake", Arc::new(PaimonCatalog::open(&warehouse.path().to_string_lossy()).await?));
    cluster::connect(&context, &url).await?;

    let session = PaimonSession::new(context);
    session.sql("CREATE TABLE squares (n BIGINT PRIMARY KEY, square BIGINT) WITH ('bucket' = '4')").await?;
    session.sql("INSERT INTO squares SELECT value, value FROM generate_series(1, 1000)").await?;
    session.sql("INSERT INTO squares SELECT n, n * n FROM squares").await?;
    session.sql("SELECT count(*), sum(square) FROM squares").await?.show().await
}
