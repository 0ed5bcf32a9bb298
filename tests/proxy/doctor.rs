//! `nearcache doctor`: each fault is found, and the remedy that it prints cures it.

use crate::support::{Authority, Cluster, Launch, Node, Port, Proxy, Redis, Relay, eventually};

/// A loaded machine would fill it.
const NO_SLOW_LOG: &str = "slowlog-log-slower-than -1";

struct Verdict {
    is_well: bool,
    output: String,
}

/// `sidecar` is the port on which a sidecar may be listening.
fn doctor_beside(sidecar: &Port, upstream: &str, config: &str) -> Verdict {
    let args = ["doctor", "--listen", &sidecar.to_string()];
    let (is_well, output) =
        Launch::new(config).args(&args).env("NEARCACHE_UPSTREAM__CONNECT_TIMEOUT", "10s").finish(upstream);
    assert_eq!(is_well, !output.contains("PROBLEM"), "{output}");
    Verdict { is_well, output }
}

fn doctor(upstream: &str, config: &str) -> Verdict {
    doctor_beside(&Port::reserve(), upstream, config)
}

fn redis() -> Redis {
    Redis::start_on(Port::reserve(), NO_SLOW_LOG)
}

impl Verdict {
    /// The lines from the first finding with this verdict on this check.
    #[track_caller]
    fn finding(&self, verdict: &str, check: &str) -> &str {
        let start = self.output.find(&format!("{verdict:8} {check}"));
        &self.output[start.unwrap_or_else(|| panic!("no `{verdict}` for `{check}` in:\n{}", self.output))..]
    }

    /// The rest of the line from where a problem's remedy has `start`.
    #[track_caller]
    fn remedy(&self, check: &str, start: &str) -> &str {
        let text = self.finding("PROBLEM", check).split_once("to do").unwrap().1;
        text[text.find(start).unwrap_or_else(|| panic!("no `{start}` in:\n{text}"))..].lines().next().unwrap()
    }

    #[track_caller]
    fn rule(&self, check: &str) -> String {
        ["[[rule]]", "match = \"", "cache = false\n"].map(|start| self.remedy(check, start)).join("\n")
    }

    #[track_caller]
    fn assert_well(&self) {
        assert!(self.is_well, "{}", self.output);
    }
}

#[test]
fn a_healthy_server_passes_every_check_and_is_left_unchanged() {
    let redis = redis();
    redis.run("CONFIG SET maxmemory 1gb");
    let verdict = doctor(&redis.port.url(), "");
    verdict.assert_well();
    for check in
        ["topology", "credentials", "version", "round trip", "tracking ", "eviction", "tracking table", "slow log"]
    {
        verdict.finding("ok", check);
    }
    verdict.finding("note", "sidecar");
    assert_eq!(redis.info("rdb_changes_since_last_save"), "0");
}

#[test]
fn a_server_that_is_down_or_is_no_sentinel_or_a_bad_tls_file_is_a_problem() {
    let (down, redis) = (Port::reserve(), redis());
    doctor(&down.url(), "").remedy("reachability", "check that the server runs");
    doctor(&format!("redis+sentinel://{}/main", redis.port), "").remedy("sentinel", "list only sentinels");
    doctor(&format!("redis://{},{down}", redis.port), "").remedy("topology", "name one server");
    doctor(&format!("{}/99", redis.port.url()), "").remedy("database", "remove the database number");
    let verdict = doctor(&format!("rediss://{down}"), "[upstream.tls]\nca_file = 'absent.pem'");
    assert!(verdict.finding("PROBLEM", "tls").contains("upstream.tls.ca_file"));
}

#[test]
fn a_wrong_or_missing_password_is_a_problem_and_no_password_is_printed() {
    let redis = redis();
    redis.run("CONFIG SET requirepass secret-1");
    for (login, is_well) in [("", false), (":secret-2@", false), ("secret-1@", false), (":secret-1@", true)] {
        let verdict = doctor(&format!("redis://{login}{}", redis.port), "");
        verdict.finding(if is_well { "ok" } else { "PROBLEM" }, "credentials");
        assert!(!verdict.output.contains("secret-"), "{}", verdict.output);
    }
}

#[test]
fn the_printed_acl_command_is_all_that_a_narrow_user_needs_to_cache() {
    let redis = redis();
    redis.run("ACL SETUSER app on >pw ~app:* +get; SET app:k v");
    let url = format!("redis://app:pw@{}", redis.port);
    redis.run(doctor(&url, "").remedy("tracking", "ACL SETUSER app +"));
    let verdict = doctor(&url, "");
    verdict.assert_well();
    verdict.finding("note", "slow log");
    let proxy = Launch::new("").start(&url);
    assert_eq!(proxy.warm(&mut proxy.client(), "GET app:k"), "v");
}

#[test]
fn a_full_server_and_a_full_tracking_table_are_cured_by_the_printed_commands() {
    let redis = redis();
    let mut tracker = redis.client().speaking(3);
    tracker.run("CLIENT TRACKING ON");
    tracker.pipeline((0..95).map(|n| format!("GET {n}")));
    redis.run("CONFIG SET tracking-table-max-keys 100; SETRANGE filler 40000000 x");
    let used: u64 = redis.info("used_memory").parse().unwrap();
    redis.run(&format!("CONFIG SET maxmemory {}", used + used / 20));
    let verdict = doctor(&redis.port.url(), "");
    redis.run(verdict.remedy("eviction", "CONFIG SET"));
    redis.run(verdict.remedy("tracking table", "CONFIG SET"));
    doctor(&redis.port.url(), "").assert_well();
}

#[test]
fn a_stall_in_the_slow_log_is_named_without_its_arguments() {
    let redis = Redis::start();
    redis.run("DEBUG SLEEP 0.3125");
    let verdict = doctor(&redis.port.url(), "");
    assert!(verdict.finding("PROBLEM", "slow log").contains("DEBUG took") && !verdict.output.contains("SLEEP"));
}

#[test]
fn a_round_trip_too_long_for_max_staleness_is_a_problem() {
    let redis = redis();
    let relay = Relay::start(&redis.port);
    relay.delay_ms(20);
    doctor(&relay.port.url(), "[cache]\nmax_staleness = '30ms'").remedy("round trip", "cache.max_staleness = ");
}

#[test]
fn a_replica_without_its_master_is_a_problem() {
    let (redis, down) = (redis(), Port::reserve());
    redis.run(&format!("REPLICAOF 127.0.0.1 {}", down.number()));
    doctor(&redis.port.url(), "").remedy("role", "point `upstream.url` at the master");
}

#[test]
fn each_tls_fault_leads_to_the_setting_that_cures_it() {
    let authority = Authority::generate();
    let (redis, port) = authority.redis("redis.test");
    redis.run(&format!("CONFIG SET {NO_SLOW_LOG} tls-auth-clients yes; SLOWLOG RESET"));
    let (url, [certificate, key]) = (format!("rediss://{port}"), authority.issue("client"));
    doctor(&port.url(), "").remedy("reachability", "use rediss://");
    doctor(&url, &Authority::generate().trust()).remedy("tls", "upstream.tls.ca_file");
    doctor(&url, &authority.trust()).remedy("tls", "upstream.tls.server_name");
    let named = authority.trust() + "server_name = 'redis.test'\n";
    doctor(&url, &named).remedy("", "upstream.tls.cert_file");
    doctor(&url, &format!("{named}cert_file = '{certificate}'\nkey_file = '{key}'")).assert_well();
}

#[test]
fn every_master_of_a_cluster_is_examined_and_a_lost_one_is_a_problem() {
    let mut cluster = Cluster::form([(); 3].map(|()| Node::start_on(Port::reserve(), NO_SLOW_LOG)));
    let verdict = doctor(&cluster.seed().url(), "");
    verdict.assert_well();
    assert_eq!(verdict.output.matches("the user may track keys").count(), 3);
    let lost = cluster.nodes.remove(2).redis.stop();
    assert!(doctor(&cluster.seed().url(), "").finding("PROBLEM", "reachability").contains(&lost.to_string()));
    cluster.nodes[0].run("CLUSTER DELSLOTS 0");
    doctor(&cluster.seed().url(), "").remedy("topology", "redis-cli --cluster check");
}

#[test]
fn the_master_that_a_sentinel_names_is_examined() {
    let master = redis();
    let sentinel = Redis::sentinel(&master.port, "");
    let url = format!("redis+sentinel://{}", sentinel.port);
    let verdict = doctor(&format!("{url}/main"), "");
    verdict.assert_well();
    assert!(verdict.output.contains(&format!("Node {}", master.port)));
    doctor(&format!("{url}/other"), "").remedy("sentinel", "SENTINEL MASTERS");
    doctor(&sentinel.port.url(), "").remedy("role", "redis+sentinel://");
}

#[test]
fn a_running_sidecar_is_judged_by_its_hit_ratio_even_behind_a_password() {
    let (redis, config) = (redis(), "[listen]\npassword = 'pw'");
    let proxy = Proxy::start(&redis.port, config);
    let mut client = proxy.client();
    client.run("AUTH pw");
    proxy.warm(&mut client, "GET k");
    client.pipeline(["GET k"; 2000]);
    let verdict = doctor_beside(&proxy.port, &redis.port.url(), config);
    verdict.assert_well();
    verdict.finding("ok", "hit ratio");
    assert!(verdict.finding("ok", "hot key").contains(" k: "));
    client.pipeline((0..2000).map(|n| format!("GET {n}")));
    doctor_beside(&proxy.port, &redis.port.url(), config).remedy("hit ratio", "raise cache.max_age");
}

#[test]
fn another_program_on_the_sidecars_address_is_a_problem() {
    let (redis, other) = (redis(), redis());
    doctor_beside(&other.port, &redis.port.url(), "").remedy("sidecar", "change `listen.addresses`");
}

#[test]
fn a_big_key_with_an_awkward_name_stays_text_and_its_printed_rule_matches_it() {
    let (redis, key) = (redis(), "a\"*[<\\\n\x1b[2J\u{e9}");
    let proxy = Proxy::start(&redis.port, "");
    redis.call(["SETRANGE", key, "2000000", "x"]);
    proxy.client().call(["GET", key]);
    let verdict = doctor_beside(&proxy.port, &redis.port.url(), "");
    assert!(!verdict.output.contains('\x1b'));
    doctor_beside(&proxy.port, &redis.port.url(), &verdict.rule("big key")).assert_well();
}

#[test]
fn a_hot_key_that_keeps_missing_is_a_problem() {
    let redis = redis();
    let proxy = Proxy::start(&redis.port, "");
    let mut client = proxy.client();
    std::thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            eventually("the key is a problem", || {
                doctor_beside(&proxy.port, &redis.port.url(), "").output.contains("match = \"counter\"")
            });
        });
        while !watcher.is_finished() {
            client.pipeline(["INCR counter", "GET counter"].repeat(200));
        }
    });
}
