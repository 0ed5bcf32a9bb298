//! The status page and the capacity curve: what they show, and to whom.

use crate::rig::Rig;
use crate::support::{Client, Cluster, Launch, NO_TIMERS, Port, Proxy, Redis, eventually};

/// The markup of the page's part with this id.
fn part(proxy: &Proxy, id: &str) -> String {
    let (status, page) = proxy.http("/");
    assert_eq!(status, 200);
    let (_, rest) = page.split_once(&format!("id=\"{id}\"")).expect("the part exists");
    rest.split("<section").next().unwrap().to_owned()
}

#[test]
fn the_page_shows_live_traffic() {
    let rig = Rig::start(NO_TIMERS);
    let mut client = rig.reader_of("the-star");
    rig.redis.run("SETRANGE the-whale 2097151 x");
    client.run("GET the-whale");
    eventually("the misses have left the recent figures", || {
        client.pipeline(["GET the-star"; 200]);
        part(&rig.proxy, "hit-ratio").contains("<b>100%</b>")
    });
    for chart in ["hit-ratio", "rate", "latency"] {
        assert!(part(&rig.proxy, chart).contains("d=\"M"), "{chart} has no line");
    }
    assert!(part(&rig.proxy, "findings").contains("Serving and caching"));
    assert!(part(&rig.proxy, "hot").contains(">the-star</code>"));
    let (big, capacity) = (part(&rig.proxy, "big"), part(&rig.proxy, "capacity"));
    assert!([">the-whale</code>", "2 MiB", "too big"].iter().all(|text| big.contains(text)), "{big}");
    assert!(capacity.contains("256 MiB") && capacity.matches("%<").count() == 5, "{capacity}");
}

#[test]
fn key_names_go_only_to_a_caller_who_asked_for_localhost_directly() {
    let rig = Rig::start(NO_TIMERS);
    rig.client().run("SETRANGE private-name 99999 x; GET private-name");
    let shows = |headers: &str| {
        let (status, page) = rig.proxy.http_request(&format!("GET / HTTP/1.1\r\n{headers}"));
        assert!(status == 200 && page.contains("97.7 KiB"), "the row is there for everyone");
        page.contains("private-name")
    };
    assert!(shows("Host: localhost:9380") && shows("Host: 127.0.0.1"));
    assert!(!shows("Host: example.com") && !shows("Host: localhost\r\nX-Forwarded-For: 192.0.2.1"));
}

#[test]
fn key_names_stay_text() {
    let rig = Rig::start(NO_TIMERS);
    let (mut client, name) = (rig.client(), "\"><script>alert(1)</script>&\u{202e}\n");
    client.call(["SETRANGE", name, "99999", "x"]);
    client.call(["GET", name]);
    let (_, page) = rig.proxy.http("/");
    assert!(page.contains(r">\&quot;&gt;&lt;script&gt;alert(1)&lt;/script&gt;&amp;\xe2\x80\xae\n</code>"), "{page}");
    assert!(!page.contains("<script"));
}

#[test]
fn the_page_names_a_node_that_is_down_and_no_password() {
    let upstream = Port::reserve();
    let proxy = Launch::new("").spawn(&format!("redis://app:url-secret@{upstream}"));
    eventually("the page says so", || part(&proxy, "findings").contains(&format!("{upstream} cannot be reached")));
    assert!(part(&proxy, "nodes").contains(">down<") && !proxy.http("/").1.contains("url-secret"));

    let redis = Redis::start_on(upstream, "");
    eventually("the login is refused", || part(&proxy, "nodes").contains(">login refused<"));
    redis.run("ACL SETUSER app on >url-secret ~* +@read +@write");
    eventually("caching is off", || part(&proxy, "findings").contains("Caching is off: no_permission"));
}

#[test]
fn a_wrong_password_of_the_sidecar_shows_even_while_a_client_has_a_right_one() {
    let redis = Redis::start();
    redis.run("CONFIG SET requirepass right");
    let proxy = Launch::new("").spawn(&format!("redis://:wrong@{}", redis.port));
    let mut client = proxy.client();
    client.run("AUTH right");
    proxy.warm(&mut client, "GET k");
    eventually("the metric says so", || proxy.metric(r#"caching_off{reason="login_refused"}"#) == 1);
    assert!(part(&proxy, "findings").contains("refuses the sidecar's login"));
}

#[test]
fn idle_callers_of_the_admin_port_are_bounded_and_starve_no_probe() {
    let rig = Rig::start("");
    let mut idle: Vec<_> = (0..100).map(|_| Client::connect(&rig.proxy.admin)).collect();
    assert_eq!(rig.proxy.http("/healthz").0, 200);
    assert_eq!(idle[0].read_to_close(), "");
}

#[test]
fn the_page_lists_every_node_of_a_cluster() {
    let cluster = Cluster::start();
    let proxy = Proxy::start(cluster.seed(), "");
    proxy.client().run("MGET a b c");
    let nodes = part(&proxy, "nodes");
    assert_eq!((nodes.matches(" slots<").count(), nodes.matches(">up<").count()), (3, 3), "{nodes}");
}

#[test]
fn the_admin_port_takes_nothing_but_reads() {
    let rig = Rig::start("");
    for path in ["/", "/metrics", "/healthz", "/readyz"] {
        for method in ["POST", "PUT", "DELETE"] {
            assert_eq!(rig.proxy.http_request(&format!("{method} {path} HTTP/1.1\r\nHost: localhost")).0, 405);
        }
    }
}

#[test]
fn the_capacity_curve_is_a_metric_once_there_are_reads() {
    let rig = Rig::start(NO_TIMERS);
    let curve = || {
        let (_, page) = rig.proxy.http("/metrics");
        let rows = page.lines().filter_map(|line| line.strip_prefix("nearcache_estimated_hit_ratio{size=\""));
        let rows = rows.map(|row| row.split_once("\"} ").unwrap());
        rows.map(|(size, ratio)| (size.to_owned(), ratio.parse::<f64>().unwrap())).collect::<Vec<_>>()
    };
    assert_eq!(curve(), []);
    rig.reader_of("k").pipeline(["GET k"; 5000]);
    let (sizes, ratios): (Vec<_>, Vec<_>) = curve().into_iter().unzip();
    assert_eq!(sizes, ["0.25", "0.5", "1", "2", "4"]);
    assert!(ratios.iter().all(|ratio| (0.8..=1.0).contains(ratio)), "{ratios:?}");
}
