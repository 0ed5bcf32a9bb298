//! A server's own state: its role, memory, tracking table and slow log. Many users may not see these.

use std::io;
use std::time::{Duration, SystemTime};

use bytesize::ByteSize;

use super::report::{Report, quoted};
use super::{Info, Session, number, text};
use crate::resp;

/// Redis's default, assumed where CONFIG is not allowed.
const TRACKING_TABLE_MAX_KEYS: u64 = 1_000_000;
/// A command that takes this long is a stall that every client feels.
const STALL: Duration = Duration::from_millis(100);
const RECENT: Duration = Duration::from_secs(600);

pub async fn examine(session: &mut Session<'_>, report: &mut Report) -> io::Result<()> {
    let info = session.ask("INFO").await?.map(|reply| Info(text(&reply)));
    match &info {
        Ok(info) => {
            role(info, report);
            eviction(info, report);
            let limit = session.ask("CONFIG GET tracking-table-max-keys").await?.ok();
            tracking_table(info, limit.and_then(|reply| number(resp::elements(&reply).nth(1)?)), report);
        }
        Err(error) => report.note("eviction", format!("not checked, nor the tracking table; INFO gave: {error}")),
    }
    let now = match info.ok().and_then(|info| info.number("server_time_usec")) {
        Some(microseconds) => Duration::from_micros(microseconds),
        None => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
    };
    match session.ask("SLOWLOG GET 128").await? {
        Ok(entries) => slow_log(&entries, now, report),
        Err(error) => report.note("slow log", format!("not checked; SLOWLOG gave: {error}")),
    }
    Ok(())
}

fn is_nearly_full(used: u64, limit: u64) -> bool {
    limit > 0 && used >= limit - limit / 10
}

fn role(info: &Info, report: &mut Report) {
    if info.text("redis_mode").or(info.text("server_mode")) == Some("sentinel") {
        report.problem("role", "this is a sentinel", "write the URL as redis+sentinel://host:port/name");
    }
    match info.text("master_link_status") {
        None => {}
        Some("up") => report.note("role", "this is a replica: writes fail, and reads lag behind its master"),
        Some(_) => report.problem(
            "role",
            "this is a replica that has lost its master, so its data grows old unnoticed",
            "point `upstream.url` at the master, or restore the replication link",
        ),
    }
}

fn eviction(info: &Info, report: &mut Report) {
    let (Some(used), Some(limit), Some(policy)) =
        (info.number("used_memory"), info.number("maxmemory"), info.text("maxmemory_policy"))
    else {
        return report.note("eviction", "not checked; INFO does not show the memory limit");
    };
    let has_volatile_keys = info.0.lines().any(|line| line.contains(",expires=") && !line.contains(",expires=0,"));
    let can_evict = policy.starts_with("allkeys") || (policy.starts_with("volatile") && has_volatile_keys);
    let state = format!("{} of {} used, policy {policy}", ByteSize(used), ByteSize(limit));
    if limit == 0 {
        report.note("eviction", format!("{} used, and no maxmemory to stop the growth", ByteSize(used)));
    } else if is_nearly_full(used, limit) && !can_evict {
        let remedy = "raise maxmemory, or if every key may be lost, run: CONFIG SET maxmemory-policy allkeys-lru";
        report.problem("eviction", format!("{state}: nothing can be evicted, so writes fail at the limit"), remedy);
    } else {
        report.ok("eviction", format!("{state}, {} keys evicted so far", info.number("evicted_keys").unwrap_or(0)));
    }
}

fn tracking_table(info: &Info, limit: Option<u64>, report: &mut Report) {
    let Some(keys) = info.number("tracking_total_keys") else {
        return report.note("tracking table", "not checked; INFO does not show its size");
    };
    let (assumed, limit) = limit.map_or((" (assumed)", TRACKING_TABLE_MAX_KEYS), |limit| ("", limit));
    if is_nearly_full(keys, limit) {
        report.problem(
            "tracking table",
            format!("{keys} of {limit}{assumed} keys: at the limit, Redis invalidates keys that did not change"),
            format!("at about 130 bytes a key, run: CONFIG SET tracking-table-max-keys {}", limit.saturating_mul(2)),
        );
    } else if limit == 0 {
        report.ok("tracking table", format!("{keys} keys, without a limit"));
    } else {
        report.ok("tracking table", format!("{keys} of {limit}{assumed} keys"));
    }
}

/// Names only the command, since its arguments are the application's data.
fn slow_log(entries: &[u8], now: Duration, report: &mut Report) {
    let read = |entry| {
        let mut fields = resp::elements(entry).skip(1);
        let (at, took) = (Duration::from_secs(number(fields.next()?)?), Duration::from_micros(number(fields.next()?)?));
        let command = resp::text(resp::elements(fields.next()?).next()?);
        (now.saturating_sub(at) < RECENT).then_some((took, command))
    };
    let recent: Vec<_> = resp::elements(entries).filter_map(read).collect();
    let Some(&(took, command)) = recent.iter().max() else { return report.ok("slow log", "nothing in ten minutes") };
    let text = format!("{} took {took:.0?}, the longest of {} in ten minutes", quoted(command), recent.len());
    if took < STALL {
        report.note("slow log", text);
    } else {
        let remedy = "find its caller with SLOWLOG GET; use SCAN for KEYS, UNLINK for DEL, and read big keys in parts";
        report.problem("slow log", text, remedy);
    }
}
