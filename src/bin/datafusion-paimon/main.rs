//! The shell: `datafusion-cli` with a Paimon warehouse as its default catalog.

mod args;
mod context;
mod prompt;
mod publish;
mod script;
mod shell;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::Parser;
use datafusion::error::Result;

use crate::args::{Args, Subcommand};
use crate::shell::{Shell, is_closed_pipe, report};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Deeply nested SQL recurses in the planner.
const STACK_BYTES: usize = 16 << 20;

fn main() -> ExitCode {
    let args = Args::parse();
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build();
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(run(args))) {
        Ok(code) => code,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            report(&error);
            ExitCode::FAILURE
        }
    }
}

async fn run(args: Args) -> Result<ExitCode> {
    if let Some(Subcommand::Publish(publish)) = &args.subcommand {
        return publish::run(publish).await;
    }
    let mut shell = Shell::new(&args).await?;
    if args.file.is_empty() && args.command.is_empty() {
        for file in args.startup_files() {
            shell.run_file(&file).await?;
        }
        if std::io::stdin().is_terminal() {
            prompt::interact(&mut shell).await?;
        } else {
            shell.run_script(&std::io::read_to_string(std::io::stdin())?).await?;
        }
    }
    for file in &args.file {
        shell.run_file(file).await?;
    }
    for command in &args.command {
        shell.run_script(command).await?;
    }
    Ok(ExitCode::SUCCESS)
}
