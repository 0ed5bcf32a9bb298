//! A child process that dies with its owner.
//! Its output goes to a log, which a failing test prints.

use std::fs;
use std::net::TcpStream;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::{Port, eventually};

const LOG_LINES_SHOWN: usize = 40;

pub struct Process {
    name: String,
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let name = command.get_program().to_string_lossy().into_owned();
        let log = NamedTempFile::new().unwrap();
        let output = || log.as_file().try_clone().unwrap();
        let child = command.stdin(Stdio::null()).stdout(output()).stderr(output()).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("cannot start {name}: {error}")), name, log }
    }

    pub fn await_listening(&mut self, port: &Port) {
        eventually(&format!("{} listens on {port}", self.name), || {
            assert!(self.is_running(), "{} exited before it listened", self.name);
            TcpStream::connect(port.address()).is_ok()
        });
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn await_exit(&mut self) -> ExitStatus {
        eventually(&format!("{} exits", self.name), || !self.is_running());
        self.child.wait().unwrap()
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        eventually(&format!("the log says {text}"), || self.log().contains(text));
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy_owned(fs::read(self.log.path()).unwrap_or_default())
    }

    /// Returns once every thread has stopped.
    pub fn pause(&self) {
        self.signal(Signal::STOP);
        rustix::process::waitpid(Some(Pid::from_child(&self.child)), rustix::process::WaitOptions::UNTRACED).unwrap();
    }

    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Time on a CPU so far, in user and kernel mode, over all threads. Linux only.
    pub fn cpu_ns(&self) -> u64 {
        let tasks = fs::read_dir(format!("/proc/{}/task", self.id())).unwrap();
        let stats = tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("schedstat")).ok());
        stats.map(|stat| stat.split(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }

    /// Linux only.
    pub fn resident_mib(&self) -> f64 {
        self.status_mib("VmRSS:")
    }

    /// Linux only.
    pub fn peak_resident_mib(&self) -> f64 {
        self.status_mib("VmHWM:")
    }

    fn status_mib(&self, field: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let value = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        value.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
            eprintln!("--- log of {} ---\n{}", self.name, tail.join("\n"));
        }
    }
}
