//! Write-through.

use crate::postgres::Postgres;
use crate::rig::*;
use crate::support::{Cluster, Proxy, Redis, assert_error, eventually};

fn writes_reach_the_row_first(proxy: &Proxy, redis: &Redis, sql: impl Fn(&str) -> String) {
    let (mut client, row) = (proxy.client(), || sql("SELECT name FROM users WHERE id = 1"));
    cache(proxy, &mut client, "user:1", "n1");
    for value in ["it's'; --", "same", "same"] {
        assert_eq!(client.call(["SET", "user:1", value]), "OK");
        assert_eq!((row(), redis.call("GET user:1").text()), (value.into(), value.into()));
        cache(proxy, &mut client, "user:1", value);
    }
    assert_refused(client.call(["SET", "user:1", &"x".repeat(21)]), "too long");
    assert_refused(client.call("SET user:999 x"), "changed no row");
    assert_refused(client.call("SET user:01 x"), "changed no row");
    assert_eq!((row(), redis.call("GET user:1").text()), ("same".into(), "same".into()));
    assert_nil(&mut client, "user:999");
    assert_eq!(client.call("DEL user:1").int(), 1);
    assert_refused(client.call("UNLINK user:1"), "changed no row");
    assert_eq!(row(), "");
    assert_nil(&mut client, "user:1");

    cache(proxy, &mut client, "user:2", "n2");
    sql("DELETE FROM users WHERE id = 2");
    assert_refused(client.call("DEL user:2"), "changed no row");
    assert_nil(&mut client, "user:2");
}

#[test]
fn set_and_del_change_mysql_first_and_a_failure_changes_nothing() {
    let rig = Rig::new(&[USERS, WRITE, DELETE]);
    writes_reach_the_row_first(&rig.proxy(), &rig.redis, |sql| rig.db.sql(sql));
}

#[test]
fn set_and_del_change_postgres_first_and_a_failure_changes_nothing() {
    let (db, redis) = (Postgres::start(None), Redis::start());
    let proxy = Proxy::start(&redis.port, &[&db.config(), PATIENT, USERS, WRITE, DELETE].concat());
    writes_reach_the_row_first(&proxy, &redis, |sql| db.sql(sql));
}

#[test]
fn the_cache_gets_what_the_database_kept_and_an_upsert_cannot_use_another_spelling() {
    let upsert = "write = 'INSERT INTO users VALUES (:id, UPPER(:value)) ON DUPLICATE KEY UPDATE name = UPPER(:value)'";
    let rig = Rig::new(&[USERS, upsert]);
    let proxy = rig.proxy();
    let mut client = proxy.client();
    assert_nil(&mut client, "user:900");
    client.run("SET user:900 new");
    cache(&proxy, &mut client, "user:900", "NEW");
    assert_refused(client.call("SET user:0900 other"), "changed no row");
    assert_eq!(rig.db.sql("SELECT name FROM users WHERE id = 900"), "NEW");
}

#[test]
fn a_write_that_cannot_be_carried_is_an_error_and_aborts_its_transaction() {
    let rig = Rig::new(&[USERS, WRITE]);
    let proxy = rig.proxy();
    let mut client = proxy.client();
    cache(&proxy, &mut client, "user:1", "n1");
    let writes = [
        "APPEND user:1 x",
        "SET user:1 x NX",
        "SETEX user:1 9 x",
        "MSET a b user:1 x",
        "DEL user:1",
        "RENAME a user:1",
    ];
    for write in writes.into_iter().chain(["INCR user:2", "GETDEL user:1", "EVAL return 1 user:1"]) {
        assert_refused(client.call(write), "stands for a row");
    }
    let replies = client.pipeline(["MULTI", "SET a b", "SET user:1 x", "EXEC"]);
    assert!(replies[2].is_error("ERR nearcache") && replies[3].is_error("EXECABORT"), "{replies:?}");
    assert_eq!((rig.redis.call("GET user:1").text(), rig.redis.call("EXISTS a user:2").int()), ("n1".into(), 0));
    assert_eq!(client.call("STRLEN user:1").int(), 2);
    client.run("SELECT 1; SET user:1 elsewhere");
    assert_eq!(rig.db.sql("SELECT name FROM users WHERE id = 1"), "n1");
}

#[test]
fn a_transaction_that_selects_the_rows_database_cannot_write_past_it() {
    let rig = Rig::new(&[USERS, WRITE]);
    let proxy = rig.proxy();
    let replies = proxy.client().pipeline(["SELECT 1", "MULTI", "SELECT 0", "SET user:1 x", "EXEC"]);
    assert!(replies[3].is_error("ERR nearcache") && replies[4].is_error("EXECABORT"), "{replies:?}");
    assert_eq!(proxy.client().call("GET user:1"), "n1");
}

#[test]
fn a_client_without_replies_is_closed_rather_than_let_past_the_database() {
    let rig = Rig::new(&[USERS, WRITE]);
    let proxy = rig.proxy();
    for (database, command) in [(0, "SET user:1 x"), (0, "GET user:1"), (1, "SET user:1 x")] {
        let mut client = proxy.client();
        client.run(&format!("SELECT {database}"));
        client.send_all(["CLIENT REPLY OFF", "SELECT 0", "INCR before", command, "INCR after"]);
        assert!(client.read_to_close().starts_with("-ERR nearcache: this key stands for a row"));
    }
    assert_eq!((rig.redis.call("GET before").text(), rig.redis.call("EXISTS user:1 after").int()), ("3".into(), 0));
    let mut elsewhere = proxy.client();
    elsewhere.run("SELECT 1");
    elsewhere.send_all(["CLIENT REPLY SKIP", "SET user:1 x"]);
    assert_eq!(elsewhere.call("GET user:1"), "x");
}

#[test]
fn a_shard_channel_may_bear_the_name_of_a_row() {
    let rig = Rig::new(&[USERS, WRITE]);
    let proxy = rig.proxy();
    let mut subscriber = proxy.client();
    subscriber.run("SSUBSCRIBE user:1");
    assert_eq!(proxy.client().call("SPUBLISH user:1 changed"), "1");
}

#[test]
fn a_client_that_may_not_write_a_key_cannot_write_its_row() {
    let rig = Rig::new(&[USERS, WRITE, DELETE]);
    rig.redis.run("ACL SETUSER one on >pw ~user:1 +get +set +pttl +@connection");
    let proxy = rig.proxy();
    let mut client = proxy.client();
    client.run("AUTH one pw; SET user:1 mine");
    assert_error(client.call("SET user:2 theirs"), "NOPERM");
    assert_error(client.call("DEL user:1"), "NOPERM");
    assert_eq!(rig.db.sql("SELECT name FROM users WHERE id <= 2 ORDER BY id"), "mine\nn2");
    cache(&proxy, &mut client, "user:1", "mine");
    client.run("SET user:1 again");
    assert_eq!(client.call("GET user:1"), "again");
}

#[test]
fn concurrent_writers_and_readers_leave_the_cache_and_the_database_agreeing() {
    let rig = Rig::new(&[USERS, WRITE]);
    let proxies = [rig.proxy(), rig.proxy()];
    let mut clients: Vec<_> = (0..6).map(|index| proxies[index % 2].client()).collect();
    for round in 0..40 {
        for (index, client) in clients.iter_mut().enumerate() {
            client.send(if index < 4 { format!("SET user:1 {round}-{index}") } else { "GET user:1".into() });
        }
        clients.iter_mut().for_each(|client| assert!(!client.read().is_error("")));
        let (cached, row) = (rig.redis.call("GET user:1"), rig.db.sql("SELECT name FROM users WHERE id = 1"));
        assert!(cached.raw() == b"$-1\r\n" || cached.text() == row, "{cached:?} is cached, but the row has {row}");
    }
}

#[test]
fn a_sidecar_that_dies_during_a_commit_leaves_no_old_value() {
    let rig = Rig::on(crate::mysql::MySql::mariadb(&[]), &["timeout = '2s'\n", USERS, WRITE]);
    let (doomed, other) = (rig.proxy(), rig.proxy());
    let (mut writer, mut reader) = (doomed.client(), other.client());
    cache(&other, &mut reader, "user:1", "n1");
    // A commit now waits a second for another to share its flush.
    rig.db.sql("SET GLOBAL binlog_commit_wait_count = 2, GLOBAL binlog_commit_wait_usec = 1000000");
    writer.send("SET user:1 new");
    eventually("the commit has begun", || rig.db.connections("info = 'COMMIT'") == 1);
    drop(doomed);
    assert_eq!(reader.call("GET user:1"), "new");
}

#[test]
fn a_key_with_copies_is_loaded_and_its_writer_reads_its_own_write() {
    let rule = USERS.replace("[rule.origin]", "cache = false\ncopies = 2\nhot_above = 0\n[rule.origin]");
    let (rig, cluster) = (Rig::new(&[&rule, WRITE]), Cluster::start());
    let proxy = Proxy::start(cluster.seed(), &rig.config);
    let (mut client, mut now) = (proxy.client(), "n1");
    for next in ["a", "b"] {
        let before = proxy.metric("copy_reads_total");
        eventually("a copy is read", || {
            assert_eq!(client.call("GET user:1"), now);
            proxy.metric("copy_reads_total") > before
        });
        assert_eq!(client.pipeline([&["SET", "user:1", next][..], &["GET", "user:1"]]), ["OK", next]);
        now = next;
    }
}
