//! Finds the TTL in a command, and lengthens it.

use std::time::Duration;

use super::condition;
use crate::command::Command;
use crate::resp::{self, OwnedRequest};

/// A valid TTL or expiry time that is still to come.
pub struct Ttl {
    at: usize,
    millis: i64,
    is_relative: bool,
    /// The write may be taking a lock.
    is_conditional: bool,
    is_of_fields: bool,
    /// Which argument says that the unit is seconds, and what says milliseconds in its place.
    unit: Option<(usize, &'static str)>,
}

/// The commands with a TTL as their second argument, each with its twin in milliseconds.
const POSITIONAL: [(&str, &str); 4] =
    [("setex", "psetex"), ("expire", "pexpire"), ("expireat", "pexpireat"), ("hexpire", "hpexpire")];
const OPTIONS: [(&str, &str); 2] = [("ex", "px"), ("exat", "pxat")];

impl Ttl {
    /// What Redis would refuse, or take as a deletion, is not found, and so goes to it unchanged.
    pub fn find(command: Command, unix_time: impl FnOnce() -> Duration) -> Option<Self> {
        let (request, name) = (command.request, command.spec.name);
        let is_of_fields = name.starts_with('h');
        let options = match name {
            "set" => 3..request.count(),
            "getex" => 2..request.count(),
            "msetex" => command.key_positions().last()? + 2..request.count(),
            "hgetex" | "hsetex" => 2..(2..request.count()).find(|&at| request.is(at, "fields"))?,
            _ => 0..0,
        };
        let named = |at: usize, pairs: &[(&'static str, &'static str)]| {
            let (seconds, millis) = *pairs.iter().find(|pair| request.is(at, pair.0) || request.is(at, pair.1))?;
            Some((request.is(at, seconds).then_some((at, millis)), !millis.ends_with("at")))
        };
        let (at, (unit, is_relative)) = match name {
            "restore" => (2, (None, !(4..request.count()).any(|at| request.is(at, "absttl")))),
            _ if options.is_empty() => (2, named(0, &POSITIONAL)?),
            _ => options.clone().find_map(|at| Some((at + 1, named(at, &OPTIONS)?)))?,
        };
        let millis = resp::number(request.arg(at))?.checked_mul(if unit.is_some() { 1000 } else { 1 })?;
        let now = if is_relative { 0 } else { unix_time().as_millis() as i64 };
        let is_conditional = condition(request, options).is_some();
        (millis > now && millis < i64::MAX / 4 && command.has_valid_arity()).then_some(Self {
            at,
            millis,
            is_relative,
            is_conditional,
            is_of_fields,
            unit,
        })
    }

    /// The command with its TTL longer by the fraction `jitter` and then by `stale_for`, where each applies.
    pub fn lengthen(&self, command: Command, jitter: f64, stale_for: Duration) -> Option<OwnedRequest> {
        let jitter = if self.takes_jitter() { (self.millis as f64 * jitter) as i64 } else { 0 };
        let extra = jitter + if self.is_of_fields { 0 } else { stale_for.as_millis() as i64 };
        let (mut args, mut digits): (Vec<_>, _) = (command.request.args().collect(), itoa::Buffer::new());
        args[self.at] = digits.format(self.millis + extra).as_bytes();
        if let Some((at, word)) = self.unit {
            args[at] = word.as_bytes();
        }
        (extra > 0).then(|| OwnedRequest::of(&args))
    }

    pub fn takes_jitter(&self) -> bool {
        self.is_relative && !self.is_conditional
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With half as much again as jitter, 7 ms of `stale_for`, and the clock at 100 s.
    fn lengthened(line: &str) -> Option<String> {
        let request = OwnedRequest::of(&line.split(' ').map(str::as_bytes).collect::<Vec<_>>());
        let command = Command::new(request.view());
        let ttl = Ttl::find(command, || Duration::from_secs(100))?;
        let longer = ttl.lengthen(command, 0.5, Duration::from_millis(7))?;
        Some(longer.view().args().map(String::from_utf8_lossy).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn every_form_of_a_ttl_is_lengthened() {
        for (given, sent) in [
            ("SET ex ex EX 2", "SET ex ex px 3007"),
            ("SET k nx GET PX 10", "SET k nx GET PX 22"),
            ("SET k v EXAT 101", "SET k v pxat 101007"),
            ("SET k v EX 2 NX", "SET k v px 2007 NX"),
            ("SET k v IFEQ old PX 10", "SET k v IFEQ old PX 17"),
            ("SETEX k 2 v", "psetex k 3007 v"),
            ("PSETEX k 10 v", "PSETEX k 22 v"),
            ("EXPIRE k 2 GT", "pexpire k 3007 GT"),
            ("PEXPIREAT k 100001", "PEXPIREAT k 100008"),
            ("GETEX k EX 2", "GETEX k px 3007"),
            ("RESTORE k 10 dump", "RESTORE k 22 dump"),
            ("RESTORE k 100001 dump ABSTTL", "RESTORE k 100008 dump ABSTTL"),
            ("MSETEX 2 a ex b 5 PX 10", "MSETEX 2 a ex b 5 PX 22"),
            ("HEXPIRE k 2 FIELDS 1 f", "hpexpire k 3000 FIELDS 1 f"),
            ("HGETEX k PX 10 FIELDS 1 f", "HGETEX k PX 15 FIELDS 1 f"),
            ("HSETEX k EX 2 FIELDS 1 nx v", "HSETEX k px 3000 FIELDS 1 nx v"),
        ] {
            assert_eq!(lengthened(given).as_deref(), Some(sent));
        }
    }

    #[test]
    fn what_is_invalid_or_deletes_or_has_no_ttl_is_left_alone() {
        for given in [
            "SET k v",
            "SET k v KEEPTTL",
            "SET k v EX",
            "SET k v EX 0",
            "SET k v EX 1.5",
            "SET k v EX 9223372036854775807",
            "SET k v PXAT 100000",
            "SETEX k 5",
            "EXPIRE k -1",
            "RESTORE k 0 dump",
            "HSETEX k FNX EX 2 FIELDS 1 f v",
            "HSETEX k FIELDS 1 ex 5",
            "INCRBY k 5",
        ] {
            assert_eq!(lengthened(given), None, "{given}");
        }
    }
}
