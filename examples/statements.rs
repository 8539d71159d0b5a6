//! Adds Paimon's statements to a `SessionContext`: `cargo run --example statements`.

use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use datafusion_paimon::PaimonSession;

const WAREHOUSE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tables/warehouse");

#[tokio::main]
async fn main() -> Result<()> {
    let session = PaimonSession::new(SessionContext::new());
    let statements = [
        &format!("CREATE EXTERNAL TABLE items STORED AS PAIMON LOCATION '{WAREHOUSE}/spark.db/append_plain'"),
        "SELECT id, name, price FROM items ORDER BY id LIMIT 3",
        &format!("CREATE CATALOG lake WITH ('type' = 'paimon', 'warehouse' = '{WAREHOUSE}')"),
        "USE lake.spark",
        "DESCRIBE history",
        "SELECT * FROM history VERSION AS OF 3 ORDER BY k",
        "SELECT * FROM history VERSION AS OF 'opening'",
        "SELECT * FROM history TIMESTAMP AS OF '2100-01-01 00:00:00' ORDER BY k",
    ];
    for sql in statements {
        println!("> {sql}");
        let result = session.sql(sql).await?;
        if !result.schema().fields().is_empty() {
            result.show().await?;
        }
    }
    Ok(())
}
