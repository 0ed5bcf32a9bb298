//! Who may use the sidecar and its credentials, over TCP and Unix sockets.

use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};

use tempfile::TempDir;

use crate::support::{Client, Launch, Redis, assert_error, eventually};

/// The listener that counts as beyond loopback. The tests still reach it through 127.0.0.1.
const EVERY_INTERFACE: &str = "0.0.0.0";

/// A server on which `k` is `v`, and the URL with which a sidecar acts as its user `sidecar`.
fn guarded_redis() -> (Redis, String) {
    let redis = Redis::start();
    redis.run("SET k v; ACL SETUSER sidecar on >upstream-secret ~* &* +@all; ACL SETUSER ann on >ann-secret ~a* +@all");
    redis.run("CONFIG SET requirepass default-secret");
    let url = format!("redis://sidecar:upstream-secret@{}", redis.port);
    (redis, url)
}

#[track_caller]
fn assert_locked_out(client: &mut Client) {
    let commands = "GET k; MGET k; SET k w; PING; HELLO 3; SELECT 1; MULTI; BLPOP q 0; SUBSCRIBE c; MONITOR; INFO; \
        NEARCACHE STATS; NEARCACHE PURGE";
    for command in commands.split("; ") {
        let reply = client.call(command);
        assert!(reply.is_error("NOAUTH"), "`{command}` got {reply:?}");
    }
}

#[test]
fn on_loopback_the_credentials_of_the_url_serve_clients_that_send_no_auth() {
    let (_redis, url) = guarded_redis();
    let proxy = Launch::new("").start(&url);
    let mut client = proxy.client();
    assert_eq!(proxy.warm(&mut client, "GET k"), "v");
    assert_eq!(client.pipeline(["ACL WHOAMI", "AUTH ann ann-secret", "ACL WHOAMI"]), ["sidecar", "OK", "ann"]);
    assert_error(client.call("GET k"), "NOPERM");
}

#[test]
fn beyond_loopback_a_client_must_authenticate_and_gets_only_its_own_rights() {
    let (_redis, url) = guarded_redis();
    let proxy = Launch::new("").host(EVERY_INTERFACE).start(&url);
    let mut client = proxy.client();
    assert_locked_out(&mut client);
    assert_error(client.call("AUTH wrong"), "WRONGPASS");
    assert_locked_out(&mut client);
    assert_eq!(client.pipeline(["AUTH ann ann-secret", "ACL WHOAMI", "RESET"]), ["OK", "ann", "RESET"]);
    assert_locked_out(&mut client);
}

#[test]
fn beyond_loopback_anonymous_clients_are_served_if_the_config_says_so() {
    let (_redis, url) = guarded_redis();
    let proxy = Launch::new("[listen]\nallow_anonymous = true").host(EVERY_INTERFACE).start(&url);
    assert_eq!(proxy.client().call("GET k"), "v");
}

#[test]
fn listen_password_guards_the_credentials_of_the_sidecar() {
    let (_redis, url) = guarded_redis();
    let proxy = Launch::new("[listen]\npassword = 'front-secret'").start(&url);
    for auth in ["AUTH front-secret", "AUTH default front-secret", "HELLO 3 AUTH default front-secret"] {
        let mut client = proxy.client();
        assert_locked_out(&mut client);
        for wrong in ["AUTH front", "AUTH front-secret2", "AUTH default-secret", "HELLO 3 AUTH default x"] {
            assert_error(client.call(wrong), "WRONGPASS");
        }
        assert_locked_out(&mut client);
        client.run(auth);
        assert_eq!(proxy.warm(&mut client, "GET k"), "v");
        assert_eq!(client.pipeline(["ACL WHOAMI", "RESET"]), ["sidecar", "RESET"]);
        assert_locked_out(&mut client);
    }
}

#[test]
fn listen_password_cannot_be_passed_by_a_server_that_accepts_any() {
    let redis = Redis::start();
    let proxy = Launch::new("[listen]\npassword = 'front-secret'").start(&redis.port.url());
    let mut client = proxy.client();
    assert_error(client.call("AUTH default anything"), "WRONGPASS");
    assert_locked_out(&mut client);
}

#[test]
fn passwords_can_come_from_files() {
    let (redis, _) = guarded_redis();
    let launch = Launch::new("[listen]\npassword_file = 'front'\n[upstream]\npassword_file = 'back'");
    let launch = launch.file("front", "front-secret\n").file("back", "upstream-secret\n");
    let proxy = launch.start(&format!("redis://sidecar@{}", redis.port));
    let mut client = proxy.client();
    assert_locked_out(&mut client);
    assert_eq!(client.pipeline(["AUTH front-secret", "ACL WHOAMI"]), ["OK", "sidecar"]);
}

#[test]
fn a_wrong_password_in_the_url_shows_in_replies_and_the_log() {
    let (redis, _) = guarded_redis();
    let proxy = Launch::new("").spawn(&format!("redis://sidecar:wrong-secret@{}", redis.port));
    let reply = proxy.client().call("GET k");
    assert!(reply.is_error("") && reply.text().contains("WRONGPASS"), "{reply:?}");
    proxy.process.await_log("WRONGPASS");
    assert!(!proxy.process.log().contains("-secret"));
}

#[test]
fn no_password_key_or_value_reaches_the_log_or_the_metrics() {
    let (redis, url) = guarded_redis();
    let proxy = Launch::new("[log]\nlevel = 'trace'").start(&url);
    let mut client = proxy.client();
    client.run("SET a-secret value-secret");
    proxy.warm(&mut client, "GET a-secret");
    client.pipeline(["AUTH wrong-secret", "HELLO 3 AUTH ann ann-secret", "GET key-secret", "NOSUCH value-secret"]);
    let _port = redis.stop();
    let mut shown = String::new();
    eventually("commands fail", || {
        shown = proxy.client().call("GET k").to_string();
        shown.contains("nearcache")
    });
    shown += &[proxy.process.log(), proxy.http("/metrics").1, proxy.http("/readyz").1].concat();
    assert!(!shown.contains("-secret"), "{shown}");
}

#[test]
fn a_unix_socket_serves_the_same_cache_and_replaces_a_dead_socket_file() {
    let (redis, dir) = (Redis::start(), TempDir::new().unwrap());
    let path = dir.path().join("nearcache.sock");
    // A datagram socket leaves the same file as a killed listener, and no forked copy of it can accept.
    drop(UnixDatagram::bind(&path).unwrap());
    let proxy = Launch::new("").args(&["--listen", &format!("unix:{}", path.display())]).start(&redis.port.url());
    proxy.warm(&mut proxy.client(), "GET k");
    let mut client = Client::over(UnixStream::connect(&path).unwrap());
    assert_eq!(proxy.hit(&mut client, "GET k").expect("a hit"), "(nil)");
    assert_eq!(client.pipeline(["SET k v", "GET k", "SUBSCRIBE c"]), ["OK", "v", "[subscribe c 1]"]);
}

#[test]
fn a_unix_path_that_holds_a_file_or_a_live_socket_is_left_alone() {
    let (redis, dir) = (Redis::start(), TempDir::new().unwrap());
    let [file, socket] = ["file", "socket"].map(|name| dir.path().join(name));
    std::fs::write(&file, "kept").unwrap();
    let _listener = UnixListener::bind(&socket).unwrap();
    for path in [&file, &socket].map(|path| path.display().to_string()) {
        let (succeeded, said) = Launch::new("").args(&["--listen", &format!("unix:{path}")]).finish(&redis.port.url());
        assert!(!succeeded && said.contains(&path), "{said}");
    }
    assert_eq!(std::fs::read_to_string(&file).unwrap(), "kept");
}
