//! Runs the `sync` subcommand: it calls the library's `sync`, prints the report and chooses the exit code.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use datafusion::error::Result;
use datafusion_paimon::sync::{Status, SyncOptions, TableOutcome, sync};

use crate::args::spell_as_flag;
use crate::warehouse::WarehouseArgs;

/// The exit code for drift. Flags that cannot be parsed give 2.
const DRIFT: u8 = 3;

/// Create and alter tables to match a file of CREATE TABLE statements.
///
/// Exits with 0 if every table matches afterwards, 3 if some still differ, and 1 if any failed or is blocked.
#[derive(Debug, clap::Args)]
pub struct SyncArgs {
    #[command(flatten)]
    warehouse: WarehouseArgs,

    /// The file of CREATE TABLE statements
    #[arg(value_name = "SCHEMA.SQL")]
    file: PathBuf,

    /// Print the plan, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Drop the columns that are not declared
    #[arg(long)]
    allow_drop: bool,

    /// How the report is printed
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub async fn run(args: &SyncArgs) -> Result<ExitCode> {
    let script = crate::script::read(&args.file)?;
    let mut options = SyncOptions::default();
    options.dry_run = args.dry_run;
    options.allow_drop = args.allow_drop;
    options.spell_option = Some(spell_as_flag);
    let tables = sync(&args.warehouse.session(None).await?, &script, &options).await?;
    let report = match args.format {
        Format::Text => tables.iter().map(describe).collect(),
        Format::Json => format!("{:#}\n", serde_json::json!({"tables": tables})),
    };
    // The exit code matters more than a reader that has gone.
    let _ = io::stdout().write_all(report.as_bytes());
    Ok(if tables.iter().any(|table| table.status.is_failure()) {
        ExitCode::FAILURE
    } else if tables.iter().any(|table| table.status == Status::Drift) {
        ExitCode::from(DRIFT)
    } else {
        ExitCode::SUCCESS
    })
}

fn describe(outcome: &TableOutcome) -> String {
    let changes = outcome.changes.iter().map(|change| format!("  {:8}  {}\n", change.disposition, change.description));
    let error = outcome.error.iter().map(|error| format!("  error     {error}\n"));
    format!("{}: {}\n{}", outcome.table, outcome.status, changes.chain(error).collect::<String>())
}
