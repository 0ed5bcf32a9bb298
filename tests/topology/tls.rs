//! TLS to the upstream: what is trusted, what is refused, and that every kind of connection uses it.

use crate::rig::{self, KEYS};
use crate::support::{Authority, Cluster, Launch, NO_TIMERS, Node, Port, Redis, await_reply};

const HOST: &str = "127.0.0.1";

#[track_caller]
fn assert_served(launch: Launch, url: &str) {
    assert_eq!(launch.start(url).client().pipeline(["SET k v", "GET k"]), ["OK", "v"]);
}

#[track_caller]
fn assert_refused(launch: Launch, url: &str, cause: &str) {
    let proxy = launch.spawn(url);
    let reply = proxy.client().call("SET k v");
    assert!(reply.is_error("ERR nearcache") && reply.text().to_lowercase().contains(cause), "{reply:?}");
    assert_eq!(proxy.metric("upstream_up"), 0);
}

#[test]
fn hits_invalidations_large_values_and_pinned_connections_work_over_tls() {
    let authority = Authority::generate();
    let (redis, port) = authority.redis(HOST);
    let proxy = Launch::new(&(authority.trust() + NO_TIMERS)).start(&format!("rediss://{port}"));
    let (mut client, mut subscriber) = (proxy.client(), proxy.client());
    assert_eq!(proxy.warm(&mut client, "GET k"), "(nil)");
    redis.run("SET k new");
    await_reply(&mut client, "GET k", "new");

    let large = "x".repeat(8 << 20);
    subscriber.run("SUBSCRIBE c");
    for before in ["PING", "WATCH k"] {
        client.run(before);
        let replies = client.pipeline([&["SET", "k", &large][..], &["GET", "k"], &["PUBLISH", "c", &large]]);
        assert!(replies[1].text() == large && subscriber.read().items()[2].text() == large);
    }
}

#[test]
fn the_systems_roots_are_trusted_unless_others_are_given() {
    let (authority, stranger) = (Authority::generate(), Authority::generate());
    let (_redis, port) = authority.redis("localhost");
    let url = format!("rediss://localhost:{}", port.number());
    assert_served(Launch::new("").env("SSL_CERT_FILE", &authority.root()), &url);
    assert_refused(Launch::new("").env("SSL_CERT_FILE", &stranger.root()), &url, "certificate");
    assert_refused(Launch::new(&stranger.trust()).env("SSL_CERT_FILE", &authority.root()), &url, "certificate");
}

#[test]
fn a_certificate_for_another_name_is_refused_unless_the_config_allows_it() {
    let authority = Authority::generate();
    let (redis, port) = authority.redis("redis.test");
    let url = format!("rediss://{port}");
    assert_refused(Launch::new(&authority.trust()), &url, "certificate");
    assert_refused(Launch::new(&(authority.trust() + "server_name = 'other.test'")), &url, "certificate");
    assert_eq!(redis.calls("set"), 0);
    assert_served(Launch::new(&(authority.trust() + "server_name = 'redis.test'")), &url);
    assert_served(Launch::new("[upstream.tls]\nverify = false"), &url);
}

#[test]
fn a_server_that_demands_a_client_certificate_gets_the_configured_one() {
    let authority = Authority::generate();
    let (redis, port) = authority.redis(HOST);
    redis.run("CONFIG SET tls-auth-clients yes");
    let (url, [certificate, key]) = (format!("rediss://{port}"), authority.issue("sidecar"));
    assert_refused(Launch::new(&authority.trust()), &url, &port.to_string());
    assert_served(Launch::new(&format!("{}cert_file = '{certificate}'\nkey_file = '{key}'", authority.trust())), &url);
}

#[test]
fn tls_never_falls_back_to_the_clear() {
    let (authority, redis) = (Authority::generate(), Redis::start());
    let launch = Launch::new(&format!("[upstream]\nconnect_timeout = '300ms'\n{}", authority.trust()));
    assert_refused(launch, &format!("rediss://{}", redis.port), &redis.port.to_string());
    assert_eq!(redis.calls("set"), 0);
}

#[test]
fn check_names_a_certificate_file_that_is_missing_or_holds_none() {
    let url = format!("rediss://{}", Port::reserve());
    for file in ["absent.pem", "empty.pem"] {
        let launch = Launch::new(&format!("[upstream.tls]\nca_file = '{file}'")).file("empty.pem", "no certificate");
        let (succeeded, said) = launch.args(&["check"]).finish(&url);
        assert!(!succeeded && said.contains(file), "{said}");
    }
}

#[test]
fn every_node_of_a_cluster_is_reached_over_tls() {
    let (authority, ports) = (Authority::generate(), [(); 3].map(|()| Port::reserve()));
    let start = |port| Node::start_on(Port::reserve(), &(authority.server_config(port, HOST) + "tls-cluster yes"));
    let cluster = Cluster::form(ports.each_ref().map(start));
    let proxy = Launch::new(&(authority.trust() + NO_TIMERS)).start(&format!("rediss://{}", ports[0]));
    rig::assert_cached_and_tracked(&proxy, &cluster, &KEYS);
}

#[test]
fn sentinels_and_their_master_are_reached_over_tls() {
    let (authority, sentinel_port) = (Authority::generate(), Port::reserve());
    let (_master, port) = authority.redis(HOST);
    let _sentinel = Redis::sentinel(&port, &(authority.server_config(&sentinel_port, HOST) + "tls-replication yes"));
    assert_served(Launch::new(&authority.trust()), &format!("rediss+sentinel://{sentinel_port}/main"));
}
