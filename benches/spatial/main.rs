//! Times a window over points in Hilbert order: with pruning, without it, and in DuckDB over the same files.
//!
//! ```sh
//! tests/peers/install          # for DuckDB
//! cargo bench --bench spatial
//! ```
//!
//! | Variable | Default | Meaning |
//! |---|---|---|
//! | `BENCH_POINTS` | 10000000 | The rows of the table. The window holds 0.1% of them |
//! | `BENCH_ROUNDS` | 9 | The timed runs behind each median |

use std::num::NonZeroUsize;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_paimon::{PaimonCatalog, PaimonSession};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// Multiples of these, modulo 1, spread evenly over a square and lie far from the ones before them.
const STEPS: [f64; 2] = [0.754_877_666_246_692_7, 0.569_840_290_998_053_2];
const SIDE: f64 = 1000.0;
/// The least and greatest x, then y. Its area is a thousandth of the square's.
const WINDOW: [[f64; 2]; 2] = [[410.0, 450.0], [615.0, 640.0]];

/// The count of the points in the window, and the sum of their ids.
type Answer = [i64; 2];

#[tokio::main]
async fn main() -> ExitCode {
    // `cargo test --all-targets` runs this program too, without the flag.
    if !std::env::args().any(|arg| arg == "--bench") {
        return ExitCode::SUCCESS;
    }
    report().await.inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn report() -> Result<()> {
    let points = setting("BENCH_POINTS", 10_000_000)?;
    let rounds = setting("BENCH_ROUNDS", 9)?;
    let warehouse = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let sessions = [open(warehouse.path(), true).await?, open(warehouse.path(), false).await?];
    let ordering_seconds = load(&sessions[0], points).await?;

    let [[left, right], [low, high]] = WINDOW;
    let sql = format!(
        "SELECT count(*), sum(id) FROM points WHERE ST_Intersects(place, ST_MakeEnvelope({left}, {low}, {right}, {high}))"
    );
    let expected = expected(points);
    let mut times = [Vec::new(), Vec::new()];
    // Round 0 warms up. The sessions take turns, so that drift hits both alike.
    for round in 0..=rounds {
        for (session, times) in sessions.iter().zip(&mut times) {
            let start = Instant::now();
            let rows = session.sql(&sql).await?.collect().await?;
            times.extend((round > 0).then(|| start.elapsed().as_secs_f64()));
            check(
                "the scan",
                [0, 1].map(|column| rows[0].column(column).as_primitive::<Int64Type>().value(0)),
                expected,
            )?;
        }
    }
    let [pruned, unpruned] = times.map(median_millis);

    let build = if cfg!(debug_assertions) { "debug" } else { "release" };
    println!("{points} points, ordered in {ordering_seconds:.1} s, {} in the window.", expected[0]);
    println!("{} threads, {build} build, medians of {rounds} runs.\n", SessionConfig::new().target_partitions());
    println!("| Reader | Time (ms) | Times the pruned scan |\n|---|--:|--:|");
    let print = |reader: &str, millis: f64| println!("| {reader} | {millis:.1} | {:.1} |", millis / pruned);
    print("Pruned", pruned);
    print("Unpruned (goal: 20)", unpruned);
    let folder = warehouse.path().join("default.db/points/bucket-0");
    print("DuckDB spatial, same query", duckdb(&folder, &sql, rounds, expected)?);
    let with_box = format!("{sql} AND place && ST_MakeEnvelope({left}, {low}, {right}, {high})");
    print("DuckDB spatial, with its box operator added", duckdb(&folder, &with_box, rounds, expected)?);
    Ok(())
}

async fn open(warehouse: &Path, prunes: bool) -> Result<PaimonSession> {
    let config = SessionConfig::new().with_default_catalog_and_schema("paimon", "default").with_parquet_pruning(prunes);
    let context = SessionContext::new_with_config(config);
    context.register_catalog("paimon", Arc::new(PaimonCatalog::open(&warehouse.to_string_lossy()).await?));
    Ok(PaimonSession::new(context))
}

/// Returns the seconds that ordering took.
async fn load(session: &PaimonSession, points: usize) -> Result<f64> {
    let [x, y] = STEPS.map(|step| format!("(value * {step}) % 1.0 * {SIDE:?}"));
    session.sql("CREATE TABLE points (id BIGINT, place GEOMETRY(EPSG:3857))").await?;
    session.sql(&format!("INSERT INTO points SELECT value, ST_Point({x}, {y}) FROM range({points})")).await?;
    let start = Instant::now();
    session.sql("CALL sys.compact(table => 'points', order_strategy => 'hilbert', order_by => 'place')").await?;
    let seconds = start.elapsed().as_secs_f64();
    // Leaves only the ordered files in the folder, for DuckDB.
    session.sql("CALL sys.expire_snapshots(table => 'points', retain_max => 1)").await?;
    Ok(seconds)
}

fn expected(points: usize) -> Answer {
    let is_inside = |id: &i64| {
        STEPS.iter().zip(WINDOW).all(|(step, [low, high])| (low..=high).contains(&((*id as f64 * step) % 1.0 * SIDE)))
    };
    (0..points as i64).filter(is_inside).fold([0, 0], |[count, sum], id| [count + 1, sum + id])
}

fn check(reader: &str, answer: Answer, expected: Answer) -> Result<()> {
    if answer == expected { Ok(()) } else { exec_err!("{reader} returns {answer:?} instead of {expected:?}") }
}

fn duckdb(folder: &Path, sql: &str, rounds: usize, expected: Answer) -> Result<f64> {
    let threads = SessionConfig::new().target_partitions();
    let output = Command::new(format!("{ROOT}/tests/peers/run"))
        .args(["python", &format!("{ROOT}/benches/spatial/time_duckdb.py")])
        .args([&*folder.to_string_lossy(), sql, &rounds.to_string(), &threads.to_string()])
        .stderr(Stdio::inherit())
        .output()?;
    let runs: Vec<(f64, Answer)> =
        serde_json::from_slice(&output.stdout).map_err(|_| exec_datafusion_err!("DuckDB failed: {}", output.status))?;
    runs.iter().try_for_each(|(_, answer)| check("DuckDB", *answer, expected))?;
    Ok(median_millis(runs.into_iter().map(|(seconds, _)| seconds).collect()))
}

fn median_millis(mut seconds: Vec<f64>) -> f64 {
    seconds.sort_by(f64::total_cmp);
    (seconds[(seconds.len() - 1) / 2] + seconds[seconds.len() / 2]) * 1000.0 / 2.0
}

fn setting(name: &str, default: usize) -> Result<usize> {
    let Ok(text) = std::env::var(name) else { return Ok(default) };
    text.parse().map(NonZeroUsize::get).map_err(|_| exec_datafusion_err!("{name} cannot be {text:?}"))
}
