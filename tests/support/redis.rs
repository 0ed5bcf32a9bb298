//! A throwaway Redis or Valkey, with a direct connection for setting it up and watching it.
//! The binary is `REDIS_SERVER`, or else `redis-server` on the path.

use std::process::Command;

use parking_lot::Mutex;
use tempfile::TempDir;

use super::{Client, Port, Process, Reply, Request, eventually};

pub struct Redis {
    pub process: Process,
    pub port: Port,
    control: Mutex<Client>,
    dir: TempDir,
}

impl Redis {
    pub fn start() -> Self {
        Self::start_on(Port::reserve(), "")
    }

    /// `config` holds more lines of redis.conf.
    pub fn start_on(port: Port, config: &str) -> Self {
        let common = "save ''\nenable-debug-command local\nrepl-diskless-sync-delay 0";
        Self::spawn(port, &format!("{common}\n{config}"), &[])
    }

    /// Returns once the replica has synced.
    pub fn replica_of(master: &Redis) -> Self {
        let replica = Self::start_on(Port::reserve(), &format!("replicaof 127.0.0.1 {}", master.port.number()));
        replica.await_synced();
        replica
    }

    /// A sentinel that watches `master` under the name `main`, and alone may fail it over.
    pub fn sentinel(master: &Port, config: &str) -> Self {
        let monitor = format!("sentinel monitor main 127.0.0.1 {} 1", master.number());
        Self::spawn(Port::reserve(), &format!("{monitor}\n{config}"), &["--sentinel"])
    }

    fn spawn(port: Port, config: &str, flags: &[&str]) -> Self {
        let dir = TempDir::new().unwrap();
        let config = format!("bind {}\nport {}\nloglevel warning\n{config}\n", port.address().ip(), port.number());
        std::fs::write(dir.path().join("redis.conf"), config).unwrap();
        Self::launch(port, dir, flags)
    }

    fn launch(port: Port, dir: TempDir, flags: &[&str]) -> Self {
        let mut command = Command::new(std::env::var_os("REDIS_SERVER").unwrap_or("redis-server".into()));
        command.current_dir(dir.path()).arg("./redis.conf").args(flags);
        let mut process = Process::spawn(&mut command);
        process.await_listening(&port);
        let mut control = Client::connect(&port);
        eventually("Redis answers", || control.call("PING") == "PONG");
        Self { process, port, control: Mutex::new(control), dir }
    }

    #[track_caller]
    pub fn await_synced(&self) {
        eventually("the replica has synced", || self.call("INFO").field("master_link_status").as_deref() == Some("up"));
    }

    /// Kills the server and keeps its port, for a restart.
    pub fn stop(self) -> Port {
        self.port
    }

    /// Kills a server, waits out `outage`, and starts it again on the files that it left.
    pub fn restart(self, outage: impl FnOnce()) -> Self {
        drop(self.process);
        outage();
        Self::launch(self.port, self.dir, &[])
    }

    pub fn client(&self) -> Client {
        Client::connect(&self.port)
    }

    /// Sends one command straight to the server, as someone other than the proxy.
    #[track_caller]
    pub fn call(&self, request: impl Request) -> Reply {
        self.control.lock().call(request)
    }

    /// Like `call`, for commands separated by `;` that must all succeed.
    #[track_caller]
    pub fn run(&self, commands: &str) {
        self.control.lock().run(commands);
    }

    /// One field of INFO.
    pub fn info(&self, field: &str) -> String {
        self.call("INFO").field(field).unwrap_or_else(|| panic!("INFO has no {field}"))
    }

    /// How often a command, named in lower case, has run.
    pub fn calls(&self, command: &str) -> u64 {
        self.count_calls(|name| name == command)
    }

    /// How many commands have run, apart from the INFO that counts them.
    pub fn all_calls(&self) -> u64 {
        self.count_calls(|name| name != "info")
    }

    fn count_calls(&self, counted: impl Fn(&str) -> bool) -> u64 {
        let stats = self.call("INFO commandstats").text();
        let rows = stats.lines().filter_map(|line| line.strip_prefix("cmdstat_")?.split_once(":calls="));
        let calls = |row: &str| row.split(',').next().unwrap().parse::<u64>().unwrap();
        rows.filter(|(name, _)| counted(name)).map(|(_, row)| calls(row)).sum()
    }

    #[track_caller]
    pub fn await_blocked(&self, clients: usize) {
        eventually(&format!("{clients} clients are blocked"), || self.info("blocked_clients") == clients.to_string());
    }
}
