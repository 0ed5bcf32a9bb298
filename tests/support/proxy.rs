//! The nearcache binary as a child process, seen only through its sockets and its log.
//! A test fails if the process panicked or died under it. `PROXY_BIN` names another build to test.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use tempfile::TempDir;

use super::{Client, DEADLINE, Port, Process, Reply, eventually, sleep_ms};

/// What a proxy is started with.
pub struct Launch {
    command: Command,
    dir: TempDir,
    host: &'static str,
    workers: usize,
}

impl Launch {
    pub fn new(config: &str) -> Self {
        let dir = TempDir::new().unwrap();
        std::fs::write(dir.path().join("nearcache.toml"), config).unwrap();
        let binary = std::env::var_os("PROXY_BIN").unwrap_or(env!("CARGO_BIN_EXE_nearcache").into());
        let mut command = Command::new(std::path::absolute(binary).unwrap());
        command.current_dir(dir.path()).env_clear();
        // Two workers put consecutive clients on different threads, whatever the machine.
        Self { command, dir, host: "127.0.0.1", workers: 2 }
    }

    pub fn args(mut self, args: &[&str]) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    /// Puts a file in the proxy's working directory.
    pub fn file(self, name: &str, text: &str) -> Self {
        std::fs::write(self.dir.path().join(name), text).unwrap();
        self
    }

    pub fn host(self, host: &'static str) -> Self {
        Self { host, ..self }
    }

    pub fn workers(self, workers: usize) -> Self {
        Self { workers, ..self }
    }

    /// Runs to its end, and returns whether it succeeded and all that it printed.
    pub fn finish(mut self, upstream: &str) -> (bool, String) {
        let (mut process, _ports) = self.run(upstream);
        (process.await_exit().success(), process.log())
    }

    fn run(&mut self, upstream: &str) -> (Process, [Port; 2]) {
        let (port, admin) = (Port::reserve(), Port::reserve());
        self.command.args(["--config", "nearcache.toml", "--upstream", upstream]);
        self.command.args(["--listen", &format!("{}:{}", self.host, port.number()), "--admin", &admin.to_string()]);
        self.command.args(["--workers", &self.workers.to_string()]);
        (Process::spawn(&mut self.command), [port, admin])
    }

    /// Returns once the proxy listens, whatever the state of its upstream.
    pub fn spawn(mut self, upstream: &str) -> Proxy {
        let (mut process, [port, admin]) = self.run(upstream);
        process.await_listening(&port);
        process.await_listening(&admin);
        Proxy { process, port, admin, dir: self.dir, has_exited: false }
    }

    /// Starts `nearcache sync`, and returns once its admin port listens.
    pub fn worker(mut self, upstream: &str) -> Proxy {
        self.command.arg("sync");
        let (mut process, [port, admin]) = self.run(upstream);
        process.await_listening(&admin);
        Proxy { process, port, admin, dir: self.dir, has_exited: false }
    }

    /// Returns once the proxy has a link to its upstream.
    pub fn start(self, upstream: &str) -> Proxy {
        let proxy = self.spawn(upstream);
        proxy.await_connected();
        proxy
    }
}

pub struct Proxy {
    pub process: Process,
    pub port: Port,
    pub admin: Port,
    dir: TempDir,
    has_exited: bool,
}

impl Proxy {
    pub fn await_exit(&mut self) -> std::process::ExitStatus {
        self.has_exited = true;
        self.process.await_exit()
    }

    /// Replaces a file in the working directory as Kubernetes does: by swapping a symlink.
    pub fn replace_file(&self, name: &str, text: &str) {
        let [target, link] = [(); 2].map(|()| self.dir.path().join(fastrand::u64(..).to_string()));
        std::fs::write(&target, text).unwrap();
        std::os::unix::fs::symlink(target, &link).unwrap();
        std::fs::rename(link, self.dir.path().join(name)).unwrap();
    }

    pub fn start(upstream: &Port, config: &str) -> Self {
        Launch::new(config).start(&upstream.url())
    }

    pub fn client(&self) -> Client {
        Client::connect(&self.port)
    }

    #[track_caller]
    pub fn await_connected(&self) {
        eventually("the proxy has a link", || {
            self.metric("upstream_up") > 0 && self.metric(r#"caching_off{reason="not_connected"}"#) == 0
        });
    }

    /// The status and body of a GET on the admin address.
    pub fn http(&self, path: &str) -> (u16, String) {
        self.http_request(&format!("GET {path} HTTP/1.1\r\nHost: localhost"))
    }

    /// The same for any request line and headers.
    pub fn http_request(&self, head: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(self.admin.address()).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        let request = format!("{head}\r\nConnection: close\r\n\r\n");
        stream.write_all(request.as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").expect("an HTTP response");
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
    }

    /// The sum of `nearcache_<name>` over its labels, unless `name` ends in some; 0 while it has no series.
    pub fn metric(&self, name: &str) -> u64 {
        let (_, page) = self.http("/metrics");
        let series = page.lines().filter_map(|line| line.strip_prefix("nearcache_")?.strip_prefix(name));
        let value = |rest: &str| rest.rsplit(' ').next().unwrap().parse::<f64>().unwrap();
        series.filter(|rest| rest.starts_with([' ', '{'])).map(value).sum::<f64>() as u64
    }

    /// The reply to a read, if it was a hit. No other client may be reading meanwhile.
    #[track_caller]
    pub fn hit(&self, client: &mut Client, read: &str) -> Option<Reply> {
        let before = self.metric("hits_total");
        let reply = client.call(read);
        (self.metric("hits_total") > before).then_some(reply)
    }

    /// Repeats a read on new connections until it answers `expected`, through whatever errors and closes.
    #[track_caller]
    pub fn await_reply(&self, read: &str, expected: &str) {
        eventually(&format!("`{read}` answers {expected}"), || {
            self.client().try_call(read).is_some_and(|reply| reply == expected)
        });
    }

    /// Repeats a read until it hits, so that no test of the cache passes with nothing cached.
    #[track_caller]
    pub fn warm(&self, client: &mut Client, read: &str) -> Reply {
        for attempt in 0..60 {
            if let Some(reply) = self.hit(client, read) {
                return reply;
            }
            sleep_ms(attempt / 8);
        }
        panic!("`{read}` never became a hit");
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert!(!self.process.log().contains("panicked"), "the proxy panicked");
            assert!(self.has_exited || self.process.is_running(), "the proxy died");
        }
    }
}
