//! Commands that wait hold up their own client and nobody else.

use crate::rig::Rig;
use crate::support::{Proxy, Redis, assert_error, eventually, sleep_ms};

#[test]
fn each_blocking_command_waits_for_its_data_while_others_are_served() {
    let cases = [
        ("BLPOP q 0", "RPUSH q a", "[q a]"),
        ("BRPOP none q 0", "RPUSH q a", "[q a]"),
        ("BLMOVE q done LEFT LEFT 0", "RPUSH q a", "a"),
        ("BRPOPLPUSH q done 0", "RPUSH q a", "a"),
        ("BLMPOP 0 1 q LEFT", "RPUSH q a", "[q [a]]"),
        ("BZPOPMIN z 0", "ZADD z 1 a", "[z a 1]"),
        ("BZMPOP 0 1 z MAX", "ZADD z 1 a", "[z [[a 1]]]"),
        ("XREAD BLOCK 0 STREAMS x $", "XADD x 1-0 f 1", "[[x [[1-0 [f 1]]]]]"),
        ("XREADGROUP GROUP g c block 0 STREAMS y >", "XADD y 1-0 f 1", "[[y [[1-0 [f 1]]]]]"),
    ];
    let rig = Rig::start("");
    rig.redis.run("XGROUP CREATE y g $ MKSTREAM");
    let (mut worker, mut producer) = (rig.client(), rig.client());
    for (pop, push, expected) in cases {
        worker.send(pop);
        rig.redis.await_blocked(1);
        producer.run(push);
        assert_eq!(worker.read(), expected, "{pop}");
    }
}

#[test]
fn a_blocked_client_outlasts_every_timeout_of_the_proxy() {
    let rig = Rig::start(
        "[upstream]\ntimeout = '500ms'\nconnect_timeout = '500ms'\n[cache]\nmax_age = '100ms'\nmax_staleness = '100ms'",
    );
    let (mut worker, mut subscriber) = (rig.client(), rig.client());
    subscriber.run("SUBSCRIBE c");
    worker.send("BRPOP q 0");
    rig.redis.await_blocked(1);
    sleep_ms(1500);
    rig.redis.run("RPUSH q job; PUBLISH c m");
    assert_eq!([worker.read(), subscriber.read()], ["[q job]", "[message c m]"]);
}

#[test]
fn commands_around_a_blocking_one_keep_their_order() {
    let rig = Rig::start("");
    let mut worker = rig.reader_of("k");
    worker.send_all(["RPUSH q first", "BLPOP q 0", "BLPOP q 0", "GET k", "INCR n"]);
    assert_eq!(worker.read_many(2), ["1", "[q first]"]);
    rig.redis.await_blocked(1);
    worker.assert_silent();
    assert_eq!(rig.redis.call("GET n"), "(nil)");
    rig.redis.run("SET k new; RPUSH q second");
    assert_eq!(worker.read_many(3), ["[q second]", "new", "1"]);
}

#[test]
fn a_client_that_leaves_while_blocked_takes_no_job_with_it() {
    let rig = Rig::start("");
    for commands in [&["BLPOP q 0"][..], &["BLPOP q 0", "GET k"]] {
        let mut worker = rig.client();
        worker.send_all(commands);
        rig.redis.await_blocked(1);
        drop(worker);
        rig.redis.await_blocked(0);
        rig.redis.run("RPUSH q job");
        assert_eq!(rig.client().call("BLPOP q 0"), "[q job]");
    }
}

#[test]
fn many_blocked_workers_each_get_one_job_in_the_order_they_came() {
    let redis = Redis::start();
    let proxy = Proxy::start(&redis.port, "");
    let block = |count| {
        let mut worker = proxy.client();
        worker.send("BLPOP q 0");
        redis.await_blocked(count);
        worker
    };
    let mut workers: Vec<_> = (1..=100).map(block).collect();
    proxy.client().pipeline((0..100).map(|job| format!("RPUSH q {job}")));
    for (job, worker) in workers.iter_mut().enumerate() {
        assert_eq!(worker.read().to_string(), format!("[q {job}]"));
    }
}

#[test]
fn a_queue_worker_does_not_open_a_connection_for_each_job() {
    let rig = Rig::start("");
    let mut worker = rig.client();
    let accepted = || rig.redis.info("total_connections_received").parse::<u32>().unwrap();
    let before = accepted();
    for _ in 0..50 {
        worker.run("RPUSH q job; BLPOP q 0; GET k");
    }
    assert!(accepted() - before <= 3);
}

#[test]
fn script_kill_does_not_queue_behind_its_script() {
    let rig = Rig::start("");
    rig.redis.run("CONFIG SET busy-reply-threshold 10");
    for select in ["SELECT 0", "SELECT 3"] {
        let (mut runner, mut killer) = (rig.client(), rig.client());
        runner.run(select);
        killer.run(select);
        runner.send(["EVAL", "while true do end", "0"]);
        eventually("the script runs", || rig.redis.call("PING").is_error("BUSY"));
        assert_eq!(killer.call("SCRIPT KILL"), "OK", "after {select}");
        assert_error(runner.read(), "ERR Script killed");
    }
}

#[test]
fn wait_counts_a_replica_only_once_it_has_the_clients_writes() {
    let master = Redis::start();
    let replica = Redis::replica_of(&master);
    let proxy = Proxy::start(&master.port, "");
    let (mut writer, mut other) = (proxy.client(), proxy.client());
    for write in ["SET k 1", "MULTI; SET k 2; EXEC", "WATCH k; MULTI; SET k 3; EXEC", "SELECT 1; SET k 4; SELECT 0"] {
        writer.run("SET j 1");
        assert_eq!(writer.call("WAIT 1 0"), "1");
        replica.process.pause();
        writer.run(write);
        assert_eq!(writer.call("WAIT 1 30"), "0", "after {write}");
        writer.send("WAIT 1 0");
        writer.assert_silent();
        other.run("INCR n");
        replica.process.resume();
        assert_eq!(writer.read(), "1");
    }
    assert_eq!(replica.call("GET k"), "3");
}

#[test]
fn wait_pipelined_behind_a_write_judges_that_write() {
    let master = Redis::start();
    let replica = Redis::replica_of(&master);
    let proxy = Proxy::start(&master.port, "");
    let mut client = proxy.client();
    assert_eq!(client.pipeline(["SET k 1", "WAIT 1 0", "GET k"]), ["OK", "1", "1"]);
    replica.process.pause();
    assert_eq!(client.pipeline(["SET k 2", "WAIT 1 30", "GET k"]), ["OK", "0", "2"]);
    for mistake in ["WAIT", "WAIT x 0", "WAIT 1 -1", "WAIT 1 x"] {
        assert_eq!(client.call(mistake), master.call(mistake), "{mistake}");
    }
}
