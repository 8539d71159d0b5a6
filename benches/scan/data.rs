//! Has Java Paimon write the benchmark's warehouse, once for each scale.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use datafusion::common::exec_err;
use datafusion::error::Result;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub fn warehouse(folder: &Path, scale: f64) -> Result<PathBuf> {
    let folder = std::path::absolute(folder)?;
    let (finished, scratch) = (folder.join(format!("lineitem-{scale}")), folder.join(format!("loading-{scale}")));
    if finished.exists() {
        return Ok(finished);
    }
    // An interrupted load leaves only this folder behind.
    if scratch.exists() {
        fs::remove_dir_all(&scratch)?;
    }
    fs::create_dir_all(&scratch)?;
    run_peer(&scratch, &["tpchgen-cli", "--tables=lineitem", &format!("--scale-factor={scale}")])?;
    // The peers' JVM is tuned for short runs, and this is a long one.
    let loader = format!("{ROOT}/benches/scan/Load.java");
    run_peer(&scratch, &["paimon-java", "-XX:TieredStopAtLevel=4", &loader, "warehouse", "./lineitem.tbl"])?;
    fs::rename(scratch.join("warehouse"), &finished)?;
    fs::remove_dir_all(scratch)?;
    Ok(finished)
}

fn run_peer(folder: &Path, args: &[&str]) -> Result<()> {
    let mut command = Command::new(format!("{ROOT}/tests/peers/run"));
    // Standard output is kept for the report.
    let status = command.args(args).current_dir(folder).stdout(std::io::stderr()).status()?;
    if status.success() { Ok(()) } else { exec_err!("tests/peers/run {} failed: {status}", args.join(" ")) }
}
