//! Measures the binlog's freshness and throughput, and runs a long random test. Linux only, and it needs MariaDB.
//! `MYSQL_SERVER` names a mysqld to use instead. `cargo bench --bench origin -- --help` lists the arguments.

#![allow(dead_code, unused_imports, reason = "each binary uses a part of the harness")]

#[path = "../../tests/origin/chaos.rs"]
mod chaos;
#[path = "../../tests/origin/mysql.rs"]
mod mysql;
#[path = "../../tests/origin/rig.rs"]
mod rig;
#[path = "../../tests/support/mod.rs"]
mod support;

mod bulk;
mod freshness;

use clap::{Parser, ValueEnum};

use self::rig::{BEHIND, KEYS, TABLE};

#[derive(Parser)]
struct Arguments {
    #[arg(default_values = ["freshness", "bulk", "random"])]
    measurements: Vec<Measurement>,
    /// How long `freshness` runs.
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: u64,
    /// How many rows `bulk` updates, after a tenth as many.
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(10..=100_000_000))]
    rows: u64,
    /// How many processes `random` kills under each kind of rule.
    #[arg(long, default_value_t = 30)]
    kills: u32,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, ValueEnum)]
enum Measurement {
    Freshness,
    Bulk,
    Random,
}

fn main() {
    let Arguments { measurements, seconds, rows, kills, seed, .. } = Arguments::parse();
    for measurement in measurements {
        match measurement {
            Measurement::Freshness => freshness::report(seconds),
            Measurement::Bulk => bulk::report(rows),
            Measurement::Random => random(kills, seed),
        }
    }
}

fn random(kills: u32, seed: u64) {
    let kinds: [(_, &[_]); 4] = [
        ("write-through", &[]),
        ("write-through, binlog and filter", &[TABLE, KEYS]),
        ("write-behind", &[BEHIND]),
        ("write-behind, binlog and filter", &[BEHIND, TABLE, KEYS]),
    ];
    for (name, settings) in kinds {
        let chaos::Tally { commands, compared } = chaos::run(settings, seed, kills);
        println!("random, {name}: {commands} commands and {kills} kills; all {compared} cached keys equal their rows");
    }
}
