//! The binlog across crashes, silence, failovers and lost positions.

use crate::mysql::MySql;
use crate::rig::*;
use crate::support::{Cluster, Launch, Node, Relay, await_reply, eventually};

const STATE: &str = "nearcache:{default}:binlog";

#[test]
fn a_new_worker_goes_on_from_the_saved_position() {
    goes_on(&Rig::new(&[USERS, TABLE]));
}

#[test]
fn on_mysql_without_gtids_it_goes_on_from_a_place_in_a_file() {
    // MariaDB always has GTIDs, and ignores this.
    goes_on(&Rig::on(MySql::start(&["--loose-gtid-mode=OFF"]), &[USERS, TABLE]));
}

fn goes_on(rig: &Rig) {
    let (worker, proxy) = (rig.worker(), rig.proxy());
    let mut client = proxy.client();
    (1..=2).for_each(|id| cache(&proxy, &mut client, &format!("user:{id}"), &format!("n{id}")));
    drop(worker);
    rig.db.sql("FLUSH LOGS; UPDATE users SET name = 'missed' WHERE id = 1; FLUSH LOGS");
    let worker = rig.worker();
    await_reply(&mut client, "GET user:1", "missed");
    assert_eq!((worker.metric("rule_invalidations_total"), rig.redis.call("GET user:2").text()), (0, "n2".into()));
}

#[test]
fn a_position_that_is_purged_lost_or_unreadable_invalidates_everything() {
    let rig = Rig::new(&[USERS, TABLE]);
    let (mut worker, proxy) = (rig.worker(), rig.proxy());
    let (mut client, mut now) = (proxy.client(), "n1");
    for damage in ["purged", "lost", "2 newer", "1 mariadb 0-1-99999"] {
        cache(&proxy, &mut client, "user:1", now);
        drop(worker);
        rig.db.sql(&format!("UPDATE users SET name = '{damage}' WHERE id = 1; FLUSH LOGS"));
        rig.redis.run("DEL nearcache:{default}:leader");
        match damage {
            "purged" => eventually("the old log is gone", || {
                rig.db.sql("PURGE BINARY LOGS TO 'bin.000002'");
                !rig.db.sql("SHOW BINARY LOGS").contains("bin.000001")
            }),
            "lost" => _ = rig.redis.call(["DEL", STATE]),
            _ => _ = rig.redis.call(["HSET", STATE, "position", damage]),
        }
        worker = rig.worker();
        await_reply(&mut client, "GET user:1", damage);
        assert_eq!(worker.metric("rule_invalidations_total"), 1, "{damage}");
        rig.await_swept();
        now = damage;
    }
}

#[test]
fn when_redis_loses_recent_writes_their_deletes_are_done_again() {
    let rig = Rig::new(&[USERS, TABLE]);
    let (_worker, position) = (rig.worker(), || rig.redis.call(["HGET", STATE, "position"]).text());
    let early = position();
    rig.db.sql("UPDATE users SET name = 'new' WHERE id = 1");
    eventually("the position moves", || position() != early);
    // As after a failover to a replica that lagged.
    rig.redis.client().pipeline([
        &["MULTI"][..],
        &["SET", "user:1", "n1"],
        &["HSET", STATE, "position", &early],
        &["EXEC"],
    ]);
    eventually("the old value is deleted", || rig.redis.call("EXISTS user:1").int() == 0);
}

#[test]
fn when_another_shard_than_the_positions_fails_over_recent_deletes_are_done_again() {
    let (rig, mut cluster) = (Rig::new(&[USERS, TABLE]), Cluster::start());
    let shard_of = |key: &str| cluster.nodes.iter().position(|node| node.id == cluster.owner(key).id).unwrap();
    let id = (1..).find(|id| shard_of(&format!("user:{id}")) != shard_of(STATE)).unwrap();
    let (key, shard) = (format!("user:{id}"), shard_of(&format!("user:{id}")));
    let replica = cluster.add_replica(Node::start(), shard);
    let worker = Launch::new(&rig.config).worker(&cluster.seed().url());
    worker.process.await_log("following the binlog");
    let state = |field| cluster.owner(STATE).call(["HGET", STATE, field]).raw().to_vec();
    eventually("the rule is swept", || state("owed:user:<id>") == b"$-1\r\n");
    let early = state("position");
    rig.db.sql(&format!("UPDATE users SET name = 'new' WHERE id = {id}"));
    eventually("the position moves", || state("position") != early);
    // As if the replica had missed the delete.
    cluster.nodes[shard].call(["SET", &key, "old"]);
    cluster.nodes[replica].run("CLUSTER FAILOVER");
    eventually("the old value is deleted", || cluster.nodes[replica].call(["EXISTS", &key]).raw() == b":0\r\n");
    assert_eq!(worker.metric("rule_invalidations_total"), 1, "only at the start");
}

#[test]
fn a_silent_database_shows_in_lag_and_health_and_is_dialed_again() {
    let rig = Rig::new(&["timeout = '2s'\n", USERS, TABLE]);
    let (worker, proxy) = (rig.worker(), rig.proxy());
    let mut client = proxy.client();
    cache(&proxy, &mut client, "user:1", "n1");
    await_ready(&worker);
    rig.db.process.pause();
    eventually("the worker is not ready", || worker.http("/readyz").0 == 503);
    assert!(worker.metric("binlog_lag_seconds") >= 5);
    eventually("it has given up on the connection", || worker.metric("binlog_reconnects_total") > 0);
    rig.db.process.resume();
    rig.db.sql("UPDATE users SET name = 'new' WHERE id = 1");
    await_reply(&mut client, "GET user:1", "new");
    eventually("the lag is gone", || worker.metric("binlog_lag_seconds") == 0 && worker.http("/readyz").0 == 200);
}

#[test]
fn after_a_failover_of_the_database_no_change_is_missed_and_no_other_key_is_lost() {
    let rig = Rig::new(&["[[rule]]\nmatch = 'user:<id>'\n[rule.origin]\n", TABLE]);
    let (replica, worker) = (rig.db.replica(), rig.worker());
    rig.redis.run("MSET user:1 n1 user:2 n2 user:3 n3; SET user:4 n4");
    rig.db.sql("UPDATE users SET name = 'seen' WHERE id = 4");
    eventually("the worker follows", || rig.redis.call("EXISTS user:4").int() == 0);
    drop(worker);
    rig.db.sql("UPDATE users SET name = 'before' WHERE id = 1");
    replica.await_having(&rig.db);
    let config = rig.config.replace(&rig.db.port.to_string(), &replica.port.to_string());
    let rig = Rig { db: replica, config, redis: rig.redis };
    rig.db.sql("STOP REPLICA; UPDATE users SET name = 'after' WHERE id = 2");
    let worker = rig.worker();
    eventually("both changes arrive", || rig.redis.call("EXISTS user:1 user:2").int() == 0);
    assert_eq!((worker.metric("rule_invalidations_total"), rig.redis.call("GET user:3").text()), (0, "n3".into()));
}

#[test]
fn too_far_behind_the_worker_invalidates_the_rule_and_skips_ahead() {
    let rig = Rig::new(&["[sync]\nmax_lag = '500ms'\n", USERS, TABLE]);
    let relay = Relay::start(&rig.redis.port);
    let worker = Launch::new(&rig.config).worker(&relay.port.url());
    worker.process.await_log("following the binlog");
    rig.await_swept();
    rig.redis.run("SET user:1 n1; SET user:999 untouched");
    relay.delay_ms(150);
    let numbers = "SELECT 1000 + a.id * 1000 + b.id * 4 + c.id, '' FROM users a, users b, users c WHERE c.id <= 4";
    rig.db.sql(&format!("INSERT INTO users {numbers}; UPDATE users SET name = 'new' WHERE id = 1"));
    eventually("it gives up", || worker.metric("rule_invalidations_total{cause=\"lag\"}") > 0);
    relay.delay_ms(0);
    eventually("every key is gone", || rig.redis.call("EXISTS user:1 user:999").int() == 0);
    assert!(worker.metric("binlog_rows_total") < 160_000);
}
