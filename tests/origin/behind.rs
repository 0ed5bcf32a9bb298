//! Write-behind.

use crate::postgres::Postgres;
use crate::rig::*;
use crate::support::{Launch, Proxy, Redis, await_reply, eventually, sleep_ms};

const JOURNAL: &str = "XLEN nearcache:{default}:journal";

fn await_drained(redis: &Redis) {
    eventually("the journal is empty", || redis.call(JOURNAL).int() == 0);
    assert_eq!(redis.call("EXISTS nearcache:{default}:pending").int(), 0);
}

#[test]
fn acknowledged_writes_outlive_every_process_and_arrive_in_order() {
    let rig = Rig::new(&[USERS, WRITE, BEHIND]);
    let proxy = rig.proxy();
    let writes =
        ["a", "b", "last"].into_iter().flat_map(|value| (1..=200).map(move |id| format!("SET user:{id} {value}")));
    assert!(proxy.client().pipeline(writes).iter().all(|reply| *reply == "OK"));
    drop(proxy);
    assert_eq!(rig.db.statements(), 0);
    let mut blocker = rig.db.session();
    blocker.sql("BEGIN; SELECT * FROM users WHERE id = 150 FOR UPDATE");
    let doomed = rig.worker();
    eventually("the worker is stuck in a batch", || rig.db.connections("info LIKE 'UPDATE%' AND time > 0") == 1);
    drop(doomed);
    drop(blocker);
    let _worker = rig.worker();
    await_drained(&rig.redis);
    assert_eq!(rig.db.sql("SELECT COUNT(*) FROM users WHERE name = 'last'"), "200");
}

#[test]
fn a_key_that_is_evicted_before_its_write_is_applied_does_not_read_back_old() {
    let journal = Redis::start();
    let rig = Rig::new(&[&format!("[journal]\nurl = '{}'\n", journal.port.url()), USERS, WRITE, DELETE, BEHIND]);
    rig.redis.run("CONFIG SET maxmemory 100mb; CONFIG SET maxmemory-policy allkeys-lru");
    let proxy = rig.proxy();
    let mut client = proxy.client();
    cache(&proxy, &mut client, "user:1", "n1");
    client.run("SET user:1 first; SET user:1 new; DEL user:2");
    assert_eq!(client.call("GET user:1"), "new");
    rig.redis.run("FLUSHALL");
    assert_eq!(client.call("GET user:1"), "new");
    assert_nil(&mut client, "user:2");
    let _worker = rig.worker();
    await_drained(&journal);
    assert_eq!(rig.db.sql("SELECT name FROM users WHERE id <= 2"), "new");
}

#[test]
fn a_write_is_refused_where_the_journal_could_be_evicted_or_is_full() {
    let rig = Rig::new(&["[journal]\nmax_writes = 2\n", USERS, WRITE, BEHIND]);
    rig.redis.run("CONFIG SET maxmemory 100mb; CONFIG SET maxmemory-policy allkeys-lfu");
    let proxy = rig.proxy();
    let mut client = proxy.client();
    assert_refused(client.call("SET user:1 x"), "allkeys-lfu could evict the journal");
    for command in ["sync", "doctor"] {
        let (succeeded, output) = rig.finish(&[command]);
        assert!(!succeeded && output.contains("could evict the journal"), "{output}");
    }
    rig.redis.run("CONFIG SET maxmemory-policy volatile-lru");
    client.run("SET user:1 a; SET user:1 b");
    assert_refused(client.call("SET user:1 c"), "journal is full");
    assert_eq!(client.call("GET user:1"), "b");
}

#[test]
fn a_write_that_postgres_refuses_becomes_a_dead_letter_and_holds_up_no_other() {
    let (db, redis) = (Postgres::start(None), Redis::start());
    let config = [&db.config(), PATIENT, USERS, WRITE, BEHIND].concat();
    let proxy = Proxy::start(&redis.port, &config);
    let mut client = proxy.client();
    client.run(
        "SET user:1 good; SET user:1 far-too-long-for-its-column; SET user:999 x; SET user:abc x; SET user:2 fine",
    );
    let worker = Launch::new(&config).worker(&redis.port.url());
    await_drained(&redis);
    assert_eq!(db.sql("SELECT name FROM users WHERE id <= 2 ORDER BY id"), "good\nfine");
    await_reply(&mut client, "GET user:1", "good");
    await_nil(&mut client, "user:999");
    let dead = format!("{:?}", redis.call("XRANGE nearcache:{default}:dead - +"));
    assert!(["far-too-long", "too long", "user:999", "changed no row"].iter().all(|it| dead.contains(it)), "{dead}");
    eventually("the dead letters are counted", || worker.metric("journal_dead_letters") == 3);
}

#[test]
fn writes_wait_out_a_failing_database_and_repeated_ones_merge() {
    let rig = Rig::new(&[USERS, WRITE, BEHIND]);
    rig.db.sql("RENAME TABLE users TO away");
    let proxy = rig.proxy();
    proxy.client().pipeline((1..=100).map(|count| format!("SET user:1 {count}")));
    let worker = rig.worker();
    eventually("the wait shows", || {
        worker.metric("journal_length") == 100 && worker.metric("journal_lag_seconds") >= 1
    });
    assert!(worker.metric("journal_writes_total{outcome=\"retried\"}") > 0);
    let before = rig.db.statements();
    rig.db.sql("RENAME TABLE away TO users");
    await_drained(&rig.redis);
    assert_eq!(rig.db.sql("SELECT name FROM users WHERE id = 1"), "100");
    // Two statements for the write that was being tried, and two for all the rest.
    assert_eq!((rig.db.statements() - before, worker.metric("journal_dead_letters")), (4, 0));
}

#[test]
fn a_backlog_of_one_rule_holds_up_no_other_and_keeps_its_order() {
    let others = [USERS, WRITE, DELETE, BEHIND].concat().replace("user", "other");
    let rig = Rig::new(&[USERS, WRITE, BEHIND, &others]);
    rig.db.sql("CREATE TABLE away AS SELECT * FROM users");
    let (worker, proxy) = (rig.worker(), rig.proxy());
    let mut client = proxy.client();
    for value in ["a", "b", "last"] {
        client.pipeline((1..=200).map(|id| format!("SET other:{id} {value}")));
        client.run(&format!("SET user:1 {value}"));
        eventually("the working rule goes on", || rig.db.sql("SELECT name FROM users WHERE id = 1") == value);
    }
    client.run("DEL other:200");
    rig.db.sql("RENAME TABLE away TO others");
    await_drained(&rig.redis);
    assert_eq!(rig.db.sql("SELECT COUNT(*) FROM others WHERE name = 'last'"), "199");
    assert_eq!(worker.metric("journal_dead_letters"), 0);
}

#[test]
fn a_leader_that_was_paused_cannot_put_an_old_write_over_a_newer() {
    let rig = Rig::new(&["timeout = '2s'\nidle_timeout = '1s'\n", USERS, WRITE, BEHIND]);
    let (proxy, mut blocker) = (rig.proxy(), rig.db.session());
    blocker.sql("LOCK TABLES users WRITE");
    proxy.client().run("SET user:1 old");
    let paused = rig.worker();
    eventually("the worker has the write", || rig.db.connections("state LIKE '%metadata lock'") == 1);
    paused.process.pause();
    drop(blocker);
    proxy.client().run("SET user:1 new");
    let _successor = rig.worker();
    await_drained(&rig.redis);
    paused.process.resume();
    paused.process.await_log("no longer leading");
    assert_eq!(rig.db.sql("SELECT name FROM users WHERE id = 1 FOR UPDATE"), "new");
}

#[test]
fn a_write_that_keeps_failing_where_others_succeed_holds_up_only_its_key_and_then_becomes_a_dead_letter() {
    let rig = Rig::new(&[USERS, "write = 'REPLACE INTO users VALUES (:id, :value)'\n", BEHIND]);
    // A row without a partition gets the SQLSTATE that passing faults have too.
    rig.db.sql("ALTER TABLE users PARTITION BY RANGE (id) (PARTITION p VALUES LESS THAN (500))");
    let (worker, proxy) = (rig.worker(), rig.proxy());
    let mut client = proxy.client();
    client.run("SET user:900 homeless; SET user:1 passes");
    eventually("the other write is applied", || rig.db.sql("SELECT name FROM users WHERE id = 1") == "passes");
    assert_eq!(client.call("GET user:900"), "homeless");
    eventually("it is a dead letter", || {
        client.run("SET user:2 more");
        sleep_ms(50);
        worker.metric("journal_dead_letters") == 1
    });
    await_drained(&rig.redis);
    await_nil(&mut client, "user:900");
}

#[test]
fn a_write_under_a_rule_that_the_worker_lacks_waits_until_it_reloads() {
    let rig = Rig::new(&[USERS, WRITE, BEHIND]);
    let (worker, newer) = (rig.worker(), rig.config.clone() + DELETE);
    let proxy = Proxy::start(&rig.redis.port, &newer);
    proxy.client().run("DEL user:1; SET user:2 passes");
    eventually("only the DEL waits", || rig.redis.call(JOURNAL).int() == 1);
    worker.process.await_log("no query for a write");
    worker.replace_file("nearcache.toml", &newer);
    await_drained(&rig.redis);
    assert_eq!(rig.db.sql("SELECT name FROM users WHERE id <= 2"), "passes");
}
