//! `nearcache doctor`: looks at the upstream and at a running sidecar, and says what to do about each problem.
//! It changes nothing in either.

mod health;
mod node;
mod origin;
mod report;
mod sidecar;
mod upstream;

use std::io::{self, Write};
use std::sync::Arc;

use bytes::Bytes;

use self::report::Report;
use crate::config::Config;
use crate::resp;
use crate::upstream::{Connection, Dialer};

/// Prints the findings, and returns whether none is a problem.
pub async fn run(config: &Config) -> bool {
    let mut report = Report::default();
    match Dialer::new(&config.upstream, Arc::default()) {
        Ok(dialer) => {
            let (upstream, sidecar) =
                tokio::join!(upstream::examine(config, &dialer), sidecar::examine(config, &dialer));
            report.extend([upstream, origin::examine(config).await, sidecar]);
        }
        Err(error) => report.problem("tls", format!("{error:#}"), "correct [upstream.tls]"),
    }
    // The exit status still counts when nobody reads the output to its end.
    _ = write!(io::stdout(), "{report}");
    report.problems() == 0
}

/// A connection on which every command has a time limit.
struct Session<'a> {
    dialer: &'a Dialer,
    connection: Connection,
}

impl Session<'_> {
    /// Sends a command whose arguments are separated by spaces. The inner error is the server's.
    async fn ask(&mut self, command: &str) -> io::Result<Result<Bytes, String>> {
        self.call(&command.split(' ').map(str::as_bytes).collect::<Vec<_>>()).await
    }

    async fn call(&mut self, args: &[&[u8]]) -> io::Result<Result<Bytes, String>> {
        let exchange = async {
            let mut reply = self.connection.call(args).await?;
            while reply.starts_with(b">") {
                reply = self.connection.receive().await?;
            }
            Ok(reply)
        };
        let reply = self.dialer.in_time(exchange).await?;
        Ok(if resp::is_error(&reply) { Err(text(&reply)) } else { Ok(reply) })
    }
}

/// A reply of `name:value` lines.
struct Info(String);

impl Info {
    fn text(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }

    fn number(&self, name: &str) -> Option<u64> {
        self.text(name)?.parse().ok()
    }
}

fn text(frame: &[u8]) -> String {
    String::from_utf8_lossy(resp::text(frame)).into()
}

fn number(frame: &[u8]) -> Option<u64> {
    text(frame).parse().ok()
}
