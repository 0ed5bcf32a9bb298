//! Judges a run. A read is right if the model would have sent its very bytes at some instant, and each guarantee
//! says how early that instant may be. A write is right if it ran once, in its client's order, with that reply.

use nearcache::config::Consistency;

use crate::clock::{MS, Tick};
use crate::faults::Fault;
use crate::plan::Login;
use crate::server::{Run, WRONG_PASSWORD, id_in};
use crate::store::{Value, keys};
use crate::workload::{Operation, Step};
use crate::world::Outcome;

/// The error starts with the guarantee's name.
type Verdict = Result<(), String>;

/// An operation that the model ran.
struct Ran<'a> {
    /// Its place among all operations.
    index: usize,
    operation: &'a Operation,
    run: &'a Run,
}

struct Judge<'a> {
    outcome: &'a Outcome,
    ran: Vec<Ran<'a>>,
}

pub fn all(outcome: &Outcome) -> Verdict {
    if let Some(panic) = &outcome.panic {
        return Err(format!("Transparent: a task {panic}"));
    }
    let runs = |operation: &Operation| outcome.server.runs.get(&operation.commands.iter().find_map(|it| id_in(it))?);
    let operations = outcome.operations.iter().enumerate();
    let ran =
        operations.clone().filter_map(|(index, operation)| Some(Ran { index, operation, run: &runs(operation)?[0] }));
    let judge = Judge { outcome, ran: ran.collect() };
    for (index, operation) in operations {
        let verdict = judge.operation(index, operation, runs(operation).map_or(&[], Vec::as_slice));
        verdict.map_err(|violation| format!("{violation}\n{operation:?}"))?;
    }
    Ok(())
}

fn require(holds: bool, violation: &str) -> Verdict {
    if holds { Ok(()) } else { Err(violation.into()) }
}

fn tag(operation: &Operation) -> Option<&str> {
    operation.commands.iter().find_map(|command| command.find('{').map(|at| &command[at..at + 3]))
}

impl Judge<'_> {
    fn operation(&self, index: usize, operation: &Operation, runs: &[Run]) -> Verdict {
        require(!operation.hung, "Transparent: neither a reply nor a close")?;
        require(runs.len() <= 1, "Once: the write ran twice")?;
        let Some(reply) = operation.reply.as_ref().filter(|reply| !reply.is_error("ERR nearcache")) else {
            require(operation.reply.is_none() || runs.is_empty(), "Once: the write ran, and its client got an error")?;
            let is_excused =
                self.outcome.faults.iter().any(|(fault, span)| fault.interrupts() && span.start < operation.ended);
            return require(is_excused, "Transparent: a failure without a fault");
        };
        match (operation.step, runs) {
            (Step::Setup, _) => require(!reply.is_error(""), "Transparent: an error that Redis did not send"),
            (Step::BadAuth, _) => require(reply.is_error(&WRONG_PASSWORD[1..]), "Isolated: a wrong password passed"),
            (Step::Message, _) => require(!runs.is_empty(), "Transparent: a message that nobody published"),
            (Step::Read | Step::WatchedRead, _) => self.read(index, operation),
            (Step::WatchedTransaction, []) => require(*reply == "(nil)", "Transparent: a reply to what never ran"),
            (_, [run]) => {
                let expected = run.reply.encode(operation.login.protocol);
                require(reply.raw() == expected.as_bytes(), "Transparent: not the reply that Redis sent")?;
                let overtaken =
                    self.in_order_with(operation).find(|other| other.index < index && other.run.at > run.at);
                require(overtaken.is_none(), "Transparent: it overtook an earlier write of its client")
            }
            _ => Err("Transparent: a reply to what never ran".into()),
        }
    }

    /// The writes of an operation's client that keep their order with it. In a Cluster, plain commands keep theirs
    /// only within a slot.
    fn in_order_with(&self, operation: &Operation) -> impl Iterator<Item = &Ran<'_>> {
        let plan = &self.outcome.plan;
        let is_plain = |step| match step {
            Step::Script => !plan.scripts_coordinate,
            step => matches!(step, Step::Read | Step::WatchedRead | Step::Write | Step::WriteBoth),
        };
        self.ran.iter().filter(move |other| {
            let is_free = plan.is_cluster && is_plain(operation.step) && is_plain(other.operation.step);
            other.operation.connection == operation.connection && !(is_free && tag(operation) != tag(other.operation))
        })
    }

    fn coordinates(&self, ran: &Ran) -> bool {
        match ran.operation.step {
            Step::Lock | Step::Pop | Step::BlockingPop => !matches!(ran.run.reply, Value::Nil | Value::NilArray),
            Step::Script => self.outcome.plan.scripts_coordinate,
            step => matches!(step, Step::Transaction | Step::WatchedTransaction | Step::Message),
        }
    }

    fn read(&self, index: usize, operation: &Operation) -> Verdict {
        let (command, reply) =
            (operation.commands[0].split(' ').collect::<Vec<_>>(), operation.reply.as_ref().unwrap());
        let is_split = self.outcome.plan.is_cluster
            && command[1..].iter().any(|key| key.starts_with('{') && key[..3] != command[1][..3]);
        if !is_split || reply.is_error("NOPERM") {
            return self.atomic_read(index, operation, &command, reply.raw());
        }
        let values = reply.items();
        require(values.len() == command.len() - 1, "Transparent: a value for each key")?;
        command[1..].iter().zip(values).try_for_each(|(key, value)| {
            self.atomic_read(index, operation, &["MGET", key], &[b"*1\r\n", value.raw()].concat())
        })
    }

    fn atomic_read(&self, index: usize, operation: &Operation, command: &[&str], reply: &[u8]) -> Verdict {
        let (store, login, names) = (&self.outcome.server.store, operation.login, keys(command));
        let changes = |ran: &Ran| {
            ran.operation.login.database == login.database
                && ran.run.changed.iter().any(|key| names.contains(&key.as_str()))
        };
        let next_write = self
            .ran
            .iter()
            .filter(|ran| ran.index > index && ran.operation.connection == operation.connection && changes(ran));
        let latest = next_write.map(|ran| ran.run.at - 1).fold(operation.ended, Tick::min);
        let says =
            |login: Login, at| store.read(login, command, at).unwrap().encode(login.protocol).as_bytes() == reply;
        let is_unexpired =
            |at| names.iter().all(|key| store.at(login.database, key, at).deadlines().all(|end| end > operation.sent));
        let spans = self.spans(login.database, &names);
        let mut true_spans = spans.iter().rev().filter(|span| span.0 <= latest && says(login, span.0));
        let Some(&(_, until)) = true_spans.clone().find(|span| is_unexpired(span.0)) else {
            require(true_spans.next().is_none(), "Expiry: served past its TTL")?;
            require(!spans.iter().any(|span| says(login, span.0)), "Transparent: it saw a later write of its client")?;
            for database in 0..2 {
                let is_theirs = |span: &(Tick, Tick)| {
                    ["app", "guest"].iter().any(|user| says(Login { user, database, ..login }, span.0))
                };
                require(!self.spans(database, &names).iter().any(is_theirs), "Isolated: another login's reply")?;
            }
            return Err("Transparent: a reply that Redis never had".into());
        };
        let is_before = |ran: &&Ran| {
            let is_acknowledged = ran.operation.reply.is_some() && ran.operation.ended < operation.sent;
            let is_pipelined = ran.operation.connection == operation.connection && ran.index < index;
            ran.operation.sidecar == operation.sidecar && (is_acknowledged || is_pipelined) && ran.run.at >= until
        };
        let missed: Vec<_> = self.ran.iter().filter(is_before).collect();
        require(!missed.iter().any(|ran| changes(ran)), "Own writes: older than a write of its sidecar")?;
        require(operation.step != Step::WatchedRead || until > operation.sent, "Coordinated: stale under WATCH")?;
        if names.iter().any(|key| self.may_not_know_of_move(key, until, operation.sent)) {
            return Ok(());
        }
        let plan = &self.outcome.plan;
        require(until > operation.sent - plan.max_staleness_ms * MS, "Bounded: older than max_staleness")?;
        // The keys of one MGET may differ in their levels.
        let level = names.iter().map(|key| plan.level(key)).max().unwrap();
        if level <= Consistency::Coordinated {
            require(!missed.iter().any(|ran| self.coordinates(ran)), "Coordinated: older than a coordinating reply")?;
        }
        if level == Consistency::Strict {
            require(until > operation.sent, "strict: older than the read")?;
            let shares_node = |ran: &Ran| !plan.is_cluster || tag(ran.operation) == Some(&names[0][..3]);
            let is_behind = |ran: &Ran| ran.index < index && ran.run.at >= until && shares_node(ran);
            require(!self.in_order_with(operation).any(is_behind), "strict: it overtook a write of its client")?;
        }
        Ok(())
    }

    /// The stretches of time in which none of the keys changed or expired, each up to the start of the next.
    fn spans(&self, database: usize, keys: &[&str]) -> Vec<(Tick, Tick)> {
        let versions = keys.iter().flat_map(|key| self.outcome.server.store.versions(database, key));
        let mut bounds = vec![0, Tick::MAX];
        versions.for_each(|(at, record)| bounds.extend(record.deadlines().chain([*at])));
        bounds.sort_unstable();
        bounds.dedup();
        bounds.array_windows().map(|&[start, end]| (start, end)).collect()
    }

    /// Redis does not announce that a missing key has been created on another node. The sidecar asks every second.
    fn may_not_know_of_move(&self, key: &str, true_until: Tick, sent: Tick) -> bool {
        let slot = self.outcome.server.slots.as_ref().and_then(|slots| slots.of(key));
        let Some(began) = slot.and_then(|slot| slot.began_moving).filter(|&began| began < true_until) else {
            return false;
        };
        let learning = (1100 + 2 * self.outcome.plan.max_staleness_ms) * MS;
        let hindrances =
            self.outcome.faults.iter().filter(|(fault, _)| matches!(fault, Fault::Silence | Fault::Suspension));
        let extend = |known: Tick, (_, span): &(Fault, std::ops::Range<Tick>)| {
            if span.start < known { known.max(span.end + learning) } else { known }
        };
        sent < hindrances.fold(began + learning, extend)
    }
}
