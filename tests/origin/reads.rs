//! Read-through.

use crate::postgres::Postgres;
use crate::rig::*;
use crate::support::{Cluster, Proxy, Redis, assert_error, await_reply, eventually};

#[test]
fn many_readers_on_two_sidecars_cause_one_query_for_a_row_and_one_for_no_row() {
    let rig = Rig::new(&[USERS]);
    let proxies = [rig.proxy(), rig.proxy()];
    let mut clients: Vec<_> = (0..40).map(|index| proxies[index % 2].client()).collect();
    clients.iter_mut().for_each(|client| _ = client.send_all(["GET user:7", "GET user:5000"]));
    for client in &mut clients {
        assert_eq!(client.read(), "n7");
        assert_eq!(client.read().raw(), b"$-1\r\n");
    }
    assert_eq!(rig.db.statements(), 2);
    cache(&proxies[0], &mut clients[0], "user:7", "n7");
    assert_eq!(proxies.iter().map(|proxy| proxy.metric("backfills_total{tier=\"redis\"}")).sum::<u64>(), 1);
}

#[test]
fn mget_loads_only_what_is_missing_and_ttls_differ() {
    let rig = Rig::new(&[USERS, "ttl = '1000s'"]);
    rig.redis.run("SET user:2 kept; SET other plain; LPUSH user:3 list");
    let proxy = rig.proxy();
    let mut client = proxy.client().speaking(3);
    let reply = client.call("MGET user:1 user:2 other user:999 user:3 user:1");
    assert_eq!(reply.raw(), b"*6\r\n$2\r\nn1\r\n$4\r\nkept\r\n$5\r\nplain\r\n_\r\n_\r\n$2\r\nn1\r\n");
    assert_eq!(rig.db.statements(), 2);
    assert_error(client.call("GET user:3"), "WRONGTYPE");
    client.pipeline((10..60).map(|id| format!("GET user:{id}")));
    let ttls: Vec<_> = (10..60).map(|id| rig.redis.call(format!("TTL user:{id}")).int()).collect();
    assert!(ttls.iter().all(|ttl| (980..=1100).contains(ttl)), "{ttls:?}");
    assert!(ttls.iter().max().unwrap() - ttls.iter().min().unwrap() > 40, "{ttls:?}");
}

#[test]
fn an_absent_row_is_remembered_without_a_key_until_null_ttl_or_a_del() {
    let rig = Rig::new(&[
        USERS,
        "[[rule]]\nmatch = 'brief:<id>'\n[rule.origin]\nnull_ttl = '300ms'\n",
        &USERS[USERS.find("read").unwrap()..],
    ]);
    let proxy = rig.proxy();
    let mut client = proxy.client();
    ["user:900", "brief:900"].iter().for_each(|key| assert_nil(&mut client, key));
    assert_eq!(client.call("EXISTS user:900").int(), 0);
    assert!(client.call("KEYS *").items().is_empty());
    rig.db.sql("INSERT INTO users VALUES (900, 'late')");
    await_reply(&mut client, "GET brief:900", "late");
    assert_nil(&mut client, "user:900");
    client.call("DEL user:900");
    assert_eq!(client.call("GET user:900"), "late");
}

#[test]
fn only_the_spelling_that_the_column_prints_finds_a_row() {
    let names = "[[rule]]\nmatch = 'name:<name>'\n[rule.origin]\nread = 'SELECT id FROM users WHERE name = :name'\n";
    let (rig, postgres, redis) = (Rig::new(&[USERS, names]), Postgres::start(None), Redis::start());
    rig.db.sql(
        "ALTER TABLE users MODIFY name VARCHAR(20) CHARACTER SET latin1; UPDATE users SET name = 'é' WHERE id = 8",
    );
    postgres.sql("ALTER TABLE users ALTER name TYPE CHAR(20); UPDATE users SET name = 'é' WHERE id = 8");
    assert_eq!(rig.db.sql("SELECT COUNT(*) FROM users WHERE id = '007' AND name = 'N7 '"), "1");
    for proxy in [rig.proxy(), Proxy::start(&redis.port, &[&postgres.config(), PATIENT, USERS, names].concat())] {
        let mut client = proxy.client();
        for (key, value) in [("user:7", "n7"), ("name:n7", "7"), ("name:é", "8")] {
            assert_eq!(client.call(["GET", key]), value);
        }
        let others =
            ["user:007", "user:+7", "user:7.0", "user: 7", "user:7abc", "user:99999999999", "name:N7", "name:n7 "];
        let hostile = ["user:0 OR 1=1", "name:' OR ''='", "name:e", "user:7\0", "name:\\", "user::id"];
        others.iter().chain(&hostile).for_each(|key| assert_nil(&mut client, key));
    }
}

#[test]
fn nothing_is_loaded_for_a_client_that_redis_refuses_or_in_another_database() {
    let rig = Rig::new(&[USERS]);
    rig.redis.run("ACL SETUSER one on >pw ~user:1 +get +mget +@connection");
    let proxy = rig.proxy();
    let (mut narrow, mut elsewhere) = (proxy.client(), proxy.client());
    narrow.run("AUTH one pw");
    assert_error(narrow.call("GET user:2"), "NOPERM");
    assert_error(narrow.call("MGET user:1 user:2"), "NOPERM");
    elsewhere.run("SELECT 1");
    assert_nil(&mut elsewhere, "user:2");
    assert_eq!(rig.db.statements(), 0);
    assert_eq!(narrow.call("GET user:1"), "n1");
}

#[test]
fn a_hot_key_is_reloaded_before_it_expires() {
    let rig = Rig::new(&[USERS, "ttl = '6s'"]);
    let proxy = rig.proxy();
    let mut client = proxy.client();
    cache(&proxy, &mut client, "user:1", "n1");
    rig.db.sql("UPDATE users SET name = 'new' WHERE id = 1");
    eventually("the key is reloaded", || client.pipeline(["GET user:1"; 50]).iter().any(|reply| *reply == "new"));
    assert_eq!(rig.redis.info("expired_keys"), "0");
    eventually("the reload is counted", || proxy.metric("origin_refreshes_total") == 1);
}

#[test]
fn a_load_that_a_del_overtook_is_not_stored() {
    let rig = Rig::new(&[GATED]);
    let (one, other) = (rig.proxy(), rig.proxy());
    rig.db.sql("DO GET_LOCK('gate', 0)");
    let mut reader = one.client();
    reader.send("GET user:1");
    rig.await_gated(1);
    rig.db.sql("UPDATE users SET name = 'new' WHERE id = 1");
    other.client().call("DEL user:1");
    rig.db.sql("DO RELEASE_LOCK('gate')");
    assert_eq!(reader.read(), "n1");
    assert_eq!(reader.call("GET user:1"), "new");
}

#[test]
fn when_the_loading_sidecar_dies_one_waiter_takes_over() {
    let rig = Rig::new(&["timeout = '2s'\n", GATED]);
    let (doomed, other) = (rig.proxy(), rig.proxy());
    rig.db.sql("DO GET_LOCK('gate', 0)");
    let mut first = doomed.client();
    first.send("GET user:1");
    rig.await_gated(1);
    drop(doomed);
    rig.db.sql("DO RELEASE_LOCK('gate')");
    let mut waiters: Vec<_> = (0..10).map(|_| other.client()).collect();
    waiters.iter_mut().for_each(|waiter| waiter.send("GET user:1"));
    waiters.iter_mut().for_each(|waiter| assert_eq!(waiter.read(), "n1"));
    assert_eq!(rig.db.statements(), 2);
}

#[test]
fn reads_writes_the_filter_and_the_binlog_work_on_a_cluster() {
    let (rig, cluster) = (Rig::new(&[USERS, TABLE, KEYS, WRITE, BEHIND]), Cluster::start());
    let proxy = Proxy::start(cluster.seed(), &rig.config);
    let worker = crate::support::Launch::new(&rig.config).worker(&cluster.seed().url());
    worker.process.await_log("built a filter");
    let mut client = proxy.client();
    let mut all_are = |prefix: &str| {
        let keys: Vec<_> = (1..=30).map(|id| format!("user:{id}")).collect();
        let expected: Vec<_> = (1..=30).map(|id| format!("{prefix}{id}")).collect();
        let read = format!("MGET {}", keys.join(" "));
        eventually(prefix, || client.call(&read[..]).items().iter().map(|it| it.text()).eq(expected.iter().cloned()));
    };
    all_are("n");
    rig.db.sql("UPDATE users SET name = CONCAT('row', id)");
    all_are("row");
    rig.db.sql("SET binlog_format = STATEMENT; UPDATE users SET name = CONCAT('swept', id)");
    all_are("swept");
    client.run("SET user:5 written");
    eventually("the write is applied", || rig.db.sql("SELECT name FROM users WHERE id = 5") == "written");
}

#[test]
fn reads_in_a_transaction_and_under_watch_find_their_rows() {
    let (rig, cluster) = (Rig::new(&[&USERS.replace("user:", "{u}:")]), Cluster::start());
    for (proxy, protocol, nil) in [(rig.proxy(), 2, "$-1"), (Proxy::start(cluster.seed(), &rig.config), 3, "_")] {
        let mut client = proxy.client().speaking(protocol);
        let replies = client.pipeline(["MULTI", "INCR {u}n", "GET {u}:1", "MGET {u}:2 {u}x {u}:999", "EXEC"]);
        let expected = format!("*3\r\n:1\r\n$2\r\nn1\r\n*3\r\n$2\r\nn2\r\n{nil}\r\n{nil}\r\n");
        assert_eq!(replies[4].raw(), expected.as_bytes());
        client.run("WATCH {u}n");
        assert_eq!(client.call("GET {u}:3"), "n3");
        client.run("MULTI; GET {u}:4");
        assert_eq!(client.call("EXEC").items()[0], "n4");
        cache(&proxy, &mut client, "{u}:4", "n4");
    }
    let proxy = rig.proxy();
    for (first, selected, expected) in [(0, 1, "$-1"), (1, 0, "$2\r\nn5"), (0, 99, "$2\r\nn5"), (1, 99, "$-1")] {
        rig.redis.run("DEL {u}:5");
        let commands = format!("SELECT {first}; MULTI; SELECT {selected}; GET {{u}}:5; EXEC");
        let replies = proxy.client().pipeline(commands.split("; "));
        assert_eq!(replies[4].items()[1].raw(), format!("{expected}\r\n").as_bytes(), "{commands}");
    }
}

#[test]
fn a_key_that_its_rule_turns_away_never_reaches_the_database() {
    let rig = Rig::new(&[&USERS.replace("[rule.origin]", "allow = 'user:[0-9]'\n[rule.origin]")]);
    let proxy = rig.proxy();
    let mut client = proxy.client();
    assert_error(client.call("GET user:10"), "TURNEDAWAY");
    client.run("MULTI; GET user:10; EXEC");
    assert_eq!(rig.db.statements(), 0);
    assert_eq!(client.call("GET user:1"), "n1");
}

#[test]
fn a_reload_that_removes_the_database_gives_a_waiting_reader_an_error() {
    let rig = Rig::new(&[USERS]);
    let (proxy, record) = (rig.proxy(), nearcache::engine::lease::record(b"user:1"));
    let record = str::from_utf8(&record).unwrap();
    rig.redis.run(&format!("HSET {record} generation 1 holder 1 ends 9000000000000"));
    let mut client = proxy.client();
    client.send("GET user:1");
    eventually("the reader has asked for the lease", || rig.redis.calls("eval") >= 2);
    proxy.replace_file("nearcache.toml", "# no rules");
    eventually("it has reloaded", || proxy.metric("config_reloads_total") > 0);
    rig.redis.run(&format!("DEL {record}"));
    assert_refused(client.read(), "removed `database.url`");
    assert_eq!(client.call("PING"), "PONG");
}
