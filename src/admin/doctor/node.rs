//! Whether a sidecar can reach one master, log in, and track keys there.

use std::io;
use std::time::Duration;

use futures_util::future::join_all;

use super::report::{Report, quoted};
use super::{Session, health, text};
use crate::clock::Time;
use crate::config::{Coherence, Config, Endpoint};
use crate::upstream::{DialError, Dialer, Server, Shard, Target, slot_of};

pub async fn examine(config: &Config, dialer: &Dialer, shard: &Shard) -> Report {
    let mut report = Report::about(format!("Node {}", shard.master));
    match connect(config, dialer, &shard.master).await {
        Err(failure) => report.extend([failure]),
        Ok((mut session, server)) => {
            describe(config, &server, &mut report);
            let checks = async {
                time_round_trips(config, &mut session, &mut report).await?;
                match config.cache.coherence {
                    Coherence::Tracking => try_tracking(config, &mut session, shard, &mut report).await?,
                    Coherence::Pubsub => report.note("tracking", "not used: a write that nobody announces is missed"),
                }
                health::examine(&mut session, &mut report).await
            };
            checks.await.unwrap_or_else(|error| lost(&mut report, &error));
        }
    }
    let replicas = join_all(shard.replicas.iter().map(|replica| connect(config, dialer, replica))).await;
    for (replica, outcome) in shard.replicas.iter().zip(replicas) {
        match outcome {
            Ok(_) => report.ok("replica", format!("{replica} accepts the login")),
            Err(failure) => report.extend([failure]),
        }
    }
    report
}

/// Opens a connection as a link is opened, or explains why that fails.
pub async fn connect<'a>(config: &Config, dialer: &'a Dialer, at: &Endpoint) -> Result<(Session<'a>, Server), Report> {
    let target = Target::new(vec![at.clone()], config.upstream.credentials());
    let cause = match dialer.link(&Target { database: config.upstream.url.database, ..target }).await {
        Ok((connection, server)) => return Ok((Session { dialer, connection }, server)),
        Err(DialError::Refused(reply)) => text(&reply),
        Err(DialError::Unreachable { cause, .. }) => cause,
    };
    let (mut report, (check, remedy)) = (Report::default(), diagnose(&cause, config));
    let remedy = if cause.starts_with("NOPERM") { grant(config, &["select"]) } else { remedy.into() };
    report.problem(check, format!("{at}: {cause}"), remedy);
    Err(report)
}

/// The check that a failure to connect belongs to, and what to do about it.
pub fn diagnose(cause: &str, config: &Config) -> (&'static str, &'static str) {
    const PASSWORD: &str = "put the user and password in `upstream.url`, or the password in `upstream.password_file`";
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| cause.contains(phrase));
    let is_tls = config.upstream.url.tls;
    if says(&["NOAUTH", "WRONGPASS", "NOPERM"]) {
        ("credentials", PASSWORD)
    } else if says(&["without any password configured"]) {
        ("credentials", "remove the password from the settings, or give Redis one")
    } else if says(&["DB index", "SELECT is not allowed"]) {
        ("database", "remove the database number from `upstream.url`, or choose one that the server has")
    } else if says(&["max number of clients"]) {
        ("reachability", "raise `maxclients` on the server, or find who holds the connections with CLIENT LIST")
    } else if says(&["DENIED"]) {
        ("reachability", "give Redis a password, which ends its protected mode")
    } else if says(&["not valid for name"]) {
        ("tls", "use a name that the certificate bears, in `upstream.url` or as `upstream.tls.server_name`")
    } else if says(&["certificate expired", "not valid yet"]) {
        ("tls", "renew the server's certificate, and check this machine's clock")
    } else if says(&["invalid peer certificate"]) {
        ("tls", "set `upstream.tls.ca_file` to the PEM file of the authority that signed the server's certificate")
    } else if says(&["fatal alert"]) {
        ("tls", "set `upstream.tls.cert_file` and `upstream.tls.key_file` to a certificate that the server accepts")
    } else if says(&["lookup", "no address"]) {
        ("reachability", "correct the host name, or the DNS record behind it")
    } else if is_tls && says(&["TLS handshake", "no answer", "reset", "closed", "pipe"]) {
        (
            "reachability",
            "check the network path, that this port speaks TLS, and whether it wants `upstream.tls.cert_file`",
        )
    } else if says(&["reset", "closed", "not RESP"]) {
        ("reachability", "check that this port is Redis's; if it expects TLS, use rediss://")
    } else {
        (
            "reachability",
            "check that the server runs at this address, and that no firewall or network policy is between",
        )
    }
}

pub fn lost(report: &mut Report, error: &io::Error) {
    let remedy = "look in the server's log for a restart, and in SLOWLOG GET for a command that blocks it";
    report.problem("reachability", format!("the server stopped answering: {error}"), remedy);
}

pub fn grant(config: &Config, commands: &[&str]) -> String {
    format!("on every node, run: ACL SETUSER {} +{}", user(config), commands.join(" +"))
}

/// To be printed only once Redis has accepted it: until then it may be a password in the wrong place.
fn user(config: &Config) -> String {
    config.upstream.credentials().and_then(|login| login.user).map_or("default".into(), |user| quoted(&user))
}

fn describe(config: &Config, server: &Server, report: &mut Report) {
    report.ok("reachability", "connected");
    match (config.upstream.url.tls, config.upstream.tls.verify) {
        (true, true) => report.ok("tls", "the certificate is valid"),
        (true, false) => report.note("tls", "the certificate is not checked, so anyone on the path can pose as Redis"),
        (false, _) => {}
    }
    report.ok("credentials", format!("logged in as {}", user(config)));
    let version = server.version.iter().map(u32::to_string).collect::<Vec<_>>().join(".");
    if server.can_track() || config.cache.coherence == Coherence::Pubsub {
        report.ok("version", version);
    } else {
        let version = if version.is_empty() { "a server without RESP3".into() } else { version };
        report.problem("version", format!("nothing can be cached from {version}"), "upgrade to Redis 6.2.7 or later");
    }
}

async fn time_round_trips(config: &Config, session: &mut Session<'_>, report: &mut Report) -> io::Result<()> {
    let mut times = [Duration::ZERO; 5];
    for time in &mut times {
        let sent = Time::now();
        // A refusal takes a round trip too, and is reported with the other permissions.
        _ = session.ask("PING").await?;
        *time = Time::now().since(sent);
    }
    times.sort();
    let (median, max_staleness) = (times[times.len() / 2], config.cache.max_staleness);
    if median < max_staleness / 2 {
        report.ok("round trip", format!("{median:.2?}"));
    } else {
        let text = format!("{median:.2?} is too long to keep entries proven fresh within {max_staleness:?}");
        let enough = (4 * median).as_millis() + 1;
        report.problem(
            "round trip",
            text,
            format!("move closer to Redis, or set cache.max_staleness = \"{enough}ms\""),
        );
    }
    Ok(())
}

/// Sends what a fill sends, about a key of our own that does not exist.
async fn try_tracking(
    config: &Config,
    session: &mut Session<'_>,
    shard: &Shard,
    report: &mut Report,
) -> io::Result<()> {
    let is_here = |key: &String| shard.slots.first().is_none_or(|slots| slots.contains(&slot_of(key.as_bytes())));
    let key = (0..1 << 20).map(|n| format!("nearcache:doctor:{n}")).find(is_here).unwrap_or_default();
    let steps = [
        ("ping", "PING".into()),
        ("client|tracking", "CLIENT TRACKING ON OPTIN".into()),
        ("client|caching", "CLIENT CACHING YES".into()),
        ("pttl", format!("PTTL {key}")),
        ("hpttl", format!("HPTTL {key} FIELDS 1 f")),
        ("hkeys", format!("HKEYS {key}")),
    ];
    let (mut denied, mut refusal) = (Vec::new(), None);
    for (name, command) in steps {
        match session.ask(&command).await? {
            // Redis judges the command before the key, which the user need not be allowed.
            Err(error) if error.starts_with("NOPERM") => denied.extend(error.contains("to run").then_some(name)),
            Err(error) if name != "hpttl" && denied.is_empty() => _ = refusal.get_or_insert(format!("{name}: {error}")),
            _ => {}
        }
    }
    if !denied.is_empty() {
        let text = format!("caching needs commands that the user may not run: {}", denied.join(", "));
        report.problem("tracking", text, grant(config, &denied));
    } else if let Some(refusal) = refusal {
        let remedy = "if this lasts, connect to a Redis that offers key tracking, or set cache.coherence = \"pubsub\"";
        report.problem("tracking", format!("the server refuses {refusal}"), remedy);
    } else {
        report.ok("tracking", "the user may track keys");
    }
    Ok(())
}
