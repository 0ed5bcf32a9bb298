//! `ttl_jitter` and `stale_for`: longer TTLs on their way to Redis, and logical ones on their way back.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::command::{Command, Kind};
use crate::engine::{Engine, OWN_PREFIX};
use crate::guard::ttl::Ttl;
use crate::resp::OwnedRequest;

/// A script serves transactions too, where a reply can't be changed on its way.
/// Arguments: the command in milliseconds, `stale_for`, and the milliseconds in the reply's unit.
const LOGICAL_TTL: &str = "--nearcache:read
local ttl = redis.pcall(ARGV[1], KEYS[1])
if type(ttl) ~= 'number' or ttl < 0 then return ttl end
return math.floor(math.max(ttl - ARGV[2], 0) / ARGV[3] + 0.5)";

impl Engine {
    pub(in crate::engine) fn rewrite_ttl(&mut self, command: Command) -> Option<OwnedRequest> {
        let (asked, unit): (&[u8], &[u8]) = match command.spec.name {
            _ if matches!(command.kind, Kind::Cached(_) | Kind::Echo) => return None,
            "ttl" => (b"PTTL", b"1000"),
            "pttl" => (b"PTTL", b"1"),
            "expiretime" => (b"PEXPIRETIME", b"1000"),
            "pexpiretime" => (b"PEXPIRETIME", b"1"),
            _ => return self.lengthen_ttl(command),
        };
        let key = command.request.arg(1);
        let rule = self.rules.find(key).filter(|rule| !rule.stale_for.is_zero() && command.has_valid_arity())?;
        let stale_for = rule.stale_for.as_millis().to_string();
        Some(OwnedRequest::of(&[b"EVAL", LOGICAL_TTL.as_bytes(), b"1", key, asked, stale_for.as_bytes(), unit]))
    }

    fn lengthen_ttl(&mut self, command: Command) -> Option<OwnedRequest> {
        let (ttl, rule) = self.ttl_to_lengthen(command)?;
        let (jitter, stale_for) = (rule.ttl_jitter, rule.stale_for);
        ttl.lengthen(command, jitter * self.random.f64(), stale_for)
    }

    fn ttl_to_lengthen(&self, command: Command) -> Option<(Ttl, &crate::config::Rule)> {
        // A pattern such as `*` also fits the proxy's own keys, whose TTLs bound copies and leaders.
        let rule = self.rules.find(command.keys().next().filter(|key| !key.starts_with(OWN_PREFIX))?)?;
        let unix_time = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        (rule.ttl_jitter > 0.0 || !rule.stale_for.is_zero()).then(|| Some((Ttl::find(command, unix_time)?, rule)))?
    }

    /// Counts a command that has been sent. `rewrite` can't, since it is asked again for one that has to wait.
    pub(in crate::engine) fn count_jitter(&self, command: Command) {
        if self.ttl_to_lengthen(command).is_some_and(|(ttl, rule)| rule.ttl_jitter > 0.0 && ttl.takes_jitter()) {
            self.metrics.guards.jittered.inc();
        }
    }
}
