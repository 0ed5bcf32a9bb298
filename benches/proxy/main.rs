//! Runs nearcache beside direct Redis, twemproxy and Predixy in interleaved rounds, and prints Markdown tables.
//! Linux only: it reads /proc and pins with taskset. `cargo bench --bench proxy -- --help` lists the arguments.

#[allow(dead_code, unused_imports, reason = "each binary uses a part of the harness")]
#[path = "../../tests/support/mod.rs"]
mod support;

mod cores;
mod load;
mod memory;
mod peers;
mod ratio;
mod shape;
mod shapes;
mod speed;
mod stage;
mod summary;
mod workload;

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use cores::Cores;
use shape::Shape;

/// Needs nutcracker (twemproxy) on the path. REDIS_SERVER names the server, and PREDIXY a Predixy binary to include.
#[derive(Parser)]
struct Arguments {
    /// `all` for every shape, or else parts of names: a shape runs if its name contains any of them.
    filters: Vec<String>,
    /// Prints the names of the chosen shapes, and runs nothing.
    #[arg(long)]
    list: bool,
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..))]
    rounds: u64,
    /// How long each server is loaded in each round.
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u64).range(1..))]
    round_ms: u64,
    /// Writes an SVG chart of the ratios to Predixy there.
    #[arg(long)]
    chart: Option<PathBuf>,
    /// One tiny round on few keys, which shows that the shapes run and measures nothing.
    #[arg(long)]
    smoke: bool,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

/// What holds for every shape of one run.
pub struct Plan {
    rounds: u64,
    round: Duration,
    settling: Duration,
    most_keys: u64,
    predixy: Option<PathBuf>,
    chart: Option<PathBuf>,
    cores: Cores,
}

impl Arguments {
    fn choose(&self, mut shapes: Vec<Shape>) -> Vec<Shape> {
        shapes.retain(|shape| match &self.filters[..] {
            [] => shape.by_default,
            filters => filters.iter().any(|filter| filter == "all" || shape.name.contains(filter)),
        });
        shapes
    }
}

fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    let chosen = [shapes::speed(), shapes::memory(), shapes::hit_ratio()].map(|shapes| arguments.choose(shapes));
    anyhow::ensure!(chosen.iter().flatten().count() > 0, "no shape has such a name; `all --list` shows them");
    if arguments.list {
        chosen.iter().flatten().for_each(|shape| println!("{}", shape.name));
        return Ok(());
    }
    let (rounds, round_ms, settling_ms, most_keys) =
        if arguments.smoke { (1, 10, 10, 100) } else { (arguments.rounds, arguments.round_ms, 3000, u64::MAX) };
    let [round, settling] = [round_ms, settling_ms].map(Duration::from_millis);
    // Children inherit the limit, and 2,000 connections pass the usual one.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let predixy = std::env::var_os("PREDIXY").map(std::path::absolute).transpose()?;
    let plan = Plan { rounds, round, settling, most_keys, predixy, chart: arguments.chart, cores: Cores::claim() };
    let version = support::Redis::start().info("redis_version");
    println!("Redis {version}, {} cores; medians of {rounds} rounds of {round_ms} ms.", plan.cores.count());
    for (report, shapes) in [speed::report, memory::report, ratio::report].iter().zip(&chosen) {
        report(&plan, shapes);
    }
    Ok(())
}

fn print_header(columns: &[&str]) {
    println!();
    print_row(columns);
    println!("|{}", "---|".repeat(columns.len()));
}

fn print_row<S: std::borrow::Borrow<str>>(cells: &[S]) {
    println!("| {} |", cells.join(" | "));
}
