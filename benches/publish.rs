//! What publishing one commit costs at 1,000 files and at 100,000.
//!
//! `BENCH_FILES` sets the larger size, and `BENCH_DATA` the folder that the tables are built in.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::common::assert_or_internal_err;
use datafusion::error::Result;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_paimon::{PaimonCatalog, PaimonSession};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SMALL: usize = 1000;
const FILES_A_PARTITION: usize = 100;
const ROUNDS: usize = 9;

/// A name, the table, and a statement in which `#` stands for the round.
const COMMITS: [(&str, &str, &str); 3] = [
    ("Append: add a file", "append", "INSERT INTO append VALUES (-1, #, 0)"),
    ("Append: remove a file", "append", "DELETE FROM append WHERE p = # AND k = # * 100"),
    ("Keyed, `latest`: replace a row", "keyed", "INSERT INTO keyed VALUES (# * 100, #, 1)"),
];

struct Warehouse {
    folder: tempfile::TempDir,
    session: PaimonSession,
    /// Publishes every other commit with what it has cached, as a writer or a watcher does.
    watcher: PaimonCatalog,
}

impl Warehouse {
    async fn build(files: usize) -> Result<Self> {
        let folder = tempfile::tempdir_in(std::env::var_os("BENCH_DATA").map_or_else(std::env::temp_dir, Into::into))?;
        let path = folder.path().to_string_lossy().into_owned();
        let context =
            SessionContext::new_with_config(SessionConfig::new().with_default_catalog_and_schema("paimon", "default"));
        context.register_catalog("paimon", Arc::new(PaimonCatalog::open(&path).await?));
        let warehouse =
            Self { folder, session: PaimonSession::new(context), watcher: PaimonCatalog::open(&path).await? };
        let options = "'target-file-row-num' = '1', 'write-only' = 'true', 'manifest.merge-min-count' = '1000'";
        for (table, key) in [("append", ""), ("keyed", ", 'primary-key' = 'p,k', 'bucket' = '1'")] {
            warehouse
                .run(&format!(
                    "CREATE TABLE {table} (k BIGINT, p BIGINT, v BIGINT) PARTITIONED BY (p) WITH ({options}{key})"
                ))
                .await?;
            warehouse
                .run(&format!("INSERT INTO {table} SELECT value, value / {FILES_A_PARTITION}, 0 FROM range({files})"))
                .await?;
        }
        Ok(warehouse)
    }

    async fn run(&self, sql: &str) -> Result<()> {
        self.session.sql(sql).await.map(drop)
    }

    async fn publish(&self, table: &str, is_warm: bool) -> Result<Duration> {
        let options = [("storage", "hadoop-catalog"), ("format-version", "3"), ("visibility", "latest")];
        let options: BTreeMap<_, _> =
            options.map(|(key, value)| (format!("metadata.iceberg.{key}"), value.to_owned())).into();
        let catalog = if is_warm {
            self.watcher.clone()
        } else {
            PaimonCatalog::open(&self.folder.path().to_string_lossy()).await?
        };
        let started = Instant::now();
        let publication = catalog.table("default", table).await?.publish_iceberg(&options).await?;
        let elapsed = started.elapsed();
        assert_or_internal_err!(publication.changed && publication.hidden_files == 0, "the commit was not published");
        Ok(elapsed)
    }

    async fn check(&self) -> Result<()> {
        let path = self.folder.path().display();
        self.run(&format!("CREATE CATALOG ice WITH ('type' = 'iceberg', 'warehouse' = '{path}/iceberg')")).await?;
        for table in ["append", "keyed"] {
            let summary = async |catalog| {
                self.session
                    .sql(&format!("SELECT count(*) n, sum(k + v) s FROM {catalog}.default.{table}"))
                    .await?
                    .collect()
                    .await
            };
            assert_or_internal_err!(
                summary("ice").await? == summary("paimon").await?,
                "the published rows of {table} differ"
            );
        }
        Ok(())
    }
}

fn print_row(work: &str, mut times: [Vec<Duration>; 2]) {
    let [small, large] = times.each_mut().map(|times| {
        times.sort();
        times[times.len() / 2].as_secs_f64() * 1000.0
    });
    println!("| {work} | {small:.1} ms | {large:.1} ms | {:.1}× |", large / small);
}

#[tokio::main]
async fn main() -> Result<()> {
    let large = std::env::var("BENCH_FILES").ok().and_then(|files| files.parse().ok()).unwrap_or(100_000);
    let warehouses = [Warehouse::build(SMALL).await?, Warehouse::build(large).await?];
    println!("| Publication | {SMALL} files | {large} files | Ratio |\n|---|---|---|---|");
    for table in ["append", "keyed"] {
        print_row(
            &format!("First, {table}"),
            [vec![warehouses[0].publish(table, true).await?], vec![warehouses[1].publish(table, true).await?]],
        );
    }
    for (name, table, statement) in COMMITS {
        for (is_warm, cache, key) in [(true, "warm", "# * 100"), (false, "cold", "# * 100 + 1")] {
            let mut times = [Vec::new(), Vec::new()];
            for round in 0..ROUNDS {
                for (warehouse, times) in warehouses.iter().zip(&mut times) {
                    warehouse.run(&statement.replace("# * 100", key).replace('#', &round.to_string())).await?;
                    times.push(warehouse.publish(table, is_warm).await?);
                }
            }
            print_row(&format!("{name}, {cache}"), times);
        }
    }
    futures::future::try_join_all(warehouses.iter().map(Warehouse::check)).await.map(drop)
}
