//! Slots that move: clients see no error, no redirect, no reordering and nothing stale.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use crate::rig;
use crate::support::{Client, Cluster, NO_TIMERS, Node, Proxy, await_reply, eventually};

/// Counts `{b}n` up from `last` in one pipeline, reading it after each step.
#[track_caller]
fn count_on(client: &mut Client, last: &mut i64) {
    for pair in client.pipeline(["INCR {b}n", "GET {b}n"].repeat(10)).chunks(2) {
        *last += 1;
        assert_eq!(pair, [last.to_string().as_str(); 2]);
    }
}

type Work<'a> = Box<dyn FnMut(&mut Client) + Send + 'a>;

/// Repeats each kind of work on its own client while the slot of `b` visits every node twice.
fn under_resharding(cluster: &Cluster, clients: Vec<(Client, Work)>) {
    let rounds: Vec<_> = clients.iter().map(|_| AtomicU64::new(0)).collect();
    let await_progress = || {
        for done in &rounds {
            let before = done.load(Relaxed);
            eventually("each client makes progress", || done.load(Relaxed) > before + 1);
        }
    };
    thread::scope(|scope| {
        let operator = scope.spawn(|| {
            for step in 0..6 {
                await_progress();
                cluster.migration("b", step % 3, (step + 1) % 3).finish();
            }
            await_progress();
        });
        let operator = Arc::new(operator);
        for ((mut client, mut work), done) in clients.into_iter().zip(&rounds) {
            let operator = operator.clone();
            scope.spawn(move || {
                while !operator.is_finished() {
                    work(&mut client);
                    done.fetch_add(1, Relaxed);
                }
            });
        }
    });
}

#[test]
fn a_pipeline_keeps_its_order_while_its_slot_moves_back_and_forth() {
    let (proxy, cluster) = rig::start();
    let mut last = 0;
    under_resharding(&cluster, vec![(proxy.client(), Box::new(|client| count_on(client, &mut last)))]);
    assert_eq!(cluster.owner("b").call("GET {b}n").int(), last);
    assert!(proxy.metric("redirects_total") > 0);
}

#[test]
fn no_kind_of_command_fails_while_slots_move_under_load() {
    let (proxy, cluster) = rig::start();
    let mut reader = proxy.client();
    reader.run("SET {b}hot v; MSET {b}1 0 {b}2 0 a 0");
    proxy.warm(&mut reader, "GET {b}hot");
    // Each command beside its reply, with `#` for the number of the round.
    let loads: [&[(&str, &str)]; 5] = [
        &[("GET {b}hot", "v"), ("MGET {b}hot c", "[v (nil)]"), ("GET {b}none", "(nil)")],
        &[("MSET {b}1 # {b}2 # a #", "OK"), ("MGET {b}1 a {b}2", "[# # #]"), ("EXISTS {b}1 {b}2 a", "3")],
        &[("MULTI", "OK"), ("INCR {b}t", "QUEUED"), ("GET {b}t", "QUEUED"), ("EXEC", "[# #]")],
        &[("EVAL return(redis.call('INCR',KEYS[1])) 1 {b}s", "#"), ("GET {b}s", "#")],
        &[("RPUSH {b}q #", "1"), ("BLPOP {b}q 0", "[{b}q #]")],
    ];
    let clients = loads.map(|load| {
        let mut round = 0;
        let work = move |client: &mut Client| {
            round += 1;
            let fill = |text: &str| text.replace('#', &round.to_string());
            let replies = client.pipeline(load.iter().map(|(command, _)| fill(command)));
            for (reply, (command, expected)) in replies.iter().zip(load) {
                assert_eq!(*reply, fill(expected).as_str(), "{command}");
            }
        };
        (proxy.client(), Box::new(work) as Work)
    });
    under_resharding(&cluster, clients.into());
}

#[test]
fn a_half_migrated_slot_serves_keys_on_both_sides_and_nothing_stale() {
    let (proxy, cluster) = rig::start();
    let (mut client, mut last) = (proxy.client(), 0);
    client.run("MSET {b}stays old {b}goes old");
    proxy.warm(&mut client, "GET {b}goes");
    count_on(&mut client, &mut last);
    let migration = cluster.migration("b", 0, 1);
    count_on(&mut client, &mut last);
    migration.move_key("{b}n");
    migration.move_key("{b}goes");
    count_on(&mut client, &mut last);
    assert!(proxy.metric(r#"redirects_total{kind="ask"}"#) > 0);

    for _ in 0..5 {
        assert_eq!(client.pipeline(["GET {b}stays", "GET {b}goes", "GET {b}none"]), ["old", "old", "(nil)"]);
    }
    cluster.nodes[1].run("ASKING; SET {b}goes new");
    await_reply(&mut client, "GET {b}goes", "new");
    assert_eq!(
        client.pipeline(["MULTI", "APPEND {b}goes er", "EXEC", "GET {b}goes"]),
        ["OK", "QUEUED", "[5]", "newer"]
    );
    assert_eq!(client.pipeline(["RPUSH {b}q job", "BLPOP {b}q 0"]), ["1", "[{b}q job]"]);

    // Redis answers TRYAGAIN until both keys are on one side.
    client.send_all(["RENAME {b}stays {b}goes", "GET {b}goes"]);
    eventually("the command is put off", || proxy.metric(r#"redirects_total{kind="tryagain"}"#) > 0);
    migration.finish();
    assert_eq!(client.read_many(2), ["OK", "old"]);
}

#[test]
fn a_cached_nil_ends_when_its_slot_moves_though_every_read_hits() {
    let (proxy, cluster) = rig::start();
    let mut client = proxy.client();
    assert_eq!(proxy.warm(&mut client, "GET b"), "(nil)");
    cluster.migration("b", 0, 1).finish();
    cluster.nodes[1].run("SET b new");
    await_reply(&mut client, "GET b", "new");
}

#[test]
fn an_own_write_to_a_slot_that_has_just_moved_ends_its_cached_nil() {
    let (proxy, cluster) = rig::start();
    let mut reader = proxy.client();
    assert_eq!(proxy.warm(&mut reader, "GET b"), "(nil)");
    cluster.migration("b", 0, 1).finish();
    proxy.client().run("SET b new");
    assert_eq!(reader.call("GET b"), "new");
}

#[test]
fn a_blocked_client_follows_its_slot_and_a_watcher_never_commits_blindly() {
    let (proxy, cluster) = rig::start();
    let (mut worker, mut watcher) = (proxy.client(), proxy.client());
    worker.send("BLPOP {b}q 0");
    cluster.nodes[0].await_blocked(1);
    watcher.run("WATCH b");
    cluster.migration("b", 0, 1).finish();
    cluster.nodes[1].run("RPUSH {b}q job; SET b changed");
    assert_eq!(worker.read(), "[{b}q job]");

    for command in ["MULTI", "SET b blind", "EXEC"] {
        let reply = watcher.try_call(command);
        assert!(reply.as_ref().is_none_or(|reply| !reply.to_string().contains("MOVED")), "{reply:?}");
    }
    assert_eq!(cluster.nodes[1].call("GET b"), "changed");
}

#[test]
fn a_shard_subscriber_whose_slot_moves_is_never_left_open_and_deaf() {
    let (proxy, cluster) = rig::start();
    let mut subscriber = proxy.client();
    subscriber.run("SSUBSCRIBE b");
    cluster.migration("b", 0, 1).finish();
    // A client of a standalone server expects no SUNSUBSCRIBE that it did not ask for, but it does reconnect.
    assert_eq!(subscriber.read_to_close(), "");
    let mut subscriber = proxy.client();
    assert_eq!(subscriber.call("SSUBSCRIBE b"), "[ssubscribe b 1]");
    cluster.nodes[1].run("SPUBLISH b m");
    assert_eq!(subscriber.read(), "[smessage b m]");
}

#[test]
fn a_shard_added_later_is_used_tracked_and_covered() {
    let spare = Node::start();
    let (proxy, mut cluster) = rig::start();
    let mut client = rig::reader_of_every_shard(&proxy);
    let added = cluster.add_master(spare);
    cluster.migration("b", 0, added).finish();
    cluster.nodes[added].run("SET b new");
    await_reply(&mut client, "GET b", "new");
    rig::assert_cached_and_tracked(&proxy, &cluster, &rig::KEYS);
    await_reply(&mut client, "DBSIZE", "3");
}

#[test]
fn a_cached_nil_ends_while_its_slot_is_still_migrating() {
    let cluster = Cluster::start();
    let proxy = Proxy::start(cluster.seed(), NO_TIMERS);
    let mut client = proxy.client();
    assert_eq!(proxy.warm(&mut client, "GET b"), "(nil)");
    let _unfinished = cluster.migration("b", 0, 1);
    cluster.nodes[1].run("ASKING; SET b created");
    await_reply(&mut client, "GET b", "created");
}
