//! How the sidecar that runs with these settings is doing, asked as one of its clients.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use bytesize::ByteSize;
use tokio::net::{TcpStream, UnixStream};

use super::report::{Report, quoted};
use super::{Info, Session, number, text};
use crate::config::{Address, Config, Credentials};
use crate::metrics::Metrics;
use crate::resp;
use crate::rule::Rules;
use crate::upstream::{Connection, Dialer, Stream};

/// Fewer reads than this say nothing about the hit ratio.
const ENOUGH_READS: u64 = 1000;
const GOOD_RATIO: f64 = 0.9;
/// Misses a second at which one key is a load of its own on Redis.
const HEAVY: f64 = 1000.0;
const ROWS: usize = 5;

pub async fn examine(config: &Config, dialer: &Dialer) -> Report {
    let address = local_address(config);
    let mut report = Report::about(format!("Sidecar {address}"));
    match dialer.in_time(connect(&address)).await {
        Err(error) => report.note("sidecar", format!("none is running here: {error}")),
        Ok(stream) => {
            let gauge = Metrics::default().connections;
            let mut session = Session { dialer, connection: Connection::new(stream, gauge) };
            if let Err(error) = interview(config, &mut session, &mut report).await {
                let remedy = "read the sidecar's log; if another program has this address, change `listen.addresses`";
                report.problem("sidecar", error.to_string(), remedy);
            }
        }
    }
    report
}

/// Prefers a listener that admits a client without a password.
fn local_address(config: &Config) -> Address {
    let is_exposed = |address: &&Address| matches!(address, Address::Tcp(at) if !at.ip().is_loopback());
    match config.listen.addresses.iter().min_by_key(is_exposed).expect("the settings have a listener").clone() {
        Address::Tcp(SocketAddr::V4(at)) if at.ip().is_unspecified() => {
            Address::Tcp((Ipv4Addr::LOCALHOST, at.port()).into())
        }
        Address::Tcp(at) if at.ip().is_unspecified() => Address::Tcp((Ipv6Addr::LOCALHOST, at.port()).into()),
        address => address,
    }
}

async fn connect(address: &Address) -> io::Result<Stream> {
    Ok(match address {
        Address::Tcp(at) => Box::new(TcpStream::connect(at).await?),
        Address::Unix(path) => Box::new(UnixStream::connect(path).await?),
    })
}

async fn interview(config: &Config, session: &mut Session<'_>, report: &mut Report) -> io::Result<()> {
    let wants_password = |reply: &Result<_, String>| reply.as_ref().is_err_and(|error| error.starts_with("NOAUTH"));
    let mut stats = session.ask("NEARCACHE STATS").await?;
    let own = config.listen.password.clone().map(|password| Credentials { user: None, password });
    if let Some(credentials) = own.or(config.upstream.credentials()).filter(|_| wants_password(&stats)) {
        _ = session.call(&credentials.command()).await?;
        stats = session.ask("NEARCACHE STATS").await?;
    }
    if wants_password(&stats) {
        report.note("sidecar", "not checked; it needs a password that these settings lack");
        return Ok(());
    }
    let stats = stats.map_err(|error| io::Error::other(format!("NEARCACHE STATS gave: {error}")))?;
    caching(config, &Info(text(&stats)), report);
    match session.ask(&format!("NEARCACHE HOTKEYS {ROWS}")).await? {
        Ok(rows) => resp::elements(&rows).for_each(|row| _ = hot_key(config, row, report)),
        Err(error) => report.note("hot key", format!("not checked: {error}")),
    }
    match session.ask(&format!("NEARCACHE BIGKEYS {ROWS}")).await? {
        Ok(rows) => resp::elements(&rows).for_each(|row| _ = big_key(config, row, report)),
        Err(error) => report.note("big key", format!("not checked: {error}")),
    }
    Ok(())
}

fn caching(config: &Config, stats: &Info, report: &mut Report) {
    let (count, max_memory) = (|name| stats.number(name).unwrap_or(0), config.cache.max_memory);
    if max_memory == 0 {
        return report.note("caching", "off, because cache.max_memory is 0");
    }
    if stats.text("caching") != Some("on") {
        let remedy = "solve the upstream's problems first; the sidecar's log and nearcache_caching_off give the reason";
        return report.problem("caching", "off, so every read goes to Redis", remedy);
    }
    let used = count("cache_bytes");
    report
        .ok("caching", format!("{} entries in {} of {}", count("cache_entries"), ByteSize(used), ByteSize(max_memory)));
    let saved = count("hits") + count("coalesced");
    let reads = saved + count("misses");
    if reads < ENOUGH_READS {
        return report.note("hit ratio", format!("too early to tell, after {reads} reads"));
    }
    let ratio = saved as f64 / reads as f64;
    let text = format!("{:.1}% of {reads} reads since the start", 100.0 * ratio);
    if ratio >= GOOD_RATIO {
        report.ok("hit ratio", text);
    } else if used > max_memory - max_memory / 8 {
        let remedy = format!("set cache.max_memory = \"{}\", and the memory limit to match", ByteSize(2 * max_memory));
        report.problem("hit ratio", format!("{text}, and the cache is full"), remedy);
    } else if 2 * count("invalidations") > count("backfills") {
        let remedy = "give the keys that change as often as they are read a rule with cache = false";
        report.problem("hit ratio", format!("{text}, and most entries end by a write"), remedy);
    } else {
        let remedy = "raise cache.max_age, or give the keys that are read only once a rule with cache = false";
        report.problem("hit ratio", format!("{text}, because few reads repeat while their entry lasts"), remedy);
    }
}

fn hot_key(config: &Config, row: &[u8], report: &mut Report) -> Option<()> {
    let mut fields = resp::elements(row);
    let (key, rate) = (resp::text(fields.next()?), number(fields.next()?)?);
    let (ratio, shard) = (text(fields.next()?).parse::<f64>().ok()?, text(fields.next()?));
    let text = format!("{}: {rate} reads a second, {:.0}% hits, on {shard}", quoted(key), 100.0 * ratio);
    if ratio >= 0.5 || rate as f64 * (1.0 - ratio) < HEAVY {
        report.ok("hot key", text);
    } else if !is_cached(config, key) {
        report.note("hot key", format!("{text}; the settings keep it out of the cache"));
    } else {
        let remedy = "write it less often or let it live longer; if it cannot be cached, say so in a rule:";
        report.problem("hot key", text, format!("{remedy}\n{}", uncached_rule(key)));
    }
    Some(())
}

fn big_key(config: &Config, row: &[u8], report: &mut Report) -> Option<()> {
    let mut fields = resp::elements(row);
    let (key, size) = (resp::text(fields.next()?), number(fields.next()?)?);
    let text = format!("{}: {}", quoted(key), ByteSize(size));
    if size <= config.cache.max_value || !is_cached(config, key) {
        report.note("big key", text);
    } else {
        let enough = size.div_ceil(bytesize::MIB);
        let remedy = format!("split it, set cache.max_value = \"{enough}MiB\", or leave it to Redis with a rule:");
        report.problem(
            "big key",
            format!("{text}, above cache.max_value"),
            format!("{remedy}\n{}", uncached_rule(key)),
        );
    }
    Some(())
}

fn is_cached(config: &Config, key: &[u8]) -> bool {
    config.cache.max_memory > 0 && Rules::new(&config.rules).find(key).is_none_or(|rule| rule.cache)
}

/// The name is escaped once as a pattern and once as TOML. `?` stands in for a byte that is not printable.
fn uncached_rule(key: &[u8]) -> String {
    let escape = |&byte: &u8| match byte {
        b'\\' => r"\\\\".into(),
        b'"' => r#"\""#.into(),
        b'*' | b'?' | b'[' | b'<' => format!(r"\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).to_string(),
        _ => "?".into(),
    };
    format!("[[rule]]\nmatch = \"{}\"\ncache = false", key.iter().map(escape).collect::<String>())
}
