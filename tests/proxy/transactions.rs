//! MULTI, EXEC and WATCH keep their meaning, whether a transaction arrives whole or a command at a time.

use std::thread;

use crate::rig::{Rig, Twins};
use crate::support::NO_TIMERS;

fn compare_whole_and_stepwise(twins: &Twins, transactions: &[&str]) {
    for protocol in [2, 3] {
        let mut pair = twins.pair(protocol);
        for commands in transactions {
            pair.pipeline(commands);
            pair.step(commands);
        }
    }
}

#[test]
fn mistakes_in_a_transaction_get_the_answers_of_redis() {
    compare_whole_and_stepwise(
        &Twins::start(),
        &[
            "MULTI; EXEC; EXEC; DISCARD",
            "MULTI; INCR n; NOSUCH; INCR n; EXEC; GET n",
            "MULTI; INCR n; GET; EXEC; GET n",
            "MULTI; INCR n; LPOP n; INCR n; EXEC",
            "MULTI; MULTI; INCR n; EXEC",
            "MULTI; WATCH n; INCR n; EXEC",
            "MULTI; INCR n; EXEC now; EXEC; GET n",
            "MULTI now; INCR n; EXEC",
            "MULTI; INCR n; DISCARD now; EXEC; GET n",
            "WATCH; MULTI; UNWATCH; INCR n; EXEC",
        ],
    );
}

#[test]
fn commands_that_the_proxy_would_answer_or_pin_are_queued_like_any_other() {
    let twins = Twins::prepared("SET k v");
    twins.proxy.warm(&mut twins.proxy.client(), "GET k");
    compare_whole_and_stepwise(
        &twins,
        &["MULTI; GET k; PING; ECHO a; MGET k; EXEC", "MULTI; BLPOP none 0; WAIT 0 0; PUBLISH c m; EXEC; GET k"],
    );
}

#[test]
fn a_command_refused_when_queued_aborts_its_transaction() {
    let twins = Twins::prepared("ACL SETUSER default resetkeys ~a*");
    compare_whole_and_stepwise(&twins, &["MULTI; INCR a; GET b; INCR a; EXEC; GET a"]);
    twins.run("CONFIG SET maxmemory 1");
    compare_whole_and_stepwise(&twins, &["MULTI; GET a; SET a 1; EXEC; GET a"]);
}

#[test]
fn a_user_that_may_not_exec_leaves_no_transaction_open_for_others() {
    let twins = Twins::prepared("ACL SETUSER default -exec");
    twins.pair(2).pipeline("MULTI; INCR n; EXEC");
    twins.pair(2).step("INCR n; GET n");
}

#[test]
fn an_open_transaction_takes_in_no_other_clients_commands() {
    let twins = Twins::start();
    let (mut slow, mut other) = (twins.pair(2), twins.pair(2));
    slow.pipeline("MULTI; INCR n");
    other.step("GET n; INCR n; MULTI; INCR n; EXEC");
    slow.pipeline("GET n; EXEC; GET n");
}

#[test]
fn the_transaction_of_a_client_that_left_never_runs() {
    let twins = Twins::start();
    twins.pair(2).step("WATCH j; MULTI; SET k abandoned");
    twins.run("SET j 1");
    for _ in 0..4 {
        twins.pair(2).step("EXEC; MULTI; GET k; EXEC");
    }
}

#[test]
fn a_watched_key_that_anyone_changes_aborts_the_transaction() {
    let twins = Twins::start();
    for protocol in [2, 3] {
        let (mut watcher, mut other) = (twins.pair(protocol), twins.pair(protocol));
        watcher.step("WATCH k");
        twins.run("INCR k");
        watcher.pipeline("MULTI; INCR n; EXEC; WATCH k");
        other.step("INCR k");
        watcher.step("MULTI; INCR n; EXEC; WATCH k; INCR k; MULTI; INCR n; EXEC");
        watcher.pipeline("INCR k; WATCH k; GET k; MULTI; INCR n; EXEC; GET n");
    }
}

#[test]
fn a_watch_survives_whatever_does_not_end_it_in_redis() {
    let twins = Twins::start();
    for between in ["EXEC", "DISCARD", "UNWATCH now", "BLPOP none 0.002", "SELECT 1", "HELLO 3", "AUTH default x"] {
        let mut pair = twins.pair(2);
        pair.context = between.into();
        pair.step(&format!("WATCH k; {between}"));
        twins.run("INCR k");
        pair.step("MULTI; INCR n; EXEC");
    }
}

#[test]
fn no_watch_survives_on_a_pooled_connection() {
    let twins = Twins::start();
    for ending in ["MULTI; DISCARD", "UNWATCH", "MULTI; EXEC", "MULTI; NOSUCH; EXEC", "RESET"] {
        let mut first = twins.pair(2);
        first.step(&format!("WATCH k; {ending}"));
        twins.run("INCR k");
        for pair in [&mut twins.pair(2), &mut twins.pair(2), &mut first] {
            pair.step("MULTI; SET j 1; EXEC");
        }
    }
}

#[test]
fn reads_hit_again_once_the_watch_has_ended() {
    let rig = Rig::start(NO_TIMERS);
    let mut client = rig.reader_of("k");
    client.run("WATCH j; MULTI; SET j 1; EXEC");
    assert_eq!(rig.reaching_redis(&mut client, "GET k", 5), 0);
}

#[test]
fn optimistic_increments_of_a_warm_counter_are_never_lost() {
    let rig = Rig::start("");
    rig.redis.run("SET n 0");
    rig.proxy.warm(&mut rig.client(), "GET n");
    thread::scope(|scope| {
        for mut client in [rig.client(), rig.client(), rig.client(), rig.redis.client()] {
            scope.spawn(move || {
                let mut done = 0;
                while done < 40 {
                    let next = client.pipeline(["GET n", "GET n", "WATCH n", "GET n"])[3].int() + 1;
                    done += u32::from(client.pipeline(["MULTI", &format!("SET n {next}"), "EXEC"])[2] == "[OK]");
                }
            });
        }
    });
    assert_eq!(rig.redis.call("GET n"), "160");
}
