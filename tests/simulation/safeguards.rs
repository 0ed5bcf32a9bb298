//! Shows that the simulation can fail: it removes each safeguard in turn from a scratch copy of the source.

use std::fs;
use std::path::Path;
use std::process::Command;

/// What it does, its file under src, its code, and what takes the code's place.
type Safeguard = [&'static str; 4];

#[rustfmt::skip]
const OF_THE_CACHE: &[Safeguard] = &[
    ["a push drops its key", "engine/replies.rs", "self.invalidate(self.cache.key(resp::text(key)), Some(id))", "drop(key)"],
    ["a null push drops everything", "engine/replies.rs", "self.cache.flush_link(id as u32);", ""],
    ["a push detaches an older fetch", "engine/effect.rs", "links[fetch.link].pipeline.answered() <= fetch.first", "true"],
    ["a lost link loses its entries", "engine/link.rs", "self.keep_stale(id);\n        self.cache.flush_link(id as u32);", ""],
    ["a hit needs a recent proof", "engine/proof.rs", "self.oldest_proof.max(", "Time(1).max("],
    ["a proof counts from its send time", "engine/replies.rs", "link.synced_at = answered.sent", "link.synced_at = self.now"],
    ["a shared fetch needs a proof too", "engine/read.rs", "sent < need ||", ""],
    ["strict needs a proof after the read", "engine/proof.rs", "Consistency::Strict => arrival", "Consistency::Strict => arrival.min(bounded)"],
    ["strict stays behind its client's writes", "engine/read.rs", "&& !self.is_strict_behind_write(op, command, link)", ""],
    ["a write drops its keys when sent", "engine/submit.rs", "if writes && !self.cache.is_empty()", "if false"],
    ["a transaction drops its keys when sent", "engine/submit.rs", "self.before(&effect);", ""],
    ["a write drops other links' entries when answered", "engine/replies.rs", "self.identities.len() > 1 ||", ""],
    ["a pinned write drops its keys when answered", "engine/effect.rs", "self.before(effect);", ""],
    ["a script's link awaits its invalidations", "engine/replies.rs", "self.links[id].synced_at = Time::ZERO;", ""],
    ["a script makes the node's other links prove themselves", "engine/effect.rs", "            floor.raise(self.now, link);", ""],
    ["no read hits behind its client's script", "engine/queue.rs", "|| op.traits.unnamed_keys", ""],
    ["no read hits behind a coordinating command", "engine/queue.rs", "op.traits.coordinates != Coordinates::No ||", ""],
    ["a coordinating reply raises the floor", "engine/effect.rs", "self.floor.raise(self.now, link);", ""],
    ["a message raises the floor", "client/pin.rs", "if self.wire.output.len() > before {", "if false {"],
    ["reads under WATCH go to Redis", "engine/queue.rs", "!self.bypass &&", ""],
    ["an entry ends with its key's TTL", "engine/fetch.rs", "fill.limit(&reply, sent);", ""],
    ["a TTL counts from its send time", "engine/fetch.rs", "fill.limit(&reply, sent);", "fill.limit(&reply, self.now);"],
    ["an entry ends with its fields' TTLs", "engine/fetch.rs", "|ttl| fill.limit(ttl, sent)", "drop"],
    ["a late reader shares only what has not expired", "engine/fetch.rs", "&& arrival < fill.expires", ""],
    ["a late reader shares only what has not changed", "engine/fetch.rs", "if is_current &&", "if"],
    ["MGET's nil for another type is not stored", "engine/mget.rs", "fill.key_is_missing ||", "true ||"],
    ["no write passes a waiting read", "engine/submit.rs", "(traits.writes && tally.tentative > 0)", "false"],
    ["locks and pops keep their order across slots", "engine/submit.rs", "(traits.fence || tally.fences > 0)", "false"],
    ["a write of unknown fate is not sent again", "engine/link.rs", "queue.closed = Some(Closed::UpstreamLost);", ""],
    ["a MULTI that can't be sent ends its client", "client.rs", "if is_fatal {", "if false {"],
    ["entries belong to one identity", "engine/read.rs", "queue.identity << 11 |", ""],
    ["entries belong to one protocol", "engine/read.rs", "u32::from(queue.protocol == Protocol::Resp3) << 10 |", ""],
    ["Redis judges each AUTH", "client/access.rs", "Fail::check(self.judge(", "Outcome::Ok(self.judge("],
    ["a slot that has moved loses its entries", "engine/cluster.rs", "change.moved.iter().for_each(|&slot| self.cache.flush_slot(slot));", ""],
    ["a slot that is leaving loses its entries", "engine/cluster.rs", "cluster::leaving(reply).for_each(|slot| self.cache.flush_slot(slot));", ""],
    ["fills draw on a budget", "cache/admission.rs", "&& self.budget > least_budget", ""],
];

#[rustfmt::skip]
const OF_LEASES_AND_LOCKS: &[Safeguard] = &[
    ["a lease has one holder", "engine/lease.rs", "if holder and holder ~= ARGV[1] then", "if false then"],
    ["a read waits for one lease at most", "client/guarded/leases.rs", "terms.lease.saturating_sub(self.since.elapsed())", "terms.lease"],
    ["a DEL voids the lease", "engine/guard.rs", "self.forward(op, link, &void, 1);", "self.forward(op, link, &resp::command(&[b\"PING\"]), 1);"],
    ["a late backfill is taken out", "engine/lease.rs", "if is_late then redis.call('DEL', key) end", ""],
    ["a SET that may be an older load's is refused", "guard/loads.rs", "open.doubt_until > now ||", ""],
    ["a lock has one holder", "engine/lock.rs", "if is_held and owner ~= ARGV[1] then return now - ends end", ""],
    ["a lock is renewed", "engine/lock.rs", "let mut pause = self.ttl / 3;", "let mut pause = self.ttl * 3;"],
    ["tokens rise after a flush", "engine/lock.rs", "math.max(micros, (last or 0) + 1)", "(last or 0) + 1"],
];

/// Each safeguard, with the tests that should miss it.
fn safeguards() -> impl Iterator<Item = (Safeguard, &'static [&'static str])> {
    let with = |all: &'static [Safeguard], tests| all.iter().map(move |&safeguard| (safeguard, tests));
    with(OF_THE_CACHE, &["every_guarantee", "nothing_worth_caching"][..])
        .chain(with(OF_LEASES_AND_LOCKS, &["leases_and_locks"]))
}

/// What some tests say of the source in `scratch`: the seed and the guarantee that it breaks, if any.
fn violation(scratch: &Path, tests: &[&str]) -> Option<String> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["test", "--test", "simulation", "--"]).args(tests).current_dir(scratch);
    let output = cargo.env("CARGO_TARGET_DIR", "target").output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    let violation = printed.lines().find(|line| line.starts_with("seed ")).map(String::from);
    assert!(output.status.success() || violation.is_some(), "{printed}{}", String::from_utf8_lossy(&output.stderr));
    violation
}

#[test]
fn the_code_of_each_safeguard_is_in_the_source_once() {
    for ([name, file, code, _], _) in safeguards() {
        let source = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(file)).unwrap();
        assert_eq!(
            source.matches(code).count(),
            1,
            "{name}: src/{file} must hold `{code}`, or {} must follow",
            file!()
        );
    }
}

/// `SAFEGUARDS=3..9` picks some by number. The other tests show that the simulation passes with all of them.
#[test]
#[ignore = "builds the proxy once for each safeguard"]
fn the_simulation_fails_without_each_safeguard() {
    let (root, scratch) =
        (Path::new(env!("CARGO_MANIFEST_DIR")), Path::new(env!("CARGO_TARGET_TMPDIR")).join("safeguards"));
    fs::create_dir_all(&scratch).unwrap();
    let parts = ["Cargo.toml", "Cargo.lock", "benches", "config", "src", "tests"];
    parts.iter().for_each(|part| _ = fs::remove_dir_all(scratch.join(part)));
    assert!(Command::new("cp").arg("-R").args(parts).arg(&scratch).current_dir(root).status().unwrap().success());
    let (wanted, mut unnoticed) = (crate::chosen("SAFEGUARDS", 0..u64::MAX), Vec::new());
    for (number, ([name, file, code, replacement], tests)) in
        (0..).zip(safeguards()).filter(|it| wanted.contains(&it.0))
    {
        let path = scratch.join("src").join(file);
        let source = fs::read_to_string(&path).unwrap();
        fs::write(&path, source.replace(code, replacement)).unwrap();
        let violation = violation(&scratch, tests);
        println!("{number}, {name}: {}", violation.as_deref().unwrap_or("NOT NOTICED"));
        unnoticed.extend(violation.is_none().then_some(name));
        fs::write(&path, source).unwrap();
    }
    assert!(unnoticed.is_empty(), "the simulation passes without: {unnoticed:?}");
}
