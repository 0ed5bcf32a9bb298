//! The demonstration: how often an unchanged cache-aside application loads a hot key when it expires.

use std::io::Write;
use std::net::TcpStream;
use std::sync::Barrier;
use std::sync::mpsc::{Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::{Client, Proxy, Redis, Reply, Request, sleep_ms};

const CALLERS: usize = 1000;
const SIDECARS: usize = 3;
/// What the database takes for one query.
const LOAD: Duration = Duration::from_secs(1);
const LEASE: &str = "lease = '10s'";
const STALE_FOR: &str = "lease = '10s'\nstale_for = '30s'";

/// A connection that any number of callers share, as in Lettuce or StackExchange.Redis.
struct Connection(Mutex<(TcpStream, Sender<Sender<Reply>>)>);

impl Connection {
    fn open(sidecar: &Proxy) -> Self {
        let (stream, (callers, waiting)) = (TcpStream::connect(sidecar.port.address()).unwrap(), channel());
        stream.set_nodelay(true).unwrap();
        let mut replies = Client::over(stream.try_clone().unwrap());
        thread::spawn(move || waiting.iter().for_each(|caller: Sender<Reply>| caller.send(replies.read()).unwrap()));
        Self(Mutex::new((stream, callers)))
    }

    fn call(&self, command: &str) -> Reply {
        let ((caller, reply), mut shared) = (channel(), self.0.lock());
        shared.0.write_all(&command.encode()).unwrap();
        shared.1.send(caller).unwrap();
        drop(shared);
        reply.recv().unwrap()
    }

    /// The application. Returns how long the read took, or `None` if it went to the database.
    fn read_product(&self) -> Option<Duration> {
        let start = Instant::now();
        let cached = self.call("GET product:1");
        if cached == "(nil)" {
            thread::sleep(LOAD);
            assert_eq!(self.call("SET product:1 row EX 60"), "OK");
            return None;
        }
        assert_eq!(cached, "row");
        Some(start.elapsed())
    }
}

/// The loads of each expiry, and how many other callers waited for half of a load or more.
fn expire(rule: &str, connections: usize, expiries: usize) -> (Vec<usize>, Vec<usize>) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let (redis, config) = (Redis::start(), format!("[[rule]]\nmatch = 'product:*'\n{rule}"));
    let sidecars: Vec<_> = (0..SIDECARS).map(|_| Proxy::start(&redis.port, &config)).collect();
    let connections: Vec<_> = (0..connections).map(|n| Connection::open(&sidecars[n % SIDECARS])).collect();
    connections.iter().for_each(|connection| assert_eq!(connection.call("PING"), "PONG"));
    let once = |_| {
        sidecars[0].client().run("SET product:1 row EX 60");
        sidecars.iter().for_each(|sidecar| _ = sidecar.warm(&mut sidecar.client(), "GET product:1"));
        sidecars[0].client().run("PEXPIRE product:1 1");
        sleep_ms(600);
        let together = Barrier::new(CALLERS);
        let call = |caller: usize| {
            together.wait();
            connections[caller % connections.len()].read_product()
        };
        let waits: Vec<_> = thread::scope(|scope| {
            let callers: Vec<_> = (0..CALLERS).map(|caller| scope.spawn(move || call(caller))).collect();
            callers.into_iter().filter_map(|caller| caller.join().unwrap()).collect()
        });
        (CALLERS - waits.len(), waits.iter().filter(|&&wait| wait >= LOAD / 2).count())
    };
    (0..expiries).map(once).unzip()
}

#[test]
fn a_thousand_callers_on_three_sidecars_load_an_expired_key_once() {
    for (rule, connections) in [(LEASE, CALLERS), (STALE_FOR, CALLERS), (STALE_FOR, SIDECARS)] {
        assert_eq!(expire(rule, connections, 1).0, [1], "{rule} on {connections} connections");
    }
}

#[test]
#[ignore = "prints the table of docs/recipes.md"]
fn demonstration() {
    println!("\n{:<12}{:<14}{:<22}other callers who waited", "rule", "connections", "loads per expiry");
    for connections in [CALLERS, SIDECARS] {
        for (name, rule) in [("none", ""), ("lease", LEASE), ("stale_for", STALE_FOR)] {
            let (loads, waited) = expire(rule, connections, 3);
            println!("{name:<12}{connections:<14}{:<22}{waited:?}", format!("{loads:?}"));
            assert!(loads.iter().all(|&loads| loads > 0), "the key did not expire");
        }
    }
}
