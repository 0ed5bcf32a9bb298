//! A throwaway MariaDB or MySQL with a binlog, the database `shop`, and the user `app`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder, Row, Value};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::support::{Port, Process, eventually};

const SMALL: [&str; 3] =
    ["--innodb-buffer-pool-size=16M", "--innodb-flush-log-at-trx-commit=0", "--performance-schema=0"];
const SHOP: &str = "CREATE DATABASE shop CHARACTER SET utf8mb4; USE shop;
    CREATE USER app IDENTIFIED BY 'sesame';
    GRANT SELECT, INSERT, UPDATE, DELETE ON shop.* TO app; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO app;
    CREATE TABLE users (id INT PRIMARY KEY, name VARCHAR(20));
    INSERT INTO users WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 200)
        SELECT i, CONCAT('n', i) FROM n";

pub struct MySql {
    pub process: Process,
    pub port: Port,
    pub is_mariadb: bool,
    control: Mutex<Session>,
    dir: TempDir,
}

pub struct Session {
    connection: Option<Conn>,
    runtime: Runtime,
}

impl Session {
    fn open(socket: &Path) -> Option<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let options = OptsBuilder::default().socket(socket.to_str()).user(Some("root"));
        Some(Self { connection: Some(runtime.block_on(Conn::new(options)).ok()?), runtime })
    }

    /// Runs statements, and returns the first one's rows as lines of columns between spaces.
    #[track_caller]
    pub fn sql(&mut self, sql: &str) -> String {
        let connection = self.connection.as_mut().unwrap();
        let rows = self.runtime.block_on(async {
            let mut result = connection.query_iter(sql).await?;
            let rows = result.collect::<Row>().await?;
            result.drop_result().await.map(|()| rows)
        });
        let text = |value| {
            if let Value::Bytes(bytes) = value { String::from_utf8_lossy(&bytes).into() } else { "NULL".to_owned() }
        };
        let line = |row: Row| row.unwrap().into_iter().map(text).collect::<Vec<_>>().join(" ");
        rows.unwrap_or_else(|error| panic!("{sql}: {error}")).into_iter().map(line).collect::<Vec<_>>().join("\n")
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        _ = self.runtime.block_on(self.connection.take().unwrap().disconnect());
    }
}

fn command(program: &OsString, data: &Path) -> Command {
    let mut command = Command::new(program);
    command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
    command.arg("--no-defaults").arg(format!("--datadir={}", data.display())).args(SMALL);
    command.args(rustix::process::geteuid().is_root().then_some("--user=root"));
    command
}

/// An initialised data directory. Making one takes seconds, so it is kept for as long as the server stays the same.
fn template(program: &OsString, is_mariadb: bool) -> PathBuf {
    static MAKING: Mutex<()> = Mutex::new(());
    let _alone = MAKING.lock();
    let version = command(program, Path::new(".")).arg("--version").output().expect("the server is installed").stdout;
    let name: String = String::from_utf8_lossy(&version).chars().filter(char::is_ascii_alphanumeric).take(60).collect();
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    if !path.exists() {
        let draft = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let (program, flags): (_, &[_]) = match is_mariadb {
            true => (
                &"mariadb-install-db".into(),
                &["--skip-test-db", "--auth-root-authentication-method=normal", LOG_SIZE],
            ),
            false => (program, &["--initialize-insecure"]),
        };
        let made = command(program, &draft.path().join("data")).args(flags).output().unwrap();
        assert!(made.status.success(), "{made:?}");
        _ = std::fs::rename(draft.path().join("data"), &path);
    }
    path
}

const LOG_SIZE: &str = "--innodb-log-file-size=8M";

impl MySql {
    /// `flags` are more options for the server.
    pub fn start(flags: &[&str]) -> Self {
        Self::empty(std::env::var_os("MYSQL_SERVER"), flags).with_shop()
    }

    pub fn mariadb(flags: &[&str]) -> Self {
        Self::empty(None, flags).with_shop()
    }

    fn with_shop(self) -> Self {
        self.sql(SHOP);
        self
    }

    /// Returns once it has all that this server has.
    pub fn replica(&self) -> Self {
        let program = std::env::var_os("MYSQL_SERVER").filter(|_| !self.is_mariadb);
        // Its files are named differently, so only GTIDs can find a position in them.
        let replica = Self::empty(program, &["--server-id=2", "--log-bin=other", "--log-slave-updates"]);
        let (port, to) = (self.port.number(), if self.is_mariadb { "MASTER" } else { "SOURCE" });
        let login = format!("{to}_HOST='127.0.0.1', {to}_PORT={port}, {to}_USER='app', {to}_PASSWORD='sesame'");
        replica.sql(&match self.is_mariadb {
            true => format!("CHANGE MASTER TO {login}, MASTER_USE_GTID=slave_pos; START REPLICA"),
            false => {
                format!("CHANGE REPLICATION SOURCE TO {login}, SOURCE_AUTO_POSITION=1, SOURCE_SSL=1; START REPLICA")
            }
        });
        replica.await_having(self);
        replica.sql("USE shop");
        replica
    }

    pub fn await_having(&self, primary: &Self) {
        let head = if self.is_mariadb { "SELECT @@gtid_binlog_pos" } else { "SELECT @@gtid_executed" };
        eventually("the replica has caught up", || self.sql(head) == primary.sql(head));
    }

    fn empty(mysqld: Option<OsString>, flags: &[&str]) -> Self {
        let (is_mariadb, dir, port) = (mysqld.is_none(), TempDir::new().unwrap(), Port::reserve());
        let (program, data) = (mysqld.unwrap_or("mariadbd".into()), dir.path().join("data"));
        assert!(
            Command::new("cp").arg("-R").arg(template(&program, is_mariadb)).arg(&data).status().unwrap().success()
        );
        _ = std::fs::remove_file(data.join("auto.cnf"));
        let (mut server, socket) = (command(&program, &data), dir.path().join("socket"));
        server.args([format!("--port={}", port.number()), format!("--socket={}", socket.display())]);
        server.arg(format!("--tmpdir={}", dir.path().display()));
        server.args([
            "--bind-address=127.0.0.1",
            "--skip-name-resolve",
            "--innodb-use-native-aio=0",
            "--sync-binlog=0",
        ]);
        server.args(["--server-id=1", "--log-bin=bin", "--binlog-format=ROW"]);
        server.args(if is_mariadb {
            &[LOG_SIZE][..]
        } else {
            &["--mysqlx=0", "--gtid-mode=ON", "--enforce-gtid-consistency"]
        });
        let mut process = Process::spawn(server.args(flags));
        process.await_listening(&port);
        let mut control = None;
        eventually("the database answers", || {
            control = Session::open(&socket);
            control.is_some()
        });
        Self { process, port, is_mariadb, control: Mutex::new(control.unwrap()), dir }
    }

    /// Another connection as root.
    pub fn session(&self) -> Session {
        let mut session = Session::open(&self.dir.path().join("socket")).unwrap();
        session.sql("USE shop");
        session
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        self.control.lock().unwrap().sql(sql)
    }

    /// The start of a config. It ends inside `[database]`.
    pub fn config(&self) -> String {
        format!("[database]\nurl = 'mysql://app:sesame@{}/shop'\n", self.port)
    }

    /// How many prepared statements have run. Only nearcache uses any.
    pub fn statements(&self) -> u64 {
        self.sql("SHOW GLOBAL STATUS LIKE 'Com_stmt_execute'").rsplit(' ').next().unwrap().parse().unwrap()
    }

    pub fn connections(&self, condition: &str) -> u64 {
        let sql = format!("SELECT COUNT(*) FROM information_schema.processlist WHERE user = 'app' AND {condition}");
        self.sql(&sql).parse().unwrap()
    }
}
