//! Changes in the binlog invalidate keys.

use crate::mysql::MySql;
use crate::rig::*;
use crate::support::{NO_TIMERS, Proxy, await_reply, eventually, sleep_ms};

fn widened(worker: &Proxy, cause: &str) -> u64 {
    worker.metric(&format!("rule_invalidations_total{{cause=\"{cause}\"}}"))
}

/// Each kind of change deletes its own keys, and no other.
fn traces_rows(rig: &Rig, setup: &str) {
    let (worker, proxy) = (rig.worker(), rig.proxy());
    let mut client = proxy.client();
    (1..=4).for_each(|id| cache(&proxy, &mut client, &format!("user:{id}"), &format!("n{id}")));
    ["user:900", "user:901"].iter().for_each(|key| assert_nil(&mut client, key));
    rig.db.sql(&format!(
        "{setup}; BEGIN; UPDATE users SET name = REPEAT('x', 20) WHERE id = 1; DELETE FROM users WHERE id = 2;
         UPDATE users SET id = 900 WHERE id = 3; INSERT INTO users (id, name) VALUES (901, 'new'); COMMIT"
    ));
    await_reply(&mut client, "GET user:1", &"x".repeat(20));
    await_reply(&mut client, "GET user:900", "n3");
    await_reply(&mut client, "GET user:901", "new");
    ["user:2", "user:3"].iter().for_each(|key| await_nil(&mut client, key));
    assert_eq!(worker.metric("rule_invalidations_total"), widened(&worker, "no_position"));
    assert_eq!(rig.redis.call("GET user:4"), "n4");
}

#[test]
fn a_changed_row_deletes_its_old_and_new_keys() {
    traces_rows(&Rig::new(&[USERS, TABLE]), "FLUSH LOGS");
}

#[test]
fn a_minimal_row_image_is_enough_for_a_primary_key() {
    traces_rows(
        &Rig::on(MySql::start(&["--binlog-row-image=MINIMAL", "--binlog-checksum=NONE"]), &[USERS, TABLE]),
        "DO 0",
    );
}

#[test]
fn a_compressed_transaction_deletes_its_keys() {
    let rig = Rig::new(&[USERS, TABLE]);
    let (setup, sign) = match rig.db.is_mariadb {
        true => (
            "SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10; CREATE TABLE other (a INT)",
            "Update_rows_compressed",
        ),
        false => ("SET binlog_transaction_compression = ON", "Transaction_payload"),
    };
    traces_rows(&rig, setup);
    assert!(rig.db.sql("SHOW BINLOG EVENTS").contains(sign));
}

#[test]
fn captures_of_every_kind_name_the_keys_of_a_cache_aside_rule() {
    let rule = "[[rule]]\nmatch = 'k:1:*'\n[[rule]]\nmatch = 'k:<a>:<b>:<c>:<d>:<e>:<f>:<g>'\n[rule.origin]\ntable = 'shop.t'\n";
    let rig = Rig::new(&[rule]);
    rig.db.sql(
        "CREATE TABLE t (x JSON, y DECIMAL(9,2), g BINARY(3), f ENUM('p','q''s'), e DATE, d CHAR(70), c MEDIUMINT,
                         b BIGINT UNSIGNED, a TINYINT UNSIGNED, z DATETIME(3))",
    );
    let _worker = rig.worker();
    let key = |a| format!("k:{a}:18446744073709551615:-5:Zoë:2024-02-29:q's:ab\0");
    for a in [1, 200, 201] {
        rig.redis.call(["SET", &key(a), "cached"]);
    }
    let row = |a| format!("('[1]', 1.5, 'ab', 'q''s', '2024-02-29', 'Zoë', -5, 18446744073709551615, {a}, NOW())");
    rig.db.sql(&format!("INSERT INTO t VALUES {}, {}, {}", row("NULL"), row("1"), row("200")));
    eventually("the key is deleted", || rig.redis.call(["EXISTS", &key(200)]).int() == 0);
    assert_eq!(rig.redis.call(["EXISTS", &key(1), &key(201)]).int(), 2);
    rig.db.sql("TRUNCATE t");
    eventually("the rule is invalidated", || rig.redis.call(["EXISTS", &key(201)]).int() == 0);
    rig.await_swept();
    assert_eq!(rig.redis.call(["GET", &key(1)]), "cached", "an earlier rule has this key");
}

#[test]
fn a_load_that_began_before_a_change_is_not_stored_after_it() {
    let rig = Rig::new(&[GATED, TABLE]);
    let (_worker, proxy) = (rig.worker(), rig.proxy());
    let mut reader = proxy.client();
    for (id, format) in [(1, "ROW"), (2, "STATEMENT")] {
        rig.db.sql("DO GET_LOCK('gate', 0)");
        reader.send(format!("GET user:{id}"));
        rig.await_gated(1);
        rig.db.sql(&format!("SET binlog_format = {format}; UPDATE users SET name = 'new' WHERE id = {id}"));
        eventually("the lease is void", || rig.redis.call("KEYS nearcache:load:*").items().is_empty());
        rig.db.sql("DO RELEASE_LOCK('gate')");
        assert_eq!(reader.read().text(), format!("n{id}"));
        assert_eq!(reader.call(format!("GET user:{id}")), "new");
    }
}

#[test]
fn an_applications_late_backfill_is_refused_after_a_change() {
    let rig = Rig::new(&["[[rule]]\nmatch = 'user:<id>'\n[rule.origin]\n", TABLE]);
    let (_worker, proxy) = (rig.worker(), rig.proxy());
    let mut client = proxy.client();
    assert_nil(&mut client, "user:1");
    rig.db.sql("UPDATE users SET name = 'new' WHERE id = 1");
    eventually("the lease is void", || rig.redis.call("KEYS nearcache:load:*").items().is_empty());
    client.run("SET user:1 n1");
    assert_eq!(rig.redis.call("EXISTS user:1").int(), 0);
}

#[test]
fn a_row_that_is_read_between_its_event_and_its_commit_does_not_stay_cached() {
    // The commit waits two seconds for a replica's word, after the event has been sent.
    let rig = Rig::on(MySql::mariadb(&["--rpl-semi-sync-master-wait-point=AFTER_SYNC"]), &[USERS, TABLE]);
    let (worker, proxy) = (rig.worker(), rig.proxy());
    let (mut client, mut writer) = (proxy.client(), rig.db.session());
    rig.db.sql("SET GLOBAL rpl_semi_sync_master_timeout = 2000, GLOBAL rpl_semi_sync_master_enabled = ON");
    std::thread::scope(|scope| {
        scope.spawn(|| writer.sql("UPDATE users SET name = 'new' WHERE id = 1"));
        eventually("the worker has the event", || worker.metric("binlog_rows_total") == 1);
        sleep_ms(100);
        cache(&proxy, &mut client, "user:1", "n1");
    });
    await_reply(&mut client, "GET user:1", "new");
}

#[test]
fn a_cascade_which_logs_no_event_invalidates_the_rule() {
    let rig = Rig::new(&[USERS, TABLE]);
    rig.db.sql(
        "CREATE TABLE firms (id INT PRIMARY KEY, note TEXT); INSERT INTO firms VALUES (1, ''), (2, '');
         CREATE TABLE teams (id INT PRIMARY KEY, firm INT, FOREIGN KEY (firm) REFERENCES firms (id) ON DELETE CASCADE);
         INSERT INTO teams VALUES (1, 1), (2, 2); DELETE FROM users WHERE id > 2;
         ALTER TABLE users ADD FOREIGN KEY (id) REFERENCES teams (id) ON DELETE CASCADE ON UPDATE CASCADE",
    );
    let (worker, proxy) = (rig.worker(), rig.proxy());
    worker.process.await_log("cascades from firms");
    let mut client = proxy.client();
    cache(&proxy, &mut client, "user:2", "n2");
    rig.db.sql(
        "UPDATE firms SET note = 'x'; UPDATE teams SET firm = 2 WHERE id = 1; UPDATE users SET name = 'b' WHERE id = 2",
    );
    await_reply(&mut client, "GET user:2", "b");
    assert_eq!(widened(&worker, "cascade"), 0);
    rig.db.sql("UPDATE teams SET id = 3 WHERE id = 2");
    await_nil(&mut client, "user:2");
    rig.await_swept();
    cache(&proxy, &mut client, "user:1", "n1");
    rig.db.sql("DELETE FROM firms WHERE id = 2");
    await_nil(&mut client, "user:1");
}

#[test]
fn what_names_no_rows_invalidates_the_rule_and_rows_are_traced_again_afterwards() {
    let rig = Rig::new(&[USERS, TABLE]);
    let (worker, proxy) = (rig.worker(), rig.proxy());
    let (mut client, mut now) = (proxy.client(), "n1");
    let steps = [
        ("statement", "SET binlog_format = STATEMENT; UPDATE users SET name = 'a'; SET binlog_format = ROW", "a"),
        (
            "definition",
            "CREATE TABLE t (name TEXT, id INT); INSERT INTO t VALUES ('b', 1); RENAME TABLE users TO old, t TO users",
            "b",
        ),
        ("xa", "XA START 'x'; UPDATE users SET name = 'c'; XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x'", "c"),
    ];
    for (cause, sql, next) in steps {
        cache(&proxy, &mut client, "user:1", now);
        rig.db.sql(sql);
        await_reply(&mut client, "GET user:1", next);
        eventually(cause, || widened(&worker, cause) > 0);
        rig.await_swept();
        now = next;
    }
    cache(&proxy, &mut client, "user:1", now);
    let before = worker.metric("rule_invalidations_total");
    rig.db.sql("CREATE TABLE users_copy (a INT); CREATE USER other; ANALYZE TABLE users; UPDATE users SET name = 'd'");
    await_reply(&mut client, "GET user:1", "d");
    assert_eq!(worker.metric("rule_invalidations_total"), before);
}

#[test]
fn the_statements_that_amazon_rds_logs_for_itself_invalidate_nothing() {
    let statements = "CREATE TABLE mysql.rds_heartbeat2 (id INT, value INT); SET binlog_format = STATEMENT;
        INSERT INTO mysql.rds_heartbeat2(id, value) values (1, 2); DELETE FROM mysql.rds_heartbeat2 where id = 1;
        SET binlog_format = ROW";
    let rig = Rig::new(&[USERS, TABLE]);
    let prefix = if rig.db.is_mariadb { "SET STATEMENT max_statement_time=60 FOR DELETE" } else { "DELETE" };
    traces_rows(&rig, &statements.replace("DELETE", prefix));
}

#[test]
fn columns_of_any_type_before_the_key_are_stepped_over() {
    let rig = Rig::new(&[USERS, TABLE]);
    let both = [
        ("JSON", r#"'{"a": [1, 2.5, null, "x"]}'"#),
        ("GEOMETRY", "POINT(1, 2)"),
        ("BIT(13)", "5"),
        ("SET('a','b')", "'a,b'"),
        ("DECIMAL(65,30)", "-1.5"),
        ("TIME(4)", "'-01:02:03.45'"),
        ("TIME(6)", "'-838:59:58.999999'"),
        ("TIMESTAMP(6)", "NOW(6)"),
        ("DATETIME(1)", "'9999-12-31'"),
        ("YEAR", "1901"),
        ("FLOAT", "1e30"),
        ("MEDIUMBLOB", "REPEAT('x', 70000)"),
        ("CHAR(255)", "'é'"),
        ("VARCHAR(300) CHARACTER SET utf16", "'é'"),
    ];
    let own: &[_] = match rig.db.is_mariadb {
        true => &[("UUID", "UUID()"), ("INET6", "'::1'")],
        false => &[("JSON", "JSON_OBJECT('d', CAST(1.5 AS DECIMAL(3,1)), 't', NOW())")],
    };
    for (at, (kind, value)) in both.iter().chain(own).enumerate() {
        rig.db.sql(&format!("ALTER TABLE users ADD c{at} {kind} NULL FIRST; UPDATE users SET c{at} = {value} LIMIT 4"));
    }
    traces_rows(&rig, "DO 0");
}

#[test]
fn without_key_tracking_the_workers_deletes_are_announced() {
    traces_rows(&Rig::new(&[NO_TIMERS, "coherence = 'pubsub'\n", USERS, TABLE]), "DO 0");
}
