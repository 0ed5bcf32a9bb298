//! A cache-aside application and contenders for a lock, which run beside each round's workload and meet its fault.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;

use crate::deployment::{Addresses, SIDECARS};
use crate::record::{Loss, Nanos, Outcome, Round, TAGS};
use crate::support::{Client, sleep_ms};
use crate::workload::{connect, outcome};

/// Strict, so that an old value in a reply is one that Redis held.
pub const RULE: &str = "[[rule]]\nmatch = 'Product:*'\nconsistency = 'strict'\nlease = '1s'\n";
pub const CLIENTS: usize = 2 * SIDECARS;

/// A number that was seen or made, between two times.
#[derive(Clone, Copy, Debug)]
struct Event {
    tag: usize,
    number: u64,
    start: Nanos,
    end: Nanos,
}

#[derive(Default)]
pub struct History {
    /// The database: each row is its own version.
    rows: [AtomicU64; TAGS.len()],
    reads: Mutex<Vec<Event>>,
    /// The acknowledged DELs, each with the version that it followed.
    deletes: Mutex<Vec<Event>>,
    /// The LOCKs that gave a token.
    tokens: Mutex<Vec<Event>>,
    /// From a LOCK's reply until its UNLOCK was sent, where that found the lock still held.
    holds: Mutex<Vec<Event>>,
}

impl History {
    pub fn run(&self, round: &Round, addresses: &Addresses, client: usize) {
        let mut connection = None;
        while !round.is_over() {
            let address = addresses.sidecars.lock()[client % SIDECARS];
            connection = connection.or_else(|| connect(address, "PING"));
            let tag = fastrand::usize(..TAGS.len());
            connection.take_if(|connection| self.step(round, connection, tag).is_none());
            sleep_ms(fastrand::u64(..20));
        }
    }

    /// Returns `None` if the connection has closed.
    fn step(&self, round: &Round, client: &mut Client, tag: usize) -> Option<()> {
        let (key, start) = (round.name(tag, format_args!("Product")), round.now());
        let event = |number, start| Event { tag, number, start, end: round.now() };
        let mut call = |command: String| client.try_call(command).map(|reply| outcome(Some(&reply)));
        match fastrand::u8(..8) {
            0 | 1 => {
                let version = self.rows[tag].fetch_add(1, SeqCst) + 1;
                if call(format!("DEL {key}"))? != Outcome::Unknown {
                    self.deletes.lock().push(event(version, start));
                }
            }
            2 | 3 => {
                let name = round.name(0, format_args!("job"));
                let Outcome::Number(token) = call(format!("NEARCACHE LOCK {name} 400 WAIT 50"))? else {
                    return Some(());
                };
                let taken = event(token, start);
                self.tokens.lock().push(taken);
                sleep_ms(fastrand::u64(..20));
                let held = event(token, taken.end);
                match call(format!("NEARCACHE UNLOCK {name} {token}"))? {
                    Outcome::Number(1) => self.holds.lock().push(held),
                    Outcome::Unknown => return None,
                    _ => {}
                }
            }
            _ => match call(format!("GET {key}"))? {
                Outcome::Number(version) => self.reads.lock().push(event(version, start)),
                Outcome::Nil => {
                    let version = self.rows[tag].load(SeqCst);
                    sleep_ms(fastrand::u64(..60));
                    call(format!("SET {key} {version}"))?;
                }
                _ => {}
            },
        }
        Some(())
    }

    /// Returns how many reads and holds it judged.
    pub fn check(self, loss: Option<Loss>) -> Result<[usize; 2], String> {
        // A failover can undo a DEL or a lock. Keys that merely vanish excuse nothing.
        let is_firm = |event: &Event| !loss.is_some_and(|loss| !loss.erases && loss.overlaps(event.start, event.end));
        let firm = |events: Mutex<Vec<Event>>| Vec::from_iter(events.into_inner().into_iter().filter(is_firm));
        let (reads, deletes, tokens, holds) =
            (firm(self.reads), firm(self.deletes), firm(self.tokens), firm(self.holds));
        let outdates = |delete: &Event, read: &Event| delete.tag == read.tag && delete.number > read.number;
        never("Leases: a value is read after the DEL that outdated it", &deletes, &reads, |delete, read| {
            delete.end < read.start && outdates(delete, read)
        })?;
        never("Locks: a later token is no larger", &tokens, &tokens, |a, b| a.end < b.start && a.number >= b.number)?;
        never("Locks: two hold it at once", &holds, &holds, |a, b| a.start < b.start && b.start < a.end)?;
        Ok([reads.len(), holds.len()])
    }
}

fn never(
    what: &str,
    firsts: &[Event],
    seconds: &[Event],
    is_wrong: impl Fn(&Event, &Event) -> bool,
) -> Result<(), String> {
    let mut pairs = firsts.iter().flat_map(|first| seconds.iter().map(move |second| (first, second)));
    pairs.find(|(first, second)| is_wrong(first, second)).map_or(Ok(()), |pair| Err(format!("{what}: {pair:?}")))
}
