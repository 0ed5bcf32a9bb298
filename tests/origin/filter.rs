//! The Bloom filter.

use crate::rig::*;
use crate::support::{Client, Proxy, await_reply, eventually};

const FILTERED: &str = "origin_reads_total{outcome=\"filtered\"}";

/// Reads absent keys, each new, until the filter turns one away.
fn await_filtering(proxy: &Proxy, client: &mut Client) {
    let before = proxy.metric(FILTERED);
    eventually("the filter is used", || {
        assert_nil(client, &format!("user:-{}", fastrand::u32(..)));
        proxy.metric(FILTERED) > before
    });
}

#[test]
fn absent_keys_are_turned_away_and_no_row_is() {
    let rig = Rig::new(&[USERS, TABLE, KEYS]);
    let (worker, proxy) = (rig.worker(), rig.proxy());
    let mut client = proxy.client();
    await_filtering(&proxy, &mut client);
    let before = rig.db.statements();
    assert!(
        client.pipeline((10_000..11_000).map(|id| format!("GET user:{id}"))).iter().all(|it| it.raw() == b"$-1\r\n")
    );
    assert!(rig.db.statements() - before <= 20, "{} queries", rig.db.statements() - before);
    // More rows than it has room for make the worker build a larger one.
    rig.db.sql("INSERT INTO users SELECT 1000 * a.id + b.id, 'late' FROM users a, users b WHERE a.id <= 10");
    await_reply(&mut client, "GET user:10001", "late");
    eventually("the filter has grown", || worker.metric("filter_builds_total") >= 2);
    let ids = rig.db.sql("SELECT id FROM users WHERE id % 3 = 0");
    assert!(
        client
            .pipeline(ids.lines().map(|id| format!("GET user:{id}")))
            .iter()
            .all(|it| it.raw().starts_with(b"$") && it.raw()[1] != b'-')
    );
    await_filtering(&proxy, &mut client);
}

#[test]
fn a_filter_without_its_feed_or_without_its_key_is_ignored() {
    let rig = Rig::new(&[USERS, TABLE, KEYS]);
    let (worker, proxy) = (rig.worker(), rig.proxy());
    let mut client = proxy.client();
    await_filtering(&proxy, &mut client);
    let name = rig.redis.call("KEYS nearcache:*:filter").items()[0].text();
    worker.process.pause();
    rig.db.sql("INSERT INTO users VALUES (900, 'unfed'), (901, 'evicted')");
    await_reply(&mut client, "GET user:900", "unfed");
    rig.redis.call(["DEL", &name]);
    assert_eq!(client.call("GET user:901"), "evicted");
    worker.process.resume();
    await_filtering(&proxy, &mut client);
    rig.redis.call(["DEL", &name]);
    await_filtering(&proxy, &mut client);
}

#[test]
fn rows_that_the_binlog_does_not_name_are_not_hidden() {
    let rig = Rig::new(&[USERS, TABLE, KEYS]);
    let (_worker, proxy) = (rig.worker(), rig.proxy());
    let mut client = proxy.client();
    await_filtering(&proxy, &mut client);
    rig.db.sql("SET binlog_format = STATEMENT; INSERT INTO users VALUES (900, 'unnamed')");
    await_reply(&mut client, "GET user:900", "unnamed");
    await_filtering(&proxy, &mut client);
    rig.redis.run("DEL user:900");
    await_reply(&mut client, "GET user:900", "unnamed");
}

#[test]
fn a_client_always_reads_the_row_that_it_has_just_created() {
    for mode in ["", BEHIND] {
        let rig = Rig::new(&[USERS, TABLE, KEYS, "write = 'REPLACE INTO users VALUES (:id, :value)'\n", mode]);
        let (_worker, proxy) = (rig.worker(), rig.proxy());
        let mut client = proxy.client();
        await_filtering(&proxy, &mut client);
        for id in 1000..1050 {
            client.run(&format!("SET user:{id} mine"));
            rig.redis.run(&format!("DEL user:{id}"));
            (id.max(1003) - 3..=id).for_each(|id| assert_eq!(client.call(format!("GET user:{id}")), "mine"));
        }
    }
}

#[test]
fn a_keys_query_that_leaves_out_rows_hides_none() {
    let rig = Rig::new(&[USERS, TABLE, "keys = 'SELECT id FROM users WHERE id < 10'"]);
    let (_worker, proxy) = (rig.worker(), rig.proxy());
    let mut client = proxy.client();
    await_filtering(&proxy, &mut client);
    (100..110).for_each(|id| assert_eq!(client.call(format!("GET user:{id}")).text(), format!("n{id}")));
}
