//! Times queries on TPC-H `lineitem` through the provider and through plain DataFusion.
//!
//! ```sh
//! tests/peers/install                      # Java Paimon writes the tables
//! cargo bench --bench scan [-- NAME_PART]  # such as `keyed` or `Q6`
//! ```
//!
//! | Variable | Default | Meaning |
//! |---|---|---|
//! | `BENCH_DATA` | `tmp/bench-data` in the target folder | Where the tables are kept between runs |
//! | `BENCH_SCALE` | 1 | TPC-H's scale factor |
//! | `BENCH_ROUNDS` | 9 | The timed runs behind each median |
//! | `DATAFUSION_*` | | Session settings, for both readers |
//!
//! A cold run opens the table in a new session. The files are still in the operating system's cache.

mod data;
mod queries;
mod reader;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::str::FromStr;

use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use datafusion::prelude::SessionConfig;

use crate::reader::Reader;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

struct Case {
    title: &'static str,
    table: &'static str,
    /// The append table with the same live rows.
    baseline: &'static str,
    is_cold: bool,
}

const CASES: [Case; 4] = [
    Case { title: "append", table: "append", baseline: "append", is_cold: false },
    Case { title: "vectors, 10% deleted", table: "vectors", baseline: "vectors_live", is_cold: false },
    Case { title: "keyed, 5 runs", table: "keyed", baseline: "keyed_live", is_cold: false },
    Case { title: "keyed, 5 runs, cold", table: "keyed", baseline: "keyed_live", is_cold: true },
];

#[tokio::main]
async fn main() -> ExitCode {
    // `cargo test --all-targets` runs this program too, without the flag.
    if !std::env::args().any(|arg| arg == "--bench") {
        return ExitCode::SUCCESS;
    }
    let name_part = std::env::args().skip(1).find(|arg| !arg.starts_with('-')).unwrap_or_default();
    report(&name_part).await.map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

async fn report(name_part: &str) -> Result<()> {
    let folder: PathBuf = setting("BENCH_DATA", concat!(env!("CARGO_TARGET_TMPDIR"), "/bench-data"))?;
    let (scale, rounds): (f64, NonZeroUsize) = (setting("BENCH_SCALE", "1")?, setting("BENCH_ROUNDS", "9")?);
    let database = data::warehouse(&folder, scale)?.join("default.db");
    let partitions = SessionConfig::from_env()?.target_partitions();
    let build = if cfg!(debug_assertions) { "debug" } else { "release" };
    println!("TPC-H lineitem at scale {scale}, {partitions} partitions, {build} build, medians of {rounds} runs.\n");
    println!("| Table | Query | Provider (ms) | Plain Parquet (ms) | Ratio |\n|---|---|--:|--:|--:|");
    for case in &CASES {
        for (query, sql) in queries::all(scale) {
            if case.title.contains(name_part) || query.contains(name_part) {
                let [ours, plain] = medians(case, &database, &sql, rounds.get()).await?;
                println!("| {} | {query} | {ours:.1} | {plain:.1} | {:.2} |", case.title, ours / plain);
            }
        }
    }
    Ok(())
}

/// Milliseconds through the provider, and through plain DataFusion.
async fn medians(case: &Case, database: &Path, sql: &str, rounds: usize) -> Result<[f64; 2]> {
    let readers = [Reader::Provider(database.join(case.table)), Reader::Plain(database.join(case.baseline))];
    let sessions = [readers[0].open().await?, readers[1].open().await?];
    let expected = readers[1].run(Some(&sessions[1]), sql).await?.answer;
    if !expected.contains('|') {
        return exec_err!("{sql}\nreturns no rows from {}", case.baseline);
    }
    let mut times = [Vec::new(), Vec::new()];
    // Round 0 warms up. The readers take turns to go first, so that drift hits both alike.
    for round in 0..=rounds {
        for side in [round % 2, 1 - round % 2] {
            let run = readers[side].run((!case.is_cold).then_some(&sessions[side]), sql).await?;
            if run.answer != expected {
                return exec_err!("{sql}\non {} returns\n{}\ninstead of\n{expected}", case.table, run.answer);
            }
            times[side].extend((round > 0).then_some(run.time));
        }
    }
    Ok(times.map(|mut times| {
        times.sort();
        (times[(rounds - 1) / 2] + times[rounds / 2]).as_secs_f64() * 1000.0 / 2.0
    }))
}

fn setting<T: FromStr>(name: &str, default: &str) -> Result<T> {
    let text = std::env::var(name).unwrap_or_else(|_| default.to_owned());
    text.parse().map_err(|_| exec_datafusion_err!("{name} cannot be {text:?}; its default is {default}"))
}
