//! Times Debezium events into a keyed table, beside parsing the same JSON and doing nothing with it.
//!
//! `BENCH_EVENTS` sets their number, and `BENCH_DATA` the folder that the file and the tables go in.

use std::collections::HashMap;
use std::fs::File;
use std::hint::black_box;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::{assert_or_internal_err, exec_datafusion_err};
use datafusion::error::Result;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_paimon::ingest::{Ingest, IngestOptions, Input};
use datafusion_paimon::{PaimonCatalog, PaimonSession};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ROUNDS: usize = 3;
const COLUMNS: &str = "id BIGINT PRIMARY KEY, version BIGINT, customer STRING, status STRING, total DECIMAL(12, 2), paid BOOLEAN, day DATE, updated TIMESTAMP(6)";

fn row(id: i64, version: i64) -> String {
    let status = ["new", "packed", "shipped"][version as usize % 3];
    let micros = 1_700_000_000_000_000 + version * 1000;
    let customer = id * 7919 % 100_000;
    let total = version % 100_000;
    let paid = version % 2 == 0;
    let day = 19_000 + id % 365;
    format!(
        r#"{{"id":{id},"version":{version},"customer":"customer-{customer}","status":"{status}","total":"{total}.25","paid":{paid},"day":{day},"updated":{micros}}}"#
    )
}

/// Writes 60% inserts, 30% updates and 10% deletes. Returns the count of the rows that remain, and the sum of their versions.
fn write_events(path: &Path, count: i64) -> Result<[i64; 2]> {
    let mut file = BufWriter::new(File::create(path)?);
    let mut dice = StdRng::seed_from_u64(1);
    let mut ids = Vec::new();
    let mut versions = HashMap::new();
    for version in 0..count {
        let (op, id) = match (dice.random_range(0..10), dice.random_range(0..ids.len().max(1))) {
            (6..9, index) if !ids.is_empty() => ("u", ids[index]),
            (9, index) if !ids.is_empty() => ("d", ids.swap_remove(index)),
            _ => ("c", version),
        };
        ids.extend((op == "c").then_some(id));
        let before = if op == "d" { versions.remove(&id) } else { versions.insert(id, version) };
        let [before, after] = [before, (op != "d").then_some(version)]
            .map(|version| version.map_or("null".to_owned(), |version| row(id, version)));
        let source = format!(
            r#"{{"version":"3.0.0.Final","connector":"mysql","name":"shop","ts_ms":1700000000000,"snapshot":"false","db":"shop","table":"orders","server_id":1,"file":"binlog.000001","pos":{version},"row":0}}"#
        );
        writeln!(
            file,
            r#"{{"before":{before},"after":{after},"source":{source},"op":"{op}","ts_ms":1700000000000,"transaction":null}}"#
        )?;
    }
    file.flush()?;
    Ok([versions.len() as i64, versions.values().sum()])
}

fn parse<T: serde::de::DeserializeOwned>(path: &Path) -> Result<f64> {
    let started = Instant::now();
    for line in BufReader::new(File::open(path)?).lines() {
        black_box(serde_json::from_str::<T>(&line?).map_err(|cause| exec_datafusion_err!("{cause}"))?);
    }
    Ok(started.elapsed().as_secs_f64())
}

async fn ingest(path: &Path, folder: &Path, bucket: i32, expected: [i64; 2]) -> Result<f64> {
    let warehouse = tempfile::tempdir_in(folder)?;
    let context =
        SessionContext::new_with_config(SessionConfig::new().with_default_catalog_and_schema("paimon", "default"));
    context.register_catalog("paimon", Arc::new(PaimonCatalog::open(&warehouse.path().to_string_lossy()).await?));
    let session = PaimonSession::new(context);
    session.sql(&format!("CREATE TABLE orders ({COLUMNS}) WITH ('bucket' = '{bucket}')")).await?;
    let started = Instant::now();
    Ingest::new(&session, IngestOptions::default()).run(vec![Input::file(path)]).await?;
    let seconds = started.elapsed().as_secs_f64();
    let rows = session.sql("SELECT count(*), sum(version) FROM orders").await?.collect().await?;
    let found = [0, 1].map(|column| rows[0].column(column).as_primitive::<Int64Type>().value(0));
    assert_or_internal_err!(found == expected, "the table has {found:?} instead of {expected:?}");
    Ok(seconds)
}

#[tokio::main]
async fn main() -> Result<()> {
    // `cargo test --all-targets` runs this program too, without the flag.
    if !std::env::args().any(|arg| arg == "--bench") {
        return Ok(());
    }
    let count = std::env::var("BENCH_EVENTS").ok().and_then(|count| count.parse().ok()).unwrap_or(2_000_000);
    let folder = tempfile::tempdir_in(std::env::var_os("BENCH_DATA").map_or_else(std::env::temp_dir, Into::into))?;
    let path = folder.path().join("events.json");
    let expected = write_events(&path, count)?;
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let parsed = [parse::<serde_json::Value>(&path)?, parse::<serde::de::IgnoredAny>(&path)?];
        rounds.push(
            [
                parsed,
                [ingest(&path, folder.path(), -1, expected).await?, ingest(&path, folder.path(), 2, expected).await?],
            ]
            .concat(),
        );
    }
    let median = |work: usize| {
        let mut times: Vec<_> = rounds.iter().map(|round| round[work]).collect();
        times.sort_by(f64::total_cmp);
        times[ROUNDS / 2]
    };
    println!("{count} events of {} bytes, medians of {ROUNDS} runs.\n", path.metadata()?.len() as i64 / count);
    println!("| Work | Seconds | Events a second | Times parsing |\n|---|--:|--:|--:|");
    let works = [
        "Parsing into `serde_json::Value`, one core",
        "Checking the syntax alone, one core",
        "Ingest, dynamic buckets",
        "Ingest, two buckets",
    ];
    for (work, name) in works.iter().enumerate() {
        println!(
            "| {name} | {:.2} | {:.0} | {:.2} |",
            median(work),
            count as f64 / median(work),
            median(work) / median(0)
        );
    }
    Ok(())
}
