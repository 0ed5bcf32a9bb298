//! Expiry: no key and no hash field is served past its TTL.
//! Active expiry is off, so Redis sends no invalidation and only the proxy's own deadline can end an entry.

use std::time::{Duration, Instant};

use crate::rig::Rig;
use crate::support::{Client, NO_TIMERS, sleep_ms};

fn rig() -> Rig {
    let rig = Rig::start(NO_TIMERS);
    rig.redis.run("DEBUG SET-ACTIVE-EXPIRE 0");
    rig
}

/// Runs `setup`, whose `$ttl` is in milliseconds, then `prepare`, and returns once that TTL has passed.
/// If the machine was too slow to prepare within the TTL, it starts again with a longer one.
fn outlive(rig: &Rig, setup: &str, mut prepare: impl FnMut()) {
    for ttl in [300, 1500, 8000] {
        let start = Instant::now();
        rig.redis.run(&setup.replace("$ttl", &ttl.to_string()));
        let expired = Instant::now() + Duration::from_millis(ttl + 2);
        prepare();
        if start.elapsed() < Duration::from_millis(ttl) {
            return std::thread::sleep(expired.saturating_duration_since(Instant::now()));
        }
    }
    panic!("the TTL always passed before the reads were prepared");
}

fn warm_all(rig: &Rig, client: &mut Client, reads: &[&str]) {
    for read in reads {
        rig.proxy.warm(client, read);
    }
}

#[test]
fn no_read_of_a_key_is_served_past_its_ttl() {
    let rig = rig();
    let mut client = rig.client();
    // One key per read, since the first read to reach Redis deletes the key and so announces it.
    let reads = ["GET a", "EXISTS b", "HGETALL h", "LRANGE l 0 -1"];
    let setup = "SET a v PX $ttl; SET b v PX $ttl; HSET h f v; PEXPIRE h $ttl; DEL l; RPUSH l v; PEXPIRE l $ttl";
    outlive(&rig, setup, || warm_all(&rig, &mut client, &reads));
    assert_eq!(reads.map(|read| client.call(read)), ["(nil)", "0", "[]", "[]"]);
}

#[test]
fn each_key_of_an_mget_expires_by_its_own_ttl() {
    let rig = rig();
    let mut client = rig.client();
    outlive(&rig, "SET a 1; SET b 2 PX $ttl; SET c 3 EX 9000", || warm_all(&rig, &mut client, &["MGET a b c"]));
    assert_eq!(client.call("MGET a b c"), "[1 (nil) 3]");
}

#[test]
fn a_read_of_several_keys_ends_with_the_first_to_expire() {
    let rig = rig();
    let mut client = rig.client();
    outlive(&rig, "SET a 1; SET b 2 PX $ttl", || client.run(&["EXISTS a b"; 5].join(";")));
    assert_eq!(client.call("EXISTS a b"), "1");
}

#[test]
fn a_ttl_given_to_a_warm_key_is_honoured() {
    let rig = rig();
    let mut client = rig.reader_of("k");
    client.run("PEXPIRE k 200");
    client.run(&["GET k"; 5].join(";"));
    sleep_ms(205);
    assert_eq!(client.call("GET k"), "(nil)");
}

#[test]
fn a_slow_fill_does_not_lengthen_a_ttl() {
    let rig = rig();
    let mut client = rig.client();
    outlive(&rig, "SET k value PX $ttl", || {
        client.run("GET k");
        rig.relay.delay_ms(120);
        client.run("GET k");
        rig.relay.delay_ms(0);
        rig.proxy.warm(&mut client, "GET k");
    });
    assert_eq!(client.call("GET k"), "(nil)");
}

#[test]
fn a_reader_that_arrives_after_the_ttl_does_not_share_an_earlier_fetch() {
    // The first read of a key passes through, and the second is a fill.
    for earlier_reads in 0..2 {
        let rig = rig();
        let (mut early, mut late) = (rig.client(), rig.client());
        rig.redis.run("SET k value");
        for _ in 0..earlier_reads {
            early.run("GET k");
        }
        rig.relay.hold_all();
        rig.redis.run("PEXPIRE k 150");
        early.send("GET k");
        sleep_ms(155);
        assert_eq!(rig.call_or_release(&mut late, "GET k"), "(nil)", "after {earlier_reads} earlier reads");
    }
}

#[test]
fn no_hash_field_is_served_past_its_ttl() {
    let rig = rig();
    let mut client = rig.client();
    let probe = "HPEXPIRE none 100 FIELDS 1 f";
    assert_eq!(client.call(probe), rig.redis.call(probe));
    if rig.redis.call(probe).is_error("ERR unknown command") {
        return;
    }
    let reads = ["HGET 0 brief", "HMGET 1 brief kept", "HGETALL 2", "HLEN 3", "HKEYS 4", "HVALS 5", "HEXISTS 6 brief"];
    let hashes = (0..7).map(|key| format!("HSET {key} brief 1 kept 2; HPEXPIRE {key} $ttl FIELDS 1 brief"));
    let setup = hashes.chain(["HSET all f 1; HPEXPIRE all $ttl FIELDS 1 f".into()]).collect::<Vec<_>>().join(";");
    // A proxy may decline to cache such a hash, so the reads are repeated but need not hit.
    outlive(&rig, &setup, || {
        for read in reads.iter().chain(&["EXISTS all"]) {
            client.run(&[*read; 5].join(";"));
        }
    });
    assert_eq!(client.pipeline(&reads[..3]), ["(nil)", "[(nil) 2]", "[kept 2]"]);
    // Some commands still count an expired field until it is deleted, so Redis says what is right.
    for read in reads[3..].iter().chain(&["EXISTS all"]) {
        assert_eq!(client.call(read), rig.redis.call(read), "{read}");
    }
}

#[test]
fn a_large_hash_without_field_ttls_is_cached() {
    let rig = rig();
    rig.redis.run(&format!("HSET h long {} f v", "x".repeat(200)));
    assert_eq!(rig.redis.call("OBJECT ENCODING h"), "hashtable");
    assert_eq!(rig.proxy.warm(&mut rig.client(), "HGET h f"), "v");
}
