//! Connections by the thousand, connections that last one request, and more than the process has descriptors for.

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};

use crate::memory::{Baseline, open_files};
use crate::support::{Client, Proxy, Redis, eventually};

const REFUSAL: &str = "ERR max number of clients reached";

fn idle_connections(count: usize) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let redis = Redis::start();
    redis.run("SETRANGE page 19999 x");
    let proxy = Proxy::start(&redis.port, "");
    let baseline = Baseline::of(&proxy);
    // Each has had large buffers in both directions, and must have given them up.
    let write = format!("SET session {}", "x".repeat(20_000));
    let connect = |_| {
        let mut client = proxy.client();
        let replies = client.pipeline(["GET page", &write, "INCR visits"]);
        assert_eq!((replies[0].text().len(), replies[1].text()), (20_000, "OK".into()));
        client
    };
    let mut clients: Vec<_> = (0..count).map(connect).collect();
    let each_kib = || baseline.growth_mib() * 1024.0 / count as f64;
    eventually("an idle connection takes at most 8 KiB", || each_kib() <= 8.0);
    println!("{count} idle connections: {:.1} KiB each", each_kib());
    assert_eq!(redis.info("connected_clients"), "2", "one link, and the test's own connection");

    clients.iter_mut().for_each(|client| client.send("INCR visits"));
    assert_eq!(clients.iter_mut().map(|client| client.read().int()).max(), Some(2 * count as i64));
    drop(clients);
    eventually("every client is gone", || proxy.metric("connections") == 0);
    baseline.await_return(&format!("{count} connections"));
}

#[test]
fn an_idle_connection_takes_at_most_8_kib() {
    idle_connections(2000);
}

#[test]
#[ignore = "needs 10,000 descriptors"]
fn ten_thousand_connections_share_one_link() {
    idle_connections(10_000);
}

/// What a PHP page does: connect, log in, use a few keys and leave, with or without QUIT.
fn churn(count: usize) {
    let redis = Redis::start();
    redis.run("ACL SETUSER shop on >pw ~* +@all; SELECT 2; SET menu soup");
    let proxy = Proxy::start(&redis.port, "");
    let baseline = Baseline::of(&proxy);
    let accepted = || redis.info("total_connections_received").parse::<usize>().unwrap();
    let (accepted_before, files) = (accepted(), open_files(&proxy));
    for page in 1..=count {
        let mut client = proxy.client();
        client.run("AUTH shop pw; SELECT 2");
        assert_eq!(client.call("GET menu"), "soup");
        match page % 3 {
            0 => client.run("INCR pages; QUIT"),
            1 => client.run("WATCH cart; MULTI; INCR pages; EXEC"),
            _ => client.run("INCR pages"),
        }
    }
    assert_eq!(redis.call("GET pages").int(), count as i64);
    let (dialed, hits) = (accepted() - accepted_before, proxy.metric("hits_total"));
    println!("{count} short connections: {dialed} connections to Redis, {hits} hits");
    assert!(dialed <= 10 + count / 100, "Redis accepted {dialed} connections");
    assert!(hits > count as u64 / 2, "entries must outlive the connections that fetched them");
    eventually("every descriptor is closed or pooled", || open_files(&proxy) <= files + dialed);
    baseline.await_return(&format!("{count} short connections"));
}

#[test]
fn short_connections_do_not_reach_redis() {
    churn(600);
}

#[test]
#[ignore = "fills the machine's table of closed sockets"]
fn twenty_thousand_short_connections_leave_nothing_behind() {
    churn(20_000);
}

#[test]
fn out_of_descriptors_new_clients_are_refused_and_old_ones_are_served() {
    let redis = Redis::start();
    let proxy = Proxy::start(&redis.port, "");
    let mut old = proxy.client();
    proxy.warm(&mut old, "GET k");
    let limit = Some(open_files(&proxy) as u64 + 20);
    prlimit(Pid::from_raw(proxy.process.id() as i32), Resource::Nofile, Rlimit { current: limit, maximum: limit })
        .unwrap();

    let mut crowd: Vec<Client> = (0..100).map(|_| proxy.client()).collect();
    // Clients are accepted in order, so all have been dealt with once the last has.
    assert_eq!(crowd.pop().unwrap().read_to_close(), format!("-{REFUSAL}\r\n"));
    crowd.retain_mut(|client| {
        _ = client.write(b"PING\r\n");
        let reply = client.read();
        assert!(reply == "PONG" || reply.is_error(REFUSAL), "{reply}");
        reply == "PONG"
    });
    assert!((15..30).contains(&crowd.len()), "{} clients were served", crowd.len());
    assert_eq!(old.pipeline(["SET k v", "GET k"]), ["OK", "v"]);
    let watches: Vec<_> = crowd.iter_mut().map(|client| client.call("WATCH k").text()).collect();
    assert!(watches.last().unwrap().contains("Too many open files"), "{watches:?}");

    drop(crowd);
    proxy.await_reply("WATCH k", "OK");
}
