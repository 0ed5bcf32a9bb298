//! Own writes: once a write is acknowledged, no client of that proxy reads the older value.
//! Invalidations are held back, so only the proxy's own bookkeeping can be right.

use crate::rig::Rig;
use crate::support::{NO_TIMERS, Proxy, Redis};

/// Writes that outdate a warm `GET k`, with what it must answer afterwards.
/// Commands separated by `;` share a pipeline; after `|` the writer first waits for its replies.
fn check_writes(writes: &[(&str, &str)]) {
    for level in ["coordinated", "bounded"] {
        for (write, expected) in writes {
            let rig = Rig::at_level(level);
            rig.redis.run("SET other new; SELECT 1; SET k new; SELECT 0");
            let function = "#!lua name=l\nredis.register_function('f', function() redis.call('SET', 'k', 'new') end)";
            assert_eq!(rig.redis.call(["FUNCTION", "LOAD", function]), "l");
            let (mut reader, mut writer) = (rig.reader_of("k"), rig.client());
            rig.relay.hold_invalidations();
            for pipeline in write.split(" | ") {
                for _ in 0..writer.send_all(pipeline.split(';')) {
                    let reply = rig.read_or_release(&mut writer);
                    assert!(!reply.is_error(""), "`{write}` failed: {reply}");
                }
            }
            assert_eq!(rig.call_or_release(&mut reader, "GET k"), *expected, "after `{write}` at level {level}");
        }
    }
}

#[test]
fn a_write_to_a_named_key_shows_at_once() {
    check_writes(&[
        ("SET k new", "new"),
        ("MSET a 1 k new", "new"),
        ("APPEND k er", "older"),
        ("DEL a k", "(nil)"),
        ("PEXPIREAT k 1", "(nil)"),
        ("GETDEL k", "(nil)"),
    ]);
}

#[test]
fn a_write_to_a_source_or_destination_shows_at_once() {
    check_writes(&[
        ("RENAME other k", "new"),
        ("RENAME k other", "(nil)"),
        ("COPY other k REPLACE", "new"),
        ("BITOP OR k other", "new"),
        ("SORT none STORE k", "(nil)"),
    ]);
}

#[test]
fn a_script_that_writes_an_undeclared_key_shows_at_once() {
    check_writes(&[
        ("EVAL redis.call('SET','k','new') 0", "new"),
        ("EVAL redis.call('SET','k','new') 1 other", "new"),
        ("FCALL f 0", "new"),
        ("MULTI; FCALL f 0; EXEC", "new"),
    ]);
}

#[test]
fn a_write_on_a_pinned_connection_shows_at_once() {
    check_writes(&[
        ("MULTI; SET k new; EXEC", "new"),
        ("MULTI | SET k new | EXEC", "new"),
        ("WATCH other | SET k new", "new"),
        ("WATCH other | FCALL f 0", "new"),
    ]);
}

#[test]
fn a_write_from_another_database_shows_at_once() {
    check_writes(&[
        ("SELECT 1 | COPY k k DB 0 REPLACE", "new"),
        ("SELECT 1 | EVAL redis.call('SELECT',0)redis.call('SET','k','new') 0", "new"),
        ("SELECT 1 | FLUSHALL", "(nil)"),
        ("FLUSHDB", "(nil)"),
        ("SWAPDB 0 1", "new"),
    ]);
}

#[test]
fn a_write_by_another_user_shows_at_once() {
    check_writes(&[
        ("ACL SETUSER u on >pw ~* +@all | AUTH u pw | SET k new", "new"),
        ("ACL SETUSER u on >pw ~* +@all | AUTH u pw | FCALL f 0", "new"),
    ]);
}

#[test]
fn a_blocking_pop_shows_in_its_list_at_once() {
    let rig = Rig::at_level("bounded");
    rig.redis.run("RPUSH q a b");
    let (mut reader, mut worker) = (rig.client(), rig.client());
    assert_eq!(rig.proxy.warm(&mut reader, "LLEN q"), "2");
    rig.relay.hold_invalidations();
    assert_eq!(rig.call_or_release(&mut worker, "BLPOP q 0"), "[q a]");
    assert_eq!(rig.call_or_release(&mut reader, "LLEN q"), "1");
}

#[test]
fn a_failing_bitfield_that_grows_a_string_shows_though_redis_announces_nothing() {
    let rig = Rig::start(NO_TIMERS);
    rig.redis.run("SET k v");
    let mut client = rig.client();
    assert_eq!(rig.proxy.warm(&mut client, "STRLEN k"), "1");
    assert_eq!(client.call("BITFIELD k OVERFLOW FAIL INCRBY u2 80 9"), "[(nil)]");
    assert_eq!(client.call("STRLEN k"), rig.redis.call("STRLEN k"));
}

#[test]
fn reads_and_writes_in_one_pipeline_keep_their_order() {
    let rig = Rig::start(NO_TIMERS);
    let mut client = rig.reader_of("k");
    let pipeline = ["GET k", "SET k 1", "GET k", "GET k", "EVAL redis.call('INCR','k') 0", "GET k", "DEL k", "GET k"];
    assert_eq!(client.pipeline(pipeline), ["old", "OK", "1", "1", "(nil)", "2", "1", "(nil)"]);
}

#[test]
fn a_fill_that_a_write_overtakes_leaves_nothing_behind() {
    let rig = Rig::at_level("bounded");
    rig.redis.run("SET k old");
    let (mut reader, mut writer) = (rig.client(), rig.client());
    assert_eq!(reader.call("GET k"), "old");
    writer.run("WATCH other; MULTI; SET k new");
    rig.relay.hold_containing("old");
    reader.send("GET k");
    rig.relay.await_held();
    writer.run("EXEC");
    rig.relay.hold_invalidations();
    rig.relay.release_held();
    assert_eq!(rig.read_or_release(&mut reader), "old");
    assert_eq!(rig.call_or_release(&mut reader, "GET k"), "new");
}

#[test]
fn no_client_reads_behind_an_acknowledged_counter_under_contention() {
    let redis = Redis::start();
    let proxy = Proxy::start(&redis.port, &format!("{NO_TIMERS}consistency = 'bounded'"));
    redis.run("SET n 0");
    proxy.warm(&mut proxy.client(), "GET n");
    std::thread::scope(|scope| {
        for increment in ["INCR n", "EVAL return(redis.call('INCR','n')) 0", "INCRBY n 1"] {
            let (mut writer, mut reader) = (proxy.client(), proxy.client());
            scope.spawn(move || {
                for _ in 0..200 {
                    let written = writer.call(increment).int();
                    for _ in 0..4 {
                        let read = reader.call("GET n").int();
                        assert!(read >= written, "read {read} after `{increment}` answered {written}");
                    }
                }
            });
        }
    });
}
