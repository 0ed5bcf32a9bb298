//! Judges a round by its clients' clocks alone. A value is outdated by a write that started after the value's own
//! write had ended, and from the moment that this write was acknowledged.

use std::collections::{BTreeMap, HashMap};

use crate::deployment::SIDECARS;
use crate::linearizable;
use crate::record::{Action, Class, Key, Loss, MS, Nanos, Operation, Outcome, TTL_MS};

pub const MAX_STALENESS_MS: u64 = 500;

/// The error starts with the guarantee's name.
type Verdict<T = ()> = Result<T, String>;

/// Operations, for asking which of those that started after some time ended first.
struct Timeline<'a> {
    /// By start, each with the first to end among itself and the later ones.
    entries: Vec<(Nanos, &'a Operation)>,
}

impl<'a> Timeline<'a> {
    fn new(operations: impl Iterator<Item = &'a Operation>) -> Self {
        let mut entries: Vec<_> = operations.map(|operation| (operation.start, operation)).collect();
        entries.sort_by_key(|entry| entry.0);
        for index in (1..entries.len()).rev() {
            entries[index - 1].1 = std::cmp::min_by_key(entries[index - 1].1, entries[index].1, |it| it.end);
        }
        Self { entries }
    }

    fn first_after(&self, time: Nanos) -> Option<&'a Operation> {
        self.entries.get(self.entries.partition_point(|entry| entry.0 <= time)).map(|entry| entry.1)
    }
}

/// Returns the staleness of each read.
pub fn all(operations: &[Operation], loss: Option<Loss>) -> Verdict<Vec<Nanos>> {
    counters(operations, loss)?;
    let mut by_key = BTreeMap::<Key, (Vec<_>, Vec<_>)>::new();
    for operation in operations {
        match operation.action {
            Action::Read(key) if operation.outcome != Outcome::Unknown => {
                by_key.entry(key).or_default().0.push(operation)
            }
            Action::Write { key, .. } => by_key.entry(key).or_default().1.push(operation),
            _ => {}
        }
    }
    let coordinates = |it: &&Operation| {
        it.outcome == Outcome::Done && matches!(it.action, Action::Take | Action::Write { coordinates: true, .. })
    };
    let coordinating: Vec<_> = operations.iter().filter(coordinates).collect();
    let coordinating = by_sidecar(&coordinating);
    let mut staleness = Vec::new();
    for (key, (reads, writes)) in by_key {
        let register = Register::new(key, &writes, loss, &coordinating);
        for &read in &reads {
            staleness.push(register.read(read).map_err(|violation| format!("{violation}\n{read:?}\n{loss:?}"))?);
        }
        if key.class == Class::Strict && !linearizable::holds(&reads, &writes, loss) {
            return Err(format!("strict: {key:?} is not linearizable"));
        }
    }
    Ok(staleness)
}

fn by_sidecar<'a>(operations: &[&'a Operation]) -> [Timeline<'a>; SIDECARS] {
    std::array::from_fn(|sidecar| Timeline::new(operations.iter().copied().filter(|it| it.sidecar == Some(sidecar))))
}

/// A counter is never above its client's attempts, and rises with each one that is acknowledged.
fn counters(operations: &[Operation], loss: Option<Loss>) -> Verdict {
    let mut clients = HashMap::<usize, (u64, Option<&Operation>)>::new();
    for operation in operations.iter().filter(|operation| operation.action == Action::Count) {
        let (attempts, previous) = clients.entry(operation.client).or_default();
        *attempts += 1;
        let Outcome::Number(count) = operation.outcome else { continue };
        if count > *attempts {
            return Err(format!("Once: {count} after {attempts} attempts\n{operation:?}"));
        }
        let kept =
            previous.replace(operation).filter(|it| !loss.is_some_and(|loss| loss.overlaps(it.start, operation.end)));
        if kept.is_some_and(|it| matches!(it.outcome, Outcome::Number(before) if before >= count)) {
            return Err(format!("Transparent: an acknowledged INCR was lost\n{kept:?}\n{operation:?}"));
        }
    }
    Ok(())
}

struct Register<'a> {
    class: Class,
    loss: Option<Loss>,
    by_value: HashMap<u64, &'a Operation>,
    /// The writes that Redis acknowledged and kept: all, and those of each sidecar.
    kept: Timeline<'a>,
    own: [Timeline<'a>; SIDECARS],
    /// The same by client, in order.
    by_client: HashMap<usize, Vec<&'a Operation>>,
    coordinating: &'a [Timeline<'a>; SIDECARS],
}

impl<'a> Register<'a> {
    fn new(key: Key, writes: &[&'a Operation], loss: Option<Loss>, coordinating: &'a [Timeline<'a>; SIDECARS]) -> Self {
        let may_be_undone =
            |write: &Operation| loss.is_some_and(|loss| !loss.erases && loss.overlaps(write.start, write.end));
        let kept: Vec<_> =
            writes.iter().copied().filter(|it| it.outcome == Outcome::Done && !may_be_undone(it)).collect();
        let mut by_client = HashMap::<_, Vec<_>>::new();
        kept.iter().for_each(|&write| by_client.entry(write.client).or_default().push(write));
        let by_value = writes.iter().map(|&write| (write.value().unwrap(), write)).collect();
        let (own, kept) = (by_sidecar(&kept), Timeline::new(kept.into_iter()));
        Self { class: key.class, loss, by_value, kept, own, by_client, coordinating }
    }

    /// The latest that the value of a read can have been written.
    fn written_by(&self, read: &Operation) -> Verdict<Nanos> {
        let Some(value) = read.value() else {
            let erased = self.loss.filter(|loss| loss.erases && read.end >= loss.start).map(|loss| loss.end);
            let missing = if self.class == Class::Volatile { Some(Nanos::MAX) } else { erased };
            return missing.ok_or_else(|| "Transparent: nil for a key that exists".into());
        };
        let write = self.by_value.get(&value).ok_or("Isolated: the value of another key or database")?;
        if write.start > if write.client == read.client { read.start } else { read.end } {
            return Err(format!("Transparent: it saw a later write\n{write:?}"));
        }
        let ended = if write.outcome == Outcome::Done { write.end } else { Nanos::MAX };
        // Redis keeps a key through the last millisecond of its TTL.
        if self.class == Class::Volatile && read.start > ended.saturating_add((TTL_MS + 2) * MS) {
            return Err(format!("Expiry: served past its TTL\n{write:?}"));
        }
        Ok(ended)
    }

    fn read(&self, read: &Operation) -> Verdict<Nanos> {
        let (written, sidecar) = (self.written_by(read)?, read.sidecar.unwrap());
        let Some(newer) = self.kept.first_after(written) else { return Ok(0) };
        let is_before = |other: &&Operation| other.end < read.start;
        let pipelined = self
            .by_client
            .get(&read.client)
            .and_then(|own| own[..own.partition_point(|it| it.start < read.start)].last());
        let own = self.own[sidecar]
            .first_after(written)
            .filter(is_before)
            .or(pipelined.copied().filter(|it| it.start > written));
        let coordinating = self.coordinating[sidecar].first_after(newer.end).filter(is_before);
        let staleness = read.start.saturating_sub(newer.end);
        match (own, coordinating) {
            (Some(own), _) => Err(format!("Own writes: older than\n{own:?}")),
            _ if staleness > MAX_STALENESS_MS * MS => Err(format!("Bounded: older than\n{newer:?}")),
            (_, Some(taken)) if self.class != Class::Bounded => {
                Err(format!("Coordinated: older than\n{newer:?}\nafter\n{taken:?}"))
            }
            _ if staleness > 0 && self.class == Class::Strict => Err(format!("strict: older than\n{newer:?}")),
            _ => Ok(staleness),
        }
    }
}

#[test]
fn each_kind_of_violation_is_reported() {
    use Class::*;
    let at = |sidecar, client, action, outcome, ms: u64| Operation {
        sidecar,
        client,
        action,
        outcome,
        start: ms * MS,
        end: ms * MS + 1,
    };
    let key = |class| Key { database: 0, tag: 0, class };
    let write = |sidecar, class, value, ms| {
        at(sidecar, 1, Action::Write { key: key(class), value, coordinates: false }, Outcome::Done, ms)
    };
    let read = |class, value, ms| at(Some(0), 0, Action::Read(key(class)), Outcome::Number(value), ms);
    let take = at(Some(0), 2, Action::Take, Outcome::Done, 3);
    let unanswered = Operation { outcome: Outcome::Unknown, ..write(None, Strict, 2, 2) };
    for (class, rest, expected) in [
        (Bounded, vec![write(None, Bounded, 2, 2), take, read(Bounded, 1, 400)], "none"),
        (Bounded, vec![write(None, Bounded, 2, 2), read(Bounded, 1, 600)], "Bounded"),
        (Bounded, vec![write(Some(0), Bounded, 2, 2), read(Bounded, 1, 3)], "Own writes"),
        (Bounded, vec![read(Bounded, 7, 2)], "Isolated"),
        (Bounded, vec![read(Bounded, 2, 2), write(None, Bounded, 2, 3)], "Transparent"),
        (Bounded, vec![at(Some(0), 0, Action::Count, Outcome::Number(2), 2)], "Once"),
        (Coordinated, vec![write(None, Coordinated, 2, 2), take, read(Coordinated, 1, 4)], "Coordinated"),
        (Volatile, vec![read(Volatile, 1, 2 * TTL_MS)], "Expiry"),
        (Strict, vec![write(None, Strict, 2, 2), read(Strict, 1, 3)], "strict"),
        (Strict, vec![unanswered, read(Strict, 1, 3), read(Strict, 2, 4)], "none"),
        (Strict, vec![unanswered, read(Strict, 2, 3), read(Strict, 1, 4)], "strict"),
    ] {
        let verdict = all(&[vec![write(None, class, 1, 1)], rest].concat(), None).err().unwrap_or("none".into());
        assert!(verdict.starts_with(expected), "expected {expected}, got {verdict}");
    }
}
