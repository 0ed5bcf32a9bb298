//! The upstream's name moves to another address. nss_wrapper gives the proxy a hosts file of its own.

use std::io::Write;
use std::time::Duration;

use tempfile::NamedTempFile;

use crate::rig;
use crate::support::{Cluster, Launch, NO_TIMERS, Node, Port, Proxy, Redis, eventually};

/// The name is `localhost`, so that no lookup leaves the machine even if the wrapper is missing.
fn start_by_name(port: &Port) -> (Proxy, NamedTempFile) {
    let hosts = NamedTempFile::new().unwrap();
    point_at(&hosts, port);
    let launch = Launch::new(NO_TIMERS).env("LD_PRELOAD", "libnss_wrapper.so");
    let launch = launch.env("NSS_WRAPPER_HOSTS", hosts.path().to_str().unwrap());
    let proxy = launch.start(&format!("redis://localhost:{}", port.number()));
    assert!(!proxy.process.log().contains("cannot be preloaded"), "install libnss-wrapper");
    (proxy, hosts)
}

fn point_at(hosts: &NamedTempFile, port: &Port) {
    let mut file = hosts.reopen().unwrap();
    let last_change = file.metadata().unwrap().modified().unwrap();
    writeln!(file, "{} localhost", port.address().ip()).unwrap();
    // The wrapper reads the file again only if its time differs by whole seconds.
    file.set_modified(last_change + Duration::from_secs(60)).unwrap();
}

#[test]
fn a_server_is_followed_to_the_new_address_of_its_name() {
    let old = Redis::start();
    let new = Redis::start_on(old.port.on_second_address(), "");
    old.run("SET k old");
    new.run("SET k new");
    let (proxy, hosts) = start_by_name(&old.port);
    assert_eq!(proxy.warm(&mut proxy.client(), "GET k"), "old");
    point_at(&hosts, &new.port);
    let _port = old.stop();
    proxy.await_reply("GET k", "new");
}

#[test]
fn a_cluster_is_followed_to_the_new_address_of_its_name_and_the_old_node_is_forgotten() {
    let old = Node::start();
    let new = Node::start_on(old.port.on_second_address(), "");
    let [mut old, new] = [old, new].map(|node| Cluster::form([node]));
    old.run_on_all("SET k old");
    new.run_on_all("SET k new");
    let (proxy, hosts) = start_by_name(old.seed());
    assert_eq!(proxy.warm(&mut proxy.client(), "GET k"), "old");
    point_at(&hosts, new.seed());
    let gone = old.nodes.remove(0).redis.stop();
    proxy.await_reply("GET k", "new");
    rig::assert_cached_and_tracked(&proxy, &new, &["k"]);
    eventually("the old node is forgotten", || !proxy.http("/metrics").1.contains(&gone.to_string()));
}
