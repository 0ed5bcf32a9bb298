//! The proxy's own commands, the subcommands of NEARCACHE.

use std::fmt::Write;

use super::{Client, Fail, Outcome};
use bytes::Bytes;

use crate::engine::{self, Handle, Notable};
use crate::resp::{self, Encode, OK, OwnedRequest, Request, Shape};

const HELP: &[&str] = &[
    "NEARCACHE <subcommand> [<arg> ...]. Subcommands are:",
    "STATS",
    "    Return this sidecar's counters.",
    "HOTKEYS [<count>]",
    "    Return the most read keys, each with its reads a second, hit ratio and shard (default: 10).",
    "BIGKEYS [<count>]",
    "    Return the largest keys that have passed, each with its size in bytes (default: 10).",
    "WARM <pattern>",
    "    Fetch the keys that match into the local tier, until it is nearly full. Return how many.",
    "PURGE",
    "    Drop every entry of this sidecar's local tier. Redis is not changed.",
    "INVALIDATE <pattern>",
    "    Delete the keys that match a glob from Redis, in paced batches, and return how many.",
    "LOCK <name> <ttl-ms> [WAIT <ms>]",
    "    Take a lock for as long as this connection lasts. Return its fencing token, or nil if it is held.",
    "UNLOCK <name> <token>",
    "    Release a lock. Return 1 if the token was its holder's, else 0.",
    "HELP",
    "    Print this help.",
];

impl Client {
    pub(super) async fn nearcache(&mut self, request: Request<'_>) -> Outcome {
        let (name, mut out) = (request.arg(1).to_ascii_lowercase(), Vec::new());
        match (&name[..], request.count()) {
            (b"stats", 2) => _ = out.bulk(self.stats().as_bytes()),
            (b"purge", 2) => {
                self.engine().purge();
                out.extend_from_slice(OK);
            }
            (b"warm", 3) => _ = out.header(b':', self.warm(request.arg(2)).await?),
            (b"invalidate", 3) => _ = out.header(b':', self.invalidate(request.arg(2)).await?),
            (b"lock", 4 | 6) => match self.lock(request).await? {
                Some(token) => _ = out.header(b':', token),
                None => out.extend_from_slice(b"_\r\n"),
            },
            (b"unlock", 4) => _ = out.header(b':', u8::from(self.unlock(request.arg(2), request.arg(3)).await?)),
            (b"help", 2) => {
                out.array(HELP.len());
                HELP.iter().for_each(|line| out.extend(format!("+{line}\r\n").bytes()));
            }
            (b"hotkeys", 2 | 3) => {
                let rows = self.engine().hot_keys();
                let rows = self.readable(rows, request, |known, row| {
                    let hits = known.amount * known.hit_ratio + row.amount * row.hit_ratio;
                    known.amount += row.amount;
                    known.hit_ratio = hits / known.amount.max(f64::MIN_POSITIVE);
                });
                let rows = rows.await?;
                out.array(rows.len());
                for row in rows {
                    out.array(4).bulk(&row.key).header(b':', row.amount.round() as u64);
                    out.extend(format!(",{:.3}\r\n", row.hit_ratio).bytes());
                    out.bulk(row.shard.as_bytes());
                }
            }
            (b"bigkeys", 2 | 3) => {
                let rows = self.engine().big_keys();
                let rows = self.readable(rows, request, |_, _| {}).await?;
                out.array(rows.len());
                rows.iter().for_each(|row| _ = out.array(2).bulk(&row.key).header(b':', row.amount as u64));
            }
            (
                b"invalidate" | b"lock" | b"unlock" | b"stats" | b"warm" | b"purge" | b"help" | b"hotkeys" | b"bigkeys",
                _,
            ) => {
                return Err(Fail::arity(&format!("nearcache|{}", name.escape_ascii())));
            }
            _ => {
                let name = &request.arg(1)[..name.len().min(128)];
                return Err(Fail::error([b"ERR unknown subcommand '", name, b"'. Try NEARCACHE HELP."].concat()));
            }
        }
        self.reply(self.session.protocol.render(&out, Shape::Plain))
    }

    async fn warm(&mut self, pattern: &[u8]) -> Outcome<usize> {
        let (mut cursor, mut count) = (Bytes::from_static(b"0"), 0);
        loop {
            let page = OwnedRequest::of(&[b"SCAN", &cursor, b"MATCH", pattern, b"COUNT", b"1000"]);
            let (next, keys) = self.scan(page.view()).await?;
            let (shared, session) = (&self.handle.shared, &self.session);
            count += engine::warm(shared, &session.login, &[session.protocol], &keys).await.map_err(Fail::Reply)?;
            if next == 0 || self.engine().is_nearly_full() {
                return Ok(count);
            }
            cursor = next.to_string().into();
        }
    }

    fn stats(&self) -> String {
        let (is_caching, reasons) = {
            let mut engine = self.engine();
            engine.publish();
            engine.caching()
        };
        let metrics = &self.handle.shared.metrics;
        let counters = [
            ("commands", &metrics.commands),
            ("hits", &metrics.hits),
            ("misses", &metrics.misses),
            ("coalesced", &metrics.coalesced),
            ("backfills", &metrics.local_backfills),
            ("invalidations", &metrics.invalidations),
            ("evictions", &metrics.evictions),
            ("proof_waits", &metrics.proof_waits),
        ];
        let gauges = [
            ("cache_entries", &metrics.cache_entries),
            ("cache_bytes", &metrics.cache_bytes),
            ("cache_max_bytes", &metrics.cache_max_bytes),
            ("connections", &metrics.connections),
        ];
        let mut text = format!("version:{}\r\n", env!("CARGO_PKG_VERSION"));
        counters.iter().for_each(|(name, counter)| _ = write!(text, "{name}:{}\r\n", counter.get()));
        gauges.iter().for_each(|(name, gauge)| _ = write!(text, "{name}:{}\r\n", gauge.get()));
        _ = write!(text, "caching:{}\r\n", if is_caching { "on" } else { "off" });
        if !reasons.is_empty() {
            _ = write!(text, "caching_off:{}\r\n", Vec::from_iter(reasons).join(","));
        }
        text
    }

    /// The first rows of the client's database that Redis lets it read. Rows of one key are joined by `merge`.
    async fn readable(
        &mut self,
        rows: Vec<Notable>,
        request: Request<'_>,
        merge: impl Fn(&mut Notable, &Notable),
    ) -> Outcome<Vec<Notable>> {
        let count = if request.count() == 2 { Some(10) } else { resp::number(request.arg(2)) };
        let count = count.and_then(|count| usize::try_from(count).ok());
        let count = count.ok_or_else(|| Fail::error("ERR count should be a number that is not negative"))?;
        let login = &self.session.login;
        let mut merged: Vec<Notable> = Vec::new();
        for row in rows.into_iter().filter(|row| row.login.database == login.database) {
            match merged.iter_mut().find(|known| known.key == row.key) {
                Some(known) => merge(known, &row),
                None => merged.push(row),
            }
        }
        merged.sort_by(|a, b| b.amount.total_cmp(&a.amount));
        let (mut probe, mut shown) = (Handle::own(self.handle.shared.clone(), login).map_err(Fail::Reply)?, Vec::new());
        for row in merged {
            if shown.len() == count {
                break;
            }
            let verdict = probe.ask(&[b"GETRANGE", &row.key, b"0", b"0"]).await?;
            // A user who may not run the probe still sees the keys that it has named itself.
            let is_own = verdict.ends_with(b"command\r\n") && row.login == *login;
            if !resp::is_error(&verdict) || verdict.starts_with(b"-WRONGTYPE") || is_own {
                shown.push(row);
            }
        }
        Ok(shown)
    }
}
