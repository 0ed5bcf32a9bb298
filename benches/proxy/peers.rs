//! The other proxies, with their default settings, except that they do not log each connection.

use std::path::Path;
use std::process::Command;

use crate::load::Address;
use crate::support::{Port, Process};

/// Where a peer listens and what it stands in front of.
pub struct Placement<'a> {
    pub dir: &'a Path,
    pub listen: &'a Address,
    pub upstream: &'a Port,
    pub password: Option<&'a str>,
}

impl Placement<'_> {
    fn listen(&self) -> String {
        match self.listen {
            Address::Tcp(address) => address.to_string(),
            Address::Unix(path) => path.display().to_string(),
        }
    }

    fn spawn(&self, command: &mut Command, file: &str, config: &str) -> Process {
        std::fs::write(self.dir.join(file), config).unwrap();
        Process::spawn(command.arg(file).current_dir(self.dir))
    }

    pub fn twemproxy(&self, stats: &Port) -> Process {
        let auth = self.password.map_or_default(|password| format!("  redis_auth: {password}\n"));
        let config =
            format!("pool:\n  listen: {}\n  redis: true\n{auth}  servers:\n   - {}:1\n", self.listen(), self.upstream);
        let flags =
            ["--verbose", "4", "--stats-addr", "127.0.0.1", "--stats-port", &stats.number().to_string(), "--conf-file"];
        self.spawn(Command::new("nutcracker").args(flags), "twemproxy.yml", &config)
    }

    pub fn predixy(&self, binary: &Path, workers: usize, is_cluster: bool) -> Process {
        let mut config = format!("Bind {}\nWorkerThreads {workers}\nLogNoticeSample 0\n", self.listen());
        let mut login = String::new();
        if let Some(password) = self.password {
            config += &format!("Authority {{\nAuth {password} {{\nMode write\n}}\n}}\n");
            login = format!("Password {password}\n");
        }
        let (kind, nodes) = match is_cluster {
            true => ("Cluster", "Servers"),
            false => ("Standalone", "RefreshMethod fixed\nHash crc16\nDistribution modula\nGroup only"),
        };
        config += &format!("{kind}ServerPool {{\n{login}{nodes} {{\n+ {}\n}}\n}}\n", self.upstream);
        self.spawn(&mut Command::new(binary), "predixy.conf", &config)
    }
}
