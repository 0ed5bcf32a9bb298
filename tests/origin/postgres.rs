//! A throwaway PostgreSQL with the table `users` and the user `app`.

use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::support::{Authority, Port, Process, eventually};

/// The server refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    process: Process,
    pub port: Port,
    dir: TempDir,
}

/// Debian keeps the server's programs off the path.
fn program(name: &str) -> PathBuf {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    versions
        .map(|version| version.path().join("bin").join(name))
        .filter(|path| path.exists())
        .max()
        .unwrap_or(name.into())
}

fn command(name: &str, dir: &Path) -> Command {
    let mut command = Command::new(program(name));
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(dir).env("LC_ALL", "C");
    command
}

fn hand_over(path: &Path, mode: u32) {
    std::fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
    if rustix::process::geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

impl Postgres {
    /// With an authority, it offers TLS under the name `localhost`.
    pub fn start(authority: Option<&Authority>) -> Self {
        let (dir, port) = (TempDir::new().unwrap(), Port::reserve());
        hand_over(dir.path(), 0o700);
        let flags =
            ["-D", "data", "-U", "admin", "-E", "UTF8", "--no-sync", "--auth-host=scram-sha-256", "--auth-local=trust"];
        let made = command("initdb", dir.path()).args(flags).output().expect("PostgreSQL is installed");
        assert!(made.status.success(), "{made:?}");
        let mut server = command("postgres", dir.path());
        server.args(["-D", "data", "-h", "127.0.0.1", "-p", &port.number().to_string(), "-F", "-k"]).arg(dir.path());
        server.args(["-c", "shared_buffers=8MB", "-c", "timezone=UTC"]);
        if let Some(authority) = authority {
            for (from, name) in authority.issue("localhost").iter().zip(["server.crt", "server.key"]) {
                let path = dir.path().join("data").join(name);
                std::fs::copy(from, &path).unwrap();
                hand_over(&path, 0o600);
            }
            server.arg("-l");
        }
        let postgres = Self { process: Process::spawn(&mut server), port, dir };
        eventually("PostgreSQL answers", || postgres.try_sql("SELECT 1").is_ok());
        postgres.sql(
            "CREATE USER app SUPERUSER PASSWORD 'sesame'; CREATE TABLE users (id INT PRIMARY KEY, name VARCHAR(20));
             INSERT INTO users SELECT i, 'n' || i FROM generate_series(1, 200) i",
        );
        postgres
    }

    fn try_sql(&self, sql: &str) -> Result<String, String> {
        let mut client = Command::new(program("psql"));
        client.args(["-XAtq", "-U", "admin", "-d", "postgres", "-p", &self.port.number().to_string(), "-c", sql]);
        let output = client.arg("-h").arg(self.dir.path()).env("PGCLIENTENCODING", "UTF8").output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        self.try_sql(sql).unwrap()
    }

    /// The start of a config. It ends inside `[database]`.
    pub fn config(&self) -> String {
        format!("[database]\nurl = 'postgres://app:sesame@localhost:{}/postgres'\n", self.port.number())
    }
}

impl Drop for Postgres {
    /// SIGKILL would leave its children and its shared memory behind.
    fn drop(&mut self) {
        _ = command("pg_ctl", self.dir.path()).args(["stop", "-D", "data", "-m", "immediate", "-W"]).output();
        self.process.await_exit();
    }
}
