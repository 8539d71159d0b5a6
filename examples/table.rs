//! Opens one table as a `TableProvider` and uses the DataFrame API: `cargo run --example table`.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::sum;
use datafusion::prelude::{SessionContext, col, lit};
use datafusion_paimon::{PaimonTable, Version};

const TABLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tables/warehouse/spark.db/keyed_overlapping");

#[tokio::main]
async fn main() -> Result<()> {
    let context = SessionContext::new();
    let table = PaimonTable::open(TABLE).await?;
    let first_commit = table.at(Version::Snapshot(1)).await?;

    for version in [first_commit, table] {
        context
            .read_table(Arc::new(version))?
            .filter(col("k").lt(lit(20)))?
            .aggregate(vec![col("note")], vec![sum(col("v")).alias("total")])?
            .sort_by(vec![col("note")])?
            .show()
            .await?;
    }
    Ok(())
}
