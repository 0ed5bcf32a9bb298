//! The load generator and the upstream share the first core; the server under test has the next ones.

use std::process::Command;

pub struct Cores(Vec<usize>);

impl Cores {
    /// Pins this process to the first core that it may use. Its children start there too.
    pub fn claim() -> Self {
        let status = std::fs::read_to_string("/proc/self/status").expect("the benchmark needs Linux");
        let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
        let range = |range: &str| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            first.parse::<usize>().unwrap()..=last.parse().unwrap()
        };
        let cores = Self(list.trim().split(',').flat_map(range).collect());
        cores.share(std::process::id());
        cores
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn share(&self, pid: u32) {
        pin(pid, self.0.iter().take(1));
    }

    /// With too few cores, the last worker shares the first.
    pub fn dedicate(&self, pid: u32, workers: usize) {
        pin(pid, self.0.iter().cycle().skip(1).take(workers));
    }
}

fn pin<'a>(pid: u32, cores: impl Iterator<Item = &'a usize>) {
    let list = cores.map(usize::to_string).collect::<Vec<_>>().join(",");
    let attempt = || Command::new("taskset").args(["-apc", &list, &pid.to_string()]).output().expect("taskset runs");
    // An attempt fails if a thread ends under it.
    assert!((0..5).any(|_| attempt().status.success()), "taskset cannot pin process {pid} to {list}");
}
