//! Starting the worker, its leadership, and warm-ups.

use std::time::{Duration, Instant};

use crate::rig::*;
use crate::support::{await_reply, eventually};

#[test]
fn one_worker_leads_and_another_takes_over_when_it_dies() {
    let rig = Rig::new(&[USERS, TABLE]);
    let (leader, standby, proxy) = (rig.worker(), rig.standby(), rig.proxy());
    await_ready(&standby);
    assert_eq!([leader.metric("sync_leader"), standby.metric("sync_leader")], [1, 0]);
    let mut client = proxy.client();
    cache(&proxy, &mut client, "user:1", "n1");
    drop(leader);
    assert!((1..=3000).contains(&rig.redis.call("PTTL nearcache:{default}:leader").int()));
    rig.db.sql("UPDATE users SET name = 'new' WHERE id = 1");
    await_reply(&mut client, "GET user:1", "new");
    assert_eq!(standby.metric("sync_leader"), 1);
}

#[test]
fn wrong_settings_grants_and_tables_stop_the_worker_with_the_reason_and_show_in_doctor() {
    let rig = Rig::new(&[USERS, TABLE]);
    let cases = [
        ("SET GLOBAL binlog_format = MIXED", "set it to ROW", "SET GLOBAL binlog_format = ROW"),
        ("REVOKE REPLICATION SLAVE ON *.* FROM app", "REPLICATION SLAVE", "GRANT REPLICATION SLAVE ON *.* TO app"),
        ("REVOKE REPLICATION CLIENT ON *.* FROM app", "privilege", "GRANT REPLICATION CLIENT ON *.* TO app"),
        ("ALTER TABLE users CHANGE id uid INT", "no column id", "ALTER TABLE users CHANGE uid id INT"),
        ("ALTER TABLE users MODIFY id DOUBLE", "id is double", "ALTER TABLE users MODIFY id INT"),
        (
            "RENAME TABLE users TO t; CREATE VIEW users AS SELECT * FROM t",
            "`users`",
            "DROP VIEW users; RENAME TABLE t TO users",
        ),
        ("SET GLOBAL binlog_row_image = MINIMAL; ALTER TABLE users DROP PRIMARY KEY", "set it to FULL", "DO 0"),
    ];
    for (damage, reason, repair) in cases {
        rig.db.sql(damage);
        for command in ["sync", "doctor"] {
            let (succeeded, output) = rig.finish(&[command]);
            assert!(!succeeded && output.contains(reason) && !output.contains("sesame"), "{damage}: {output}");
        }
        rig.db.sql(repair);
    }
}

#[test]
fn doctor_tells_whether_a_worker_leads_and_whether_the_queries_run() {
    let rig = Rig::new(&[USERS, TABLE]);
    assert!(rig.finish(&["doctor"]).1.contains("no worker leads"));
    let _worker = rig.worker();
    let (_, output) = rig.finish(&["doctor"]);
    assert!(output.contains("a worker leads") && output.contains("`read` is accepted"), "{output}");
    rig.db.sql("ALTER TABLE users DROP name");
    assert!(rig.finish(&["doctor"]).1.contains("Unknown column"));
}

#[test]
fn warm_loads_the_missing_keys_at_its_pace_and_replaces_none() {
    let rig = Rig::new(&["[sync]\nwarm_rate = 200\n", USERS, KEYS]);
    rig.redis.run("SET user:5 newer");
    let started = Instant::now();
    let (succeeded, output) = rig.finish(&["warm"]);
    assert!(succeeded && output.contains("####] 200/200 keys, 199 loaded"), "{output}");
    assert!(started.elapsed() > Duration::from_millis(950));
    assert_eq!((rig.redis.call("DBSIZE").int(), rig.redis.call("GET user:5").text()), (200, "newer".into()));
    assert!(rig.redis.call("GET user:200") == "n200" && rig.redis.call("TTL user:200").int() > 3000);
    assert!(!rig.finish(&["warm", "other:<id>"]).0);
}

#[test]
fn warm_does_not_store_a_row_that_changed_while_it_was_read() {
    let rig = Rig::new(&[GATED, "keys = 'SELECT id FROM users WHERE id = 1'"]);
    let proxy = rig.proxy();
    rig.db.sql("DO GET_LOCK('gate', 0)");
    std::thread::scope(|scope| {
        scope.spawn(|| assert!(rig.finish(&["warm", "user:<id>"]).1.contains("0 loaded")));
        rig.await_gated(1);
        proxy.client().call("DEL user:1");
        rig.db.sql("DO RELEASE_LOCK('gate')");
    });
    assert_eq!(rig.redis.call("EXISTS user:1").int(), 0);
}

#[test]
fn the_leader_warms_a_rule_on_its_schedule() {
    let rig = Rig::new(&[USERS, KEYS, "warm_every = '1s'"]);
    let _worker = rig.worker();
    for _ in 0..2 {
        eventually("the keys are loaded", || rig.redis.call("KEYS user:*").items().len() == 200);
        rig.redis.run("DEL user:1 user:200");
    }
}
