#![expect(clippy::single_range_in_vec_init, reason = "a shard has a list of ranges")]

use super::*;
use crate::resp::Encode;

fn at(host: &str, port: u16) -> Endpoint {
    Endpoint { host: host.into(), port }
}

/// A range and its nodes, whose hosts are given as RESP.
type Row<'a> = (i64, i64, &'a [(&'a str, i64)]);

fn read(rows: &[Row]) -> Option<Vec<Shard>> {
    let mut reply = Vec::new();
    reply.array(rows.len());
    for &(first, last, nodes) in rows {
        reply.array(2 + nodes.len()).header(b':', first).header(b':', last);
        for &(host, port) in nodes {
            reply.extend(format!("*4\r\n{host}\r\n:{port}\r\n+id\r\n%1\r\n+hostname\r\n+other\r\n").bytes());
        }
    }
    shards(&reply, &at("seed", 1))
}

#[test]
fn the_ranges_of_one_master_make_one_shard() {
    let a = [("$1\r\na", 1), ("$3\r\n::1", 2)];
    let expected = vec![
        Shard { master: at("a", 1), replicas: vec![at("::1", 2)], slots: vec![0..=9, 11..=16383] },
        Shard { master: at("a", 3), replicas: vec![], slots: vec![10..=10] },
    ];
    assert_eq!(read(&[(0, 9, &a), (10, 10, &[("$1\r\na", 3)]), (11, 16383, &a)]), Some(expected));
}

#[test]
fn a_missing_host_is_the_asked_one_and_an_unknown_host_is_skipped() {
    let nodes = [("$0\r\n", 1), ("$-1", 2), ("_", 3), ("$1\r\n?", 4), ("$1\r\na", 0)];
    let shard = Shard { master: at("seed", 1), replicas: vec![at("seed", 2), at("seed", 3)], slots: vec![0..=1] };
    assert_eq!(read(&[(0, 1, &nodes), (2, 3, &nodes[3..])]), Some(vec![shard]));
}

#[test]
fn a_reply_without_valid_slots_gives_nothing() {
    for reply in ["-ERR This instance has cluster support disabled\r\n", "*0\r\n", "_\r\n", "*1\r\n:1\r\n", ""] {
        assert_eq!(shards(reply.as_bytes(), &at("seed", 1)), None, "{reply}");
    }
    for (first, last) in [(0, 16384), (-1, 5), (6, 5), (0, 65536)] {
        assert_eq!(read(&[(first, last, &[("$1\r\na", 1)])]), None, "{first}-{last}");
    }
}

const NODES: &str = "\
a1 10.0.0.1:6379@16379 myself,master - 0 1700 1 connected 0-8000
b2 10.0.0.2:6379@16379,two master - 0 1701 2 connected 8001-16383
c3 10.0.0.3:6379@16379 slave a1 0 1702 1 connected
";

fn digest(nodes: &str) -> u64 {
    fingerprint(Vec::new().bulk(nodes.as_bytes()))
}

#[test]
fn the_fingerprint_ignores_what_differs_between_nodes_that_agree() {
    let other = "\
c3 10.0.0.3:6379@16379,,tls-port=0,shard-id=9 myself,slave a1 0 0 3 connected
b2 10.0.0.2:6379@16379,two master,fail? - 1800 1790 2 disconnected 8001-16383 [5-<-a1]
d4 10.0.0.4:6379@16379 handshake - 0 0 0 connected
a1 10.0.0.1:6379@16379 master - 0 1805 1 connected 0-8000
";
    assert_eq!(digest(other), digest(NODES));
    assert_eq!(fingerprint(format!("={}\r\ntxt:{NODES}\r\n", NODES.len() + 4).as_bytes()), digest(NODES));
}

#[test]
fn the_fingerprint_follows_addresses_roles_failures_masters_and_slots() {
    let changes = [
        ("10.0.0.3", "10.0.0.9"),
        (",two", ",deux"),
        ("slave a1", "master -"),
        ("slave a1", "slave,fail a1"),
        ("slave a1", "slave b2"),
        ("0-8000", "0-7 9-8000"),
    ];
    for (from, to) in changes {
        assert_ne!(digest(&NODES.replace(from, to)), digest(NODES), "{to}");
    }
}
