//! The guarantees of the local tier when keys live on different nodes.

use crate::rig::{self, KEYS};
use crate::support::{GRACE, assert_error, await_reply};

#[test]
fn keys_of_every_shard_hit_and_follow_direct_writes() {
    let (proxy, cluster) = rig::start();
    let mut client = rig::reader_of_every_shard(&proxy);
    proxy.warm(&mut client, "MGET primer");
    let reads = || cluster.calls("get") + cluster.calls("mget");
    let before = reads();
    assert_eq!(client.pipeline(["GET a", "MGET a b c"]), ["old", "[old old old]"]);
    assert_eq!(reads(), before);
    client.run("MSET a 1 b 2 c 3");
    assert_eq!(proxy.client().call("MGET a b c"), "[1 2 3]");
    rig::assert_cached_and_tracked(&proxy, &cluster, &KEYS);
}

#[test]
fn a_lock_or_job_on_one_node_makes_reads_of_another_see_earlier_writes() {
    let (proxy, relay, cluster) = rig::start_relayed();
    for coordinating in ["SET a holder NX", "LPOP {a}jobs", "BLPOP {a}jobs 0", "EVAL return(1) 1 a"] {
        let mut client = rig::reader_of_every_shard(&proxy);
        relay.hold_invalidations();
        cluster.nodes[0].run("SET b new");
        cluster.nodes[2].run("DEL a; RPUSH {a}jobs job");
        relay.await_held();
        client.send_all([coordinating, "GET b"]);
        let mut replies: Vec<_> = (0..2).map_while(|_| client.read_within(GRACE)).collect();
        relay.release();
        replies.extend(client.read_many(2 - replies.len()));
        assert_eq!(replies[1], "new", "after {coordinating}");
    }
}

#[test]
fn a_slow_node_holds_up_its_own_replies_in_order_and_no_other_client() {
    let (proxy, relay, _cluster) = rig::start_relayed();
    let (mut client, mut other) = (proxy.client(), proxy.client());
    client.run("MSET a fast b slow");
    relay.hold_containing("slow");
    client.send_all(["GET b", "GET a", "MGET a b"]);
    relay.await_held();
    assert_eq!(other.call("INCR c"), "1");
    client.assert_silent();
    relay.release();
    assert_eq!(client.read_many(3), ["slow", "fast", "[fast slow]"]);
}

#[test]
fn a_split_write_whose_reply_is_lost_runs_once_and_closes_its_client() {
    let (proxy, relay, cluster) = rig::start_relayed();
    let mut client = rig::reader_of_every_shard(&proxy);
    relay.hold_all();
    client.send("MSET a new b new");
    await_reply(&mut cluster.nodes[0].client(), "GET b", "new");
    relay.cut();
    assert_eq!(client.read_to_close(), "");
    proxy.await_reply("MGET a b", "[new new]");
    assert_eq!(cluster.nodes[0].calls("mset") + cluster.nodes[0].calls("set"), 2);
}

#[test]
fn a_user_has_its_own_rights_on_every_shard() {
    let (proxy, cluster) = rig::start();
    rig::reader_of_every_shard(&proxy);
    cluster.run_on_all("ACL SETUSER ann on >pw ~a ~b +@read +@write +@connection -cluster");
    let mut client = proxy.client();
    assert_error(client.call("AUTH ann wrong"), "WRONGPASS");
    assert_eq!(client.pipeline(["AUTH ann pw", "MGET a b"]), ["OK", "[old old]"]);
    for command in ["GET c", "MGET a b c", "SET c new"] {
        assert_error(client.call(command), "NOPERM");
    }
}
