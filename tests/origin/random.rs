//! After random reads, writes and kills, every cached key equals its row.

use crate::rig::*;

fn run(settings: &[&str]) {
    let tally = crate::chaos::run(settings, 99, 5);
    assert!(tally.commands > 20 && tally.compared > 0, "{} commands, {} keys", tally.commands, tally.compared);
}

#[test]
fn with_write_through_alone() {
    run(&[]);
}

#[test]
fn with_write_through_and_the_binlog() {
    run(&[TABLE, KEYS]);
}

#[test]
fn with_write_behind_and_the_binlog() {
    run(&[BEHIND, TABLE]);
}
