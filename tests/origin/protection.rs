//! The limits that stand between clients and the database.

use std::time::{Duration, Instant};

use crate::mysql::MySql;
use crate::postgres::Postgres;
use crate::rig::*;
use crate::support::{Authority, Proxy, Redis, assert_error, await_reply, eventually};

#[test]
fn the_pool_starts_empty_stays_within_its_size_and_empties_when_idle() {
    let rig = Rig::new(&["connections = 3\nidle_timeout = '300ms'\n", GATED]);
    let proxy = rig.proxy();
    assert_eq!(rig.db.connections("TRUE"), 0);
    rig.db.sql("DO GET_LOCK('gate', 0)");
    let mut clients: Vec<_> = (0..12).map(|_| proxy.client()).collect();
    clients.iter_mut().zip(1..).for_each(|(client, id)| client.send(format!("GET user:{id}")));
    rig.await_gated(3);
    clients[0].assert_silent();
    assert_eq!(rig.db.connections("TRUE"), 3);
    rig.db.sql("DO RELEASE_LOCK('gate')");
    clients.iter_mut().zip(1..).for_each(|(client, id)| assert_eq!(client.read().text(), format!("n{id}")));
    eventually("the pool is empty", || rig.db.connections("TRUE") == 0 && proxy.metric("database_connections") == 0);
}

#[test]
fn a_connection_that_the_server_closed_while_idle_costs_no_error() {
    let rig = Rig::new(&[USERS]);
    let proxy = rig.proxy();
    assert_eq!(proxy.client().call("GET user:1"), "n1");
    rig.db.sql(&rig.db.sql("SELECT CONCAT('KILL ', id) FROM information_schema.processlist WHERE user = 'app'"));
    assert_eq!(proxy.client().call("GET user:2"), "n2");
}

#[test]
fn an_error_is_never_remembered_as_an_absent_row() {
    let all = "[[rule]]\nmatch = 'all'\n[rule.origin]\nread = 'SELECT name FROM users'\n";
    let rig = Rig::new(&[USERS, all]);
    let proxy = rig.proxy();
    let mut client = proxy.client();
    assert_refused(client.call("GET all"), "more than one row");
    rig.db.sql("RENAME TABLE users TO away");
    assert_refused(client.call("GET user:1"), "shop.users");
    rig.db.sql("RENAME TABLE away TO users");
    assert_eq!(client.call("GET user:1"), "n1");
}

#[test]
fn a_silent_database_times_out_opens_the_breaker_and_is_tried_again() {
    let rig = Rig::new(&["timeout = '300ms'\n", USERS]);
    let proxy = rig.proxy();
    let mut client = proxy.client();
    await_reply(&mut client, "GET user:1", "n1");
    rig.db.process.pause();
    assert_refused(client.call("GET user:2"), "database.timeout");
    eventually("the breaker opens", || format!("{:?}", client.call("GET user:2")).contains("breaker"));
    assert_eq!(proxy.metric("database_breaker_open"), 1);
    assert!(proxy.http("/").1.contains("breaker is open"));
    cache(&proxy, &mut client, "user:1", "n1");
    rig.db.process.resume();
    await_reply(&mut client, "GET user:2", "n2");
    assert_eq!(proxy.metric("database_breaker_open"), 0);
    assert!(!proxy.process.log().contains("sesame"));
}

#[test]
fn queries_beyond_the_rate_are_turned_away() {
    let rig = Rig::new(&["timeout = '500ms'\nrate = 10\n", USERS]);
    let (proxy, started) = (rig.proxy(), Instant::now());
    let replies = proxy.client().pipeline((1..=100).map(|id| format!("GET user:{id}")));
    let allowed = 10.0 * (started.elapsed() + Duration::from_secs(1)).as_secs_f64();
    assert!((1..=allowed as u64 + 1).contains(&rig.db.statements()), "{} of {allowed}", rig.db.statements());
    assert!(replies.iter().any(|reply| format!("{reply:?}").contains("database.rate")));
    assert!(replies.iter().all(|reply| reply.raw() != b"$-1\r\n"));
}

#[test]
fn only_a_rule_that_says_so_reads_from_the_database_while_redis_is_down() {
    let other = "[[rule]]\nmatch = 'strict:<id>'\n[rule.origin]\nread = 'SELECT name FROM users WHERE id = :id'\n";
    let Rig { redis, db, config } = Rig::new(&[USERS, "read_without_redis = true\n", WRITE, other]);
    redis.run("ACL SETUSER none on >pw +@all");
    let proxy = Proxy::start(&redis.port, &config);
    let (mut client, mut stranger) = (proxy.client(), proxy.client());
    stranger.run("AUTH none pw");
    assert_eq!(client.call("GET user:1"), "n1");
    let _port = redis.stop();
    await_reply(&mut client, "GET user:2", "n2");
    assert_nil(&mut client, "user:999");
    assert_error(client.call("GET strict:2"), "ERR");
    assert!(stranger.try_call("GET user:2").is_none_or(|reply| reply.is_error("ERR")));
    assert_error(client.call("SET user:2 lost"), "ERR");
    assert_eq!(db.sql("SELECT name FROM users WHERE id = 2"), "n2");
}

#[test]
fn tls_verifies_both_kinds_of_database() {
    let (authority, stranger) = (Authority::generate(), Authority::generate());
    let [cert, key] = authority.issue("localhost");
    let mysql = MySql::start(&[&format!("--ssl-cert={cert}"), &format!("--ssl-key={key}")]);
    mysql.sql("ALTER USER app REQUIRE SSL");
    let postgres = Postgres::start(Some(&authority));
    for database in [mysql.config().replace("127.0.0.1", "localhost"), postgres.config()] {
        let read = |database: &str, tls: &str| {
            let redis = Redis::start();
            Proxy::start(&redis.port, &[database, PATIENT, tls, "\n", USERS].concat()).client().call("GET user:1")
        };
        let trusting = |authority: &Authority| format!("tls = 'verified'\nca_file = '{}'", authority.root());
        assert_eq!(read(&database, &trusting(&authority)), "n1");
        assert_eq!(read(&database, "tls = 'unverified'"), "n1");
        assert_refused(read(&database, &trusting(&stranger)), "certificate");
        assert_refused(read(&database.replace("localhost", "127.0.0.1"), &trusting(&authority)), "certificate");
    }
}
