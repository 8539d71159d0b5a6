//! Hands a Paimon table to the `iceberg` crate, which plans and scans it: `cargo run --example iceberg --features iceberg`.

use std::collections::BTreeMap;

use datafusion_paimon::PaimonTable;
use futures::TryStreamExt;
use iceberg::expr::Reference;
use iceberg::spec::Datum;

const TABLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tables/warehouse/spark.db/keyed_overlapping");

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let table = PaimonTable::open(TABLE).await?.to_iceberg(&BTreeMap::new()).await?;
    let scan = table.scan().with_filter(Reference::new("k").less_than(Datum::int(20))).build()?;

    // The rows that later commits have superseded are in deletion vectors.
    let tasks: Vec<_> = scan.plan_files().await?.try_collect().await?;
    for task in tasks {
        println!("{} has {} deletion vectors", task.data_file_path(), task.deletes().len());
    }
    let batches: Vec<_> = scan.to_arrow().await?.try_collect().await?;
    println!("{} rows", batches.iter().map(|batch| batch.num_rows()).sum::<usize>());
    Ok(())
}
