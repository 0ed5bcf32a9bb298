//! The command line.

use std::io::IsTerminal;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use clap::{Parser, Subcommand};
use nearcache::admin::doctor;
use nearcache::config::{Config, Flags, Format, Log};
use nearcache::origin::Origin;
use nearcache::sync::warm;
use nearcache::upstream::Dialer;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A sidecar caching proxy for Redis and Valkey. Without a command, it runs the proxy.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    flags: Flags,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Check the settings, without connecting to anything
    Check,
    /// Examine the upstream and a running sidecar, and say what to do about each problem
    Doctor,
    /// Run the worker that follows the binlog, drains the write-behind journal, builds filters and warms on schedule
    Sync,
    /// Load from the database the keys that Redis lacks
    Warm {
        /// The `match` of one rule [default: every rule with a `keys` query]
        rule: Option<String>,
    },
}

fn main() -> ExitCode {
    run(Arguments::parse()).unwrap_or_else(|error| {
        eprintln!("nearcache: {error:#}");
        ExitCode::FAILURE
    })
}

#[tokio::main(flavor = "current_thread")]
async fn run(arguments: Arguments) -> Result<ExitCode> {
    let config = Config::from_process(&arguments.flags)?;
    match arguments.command {
        Some(Command::Check) => {
            Dialer::new(&config.upstream, Arc::default())?;
            println!("The settings are valid.");
        }
        Some(Command::Doctor) => {
            return Ok(if doctor::run(&config).await { ExitCode::SUCCESS } else { ExitCode::FAILURE });
        }
        Some(Command::Sync) => {
            start_logging(&config.log);
            nearcache::app::sync::run(config, arguments.flags).await?;
        }
        Some(Command::Warm { rule }) => warm::command(&*Origin::start(config)?, rule.as_deref()).await?,
        None => {
            start_logging(&config.log);
            nearcache::app::run(config, arguments.flags).await?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn start_logging(log: &Log) {
    let logger = tracing_subscriber::fmt().with_max_level(log.level).with_writer(std::io::stderr).with_target(false);
    match log.format {
        Format::Text => logger.with_ansi(std::io::stderr().is_terminal()).init(),
        Format::Json => logger.json().flatten_event(true).init(),
    }
}
