//! The model's Cluster: who owns each hash tag's slot, and moving one key by key.
//! A slot moves at most once in a run.

use std::collections::BTreeSet;

use redis_protocol::redis_keyslot;

use crate::clock::{self, Tick};
use crate::server::Server;
use crate::store::{Value, line, text};

pub const NODES: usize = 3;
pub const FIRST_PORT: usize = 6379;

pub struct Slot {
    number: u16,
    owner: usize,
    /// While it moves: where to, and the keys that are there.
    target: Option<(usize, BTreeSet<String>)>,
    pub began_moving: Option<Tick>,
}

/// In order. The first node owns all others.
pub struct Slots(Vec<Slot>);

fn slot_of(key: &str) -> u16 {
    redis_keyslot(key.as_bytes())
}

impl Slots {
    pub fn draw() -> Self {
        let mut numbers = ["{a}", "{b}", "{c}"].map(slot_of);
        numbers.sort_unstable();
        Self(
            numbers
                .map(|number| Slot { number, owner: fastrand::usize(..NODES), target: None, began_moving: None })
                .into(),
        )
    }

    pub fn of(&self, key: &str) -> Option<&Slot> {
        self.0.iter().find(|slot| slot.number == slot_of(key))
    }

    fn of_mut(&mut self, key: &str) -> Option<&mut Slot> {
        self.0.iter_mut().find(|slot| slot.number == slot_of(key))
    }

    pub fn written(&mut self, node: usize, key: &str) {
        if let Some(Slot { target: Some((target, moved)), .. }) = self.of_mut(key)
            && *target == node
        {
            moved.insert(key.into());
        }
    }

    /// Each range of slots with its owner.
    fn ranges(&self) -> Vec<(u16, u16, usize)> {
        let (mut ranges, mut next) = (Vec::new(), 0);
        for slot in &self.0 {
            ranges.extend([(next, slot.number - 1, 0), (slot.number, slot.number, slot.owner)]);
            next = slot.number + 1;
        }
        ranges.push((next, 16383, 0));
        ranges
    }

    pub fn describe_slots(&self) -> Value {
        let row = |(first, last, node): (u16, u16, usize)| {
            let address = Value::Array(vec![text("127.0.0.1"), Value::Int((FIRST_PORT + node) as i64)]);
            Value::Array(vec![Value::Int(first.into()), Value::Int(last.into()), address])
        };
        Value::Array(self.ranges().into_iter().map(row).collect())
    }

    pub fn describe_nodes(&self, asked: usize) -> Value {
        let describe = |node: usize| {
            let flags = if node == asked { "myself,master" } else { "master" };
            let mut words = vec![format!("n{node} 127.0.0.1:{}@0 {flags} - 0 0 1 connected", FIRST_PORT + node)];
            words.extend(self.ranges().iter().filter(|it| it.2 == node).map(|it| format!("{}-{}", it.0, it.1)));
            let leaving = self.0.iter().filter(|slot| slot.owner == node && node == asked);
            words.extend(leaving.filter_map(|slot| Some(format!("[{}->-n{}]", slot.number, slot.target.as_ref()?.0))));
            words.join(" ") + "\n"
        };
        Value::Text((0..NODES).map(describe).collect())
    }
}

impl Server {
    fn is_at_source(&self, key: &str) -> bool {
        let target = self.slots.as_ref().and_then(|slots| slots.of(key)?.target.as_ref());
        self.store.at(0, key, clock::now()).exists() && !target.is_some_and(|(_, moved)| moved.contains(key))
    }

    /// The error for a command that this node may not run.
    pub fn redirect(&self, from: usize, keys: &[&str]) -> Option<Value> {
        let (slots, session, &first) = (self.slots.as_ref()?, &self.sessions[from], keys.first()?);
        assert!(keys.iter().all(|key| slot_of(key) == slot_of(first)), "{keys:?} span slots");
        let send = |verb, node| Some(line(&format!("-{verb} {} 127.0.0.1:{}", slot_of(first), FIRST_PORT + node)));
        let (owner, target) = slots.of(first).map_or((0, None), |slot| (slot.owner, slot.target.as_ref()));
        let left = || keys.iter().filter(|key| self.is_at_source(key)).count();
        let try_again = Some(line("-TRYAGAIN Multiple keys request during rehashing of slot"));
        match target {
            Some(&(target, _)) if session.node == owner && left() == 0 => send("ASK", target),
            Some(_) if session.node == owner => try_again.filter(|_| left() < keys.len()),
            Some(&(target, _)) if session.node == target && session.is_asking => try_again.filter(|_| left() > 0),
            _ => send("MOVED", owner).filter(|_| session.node != owner),
        }
    }

    /// Where a client that follows redirects ends up.
    pub fn node_of(&self, key: &str) -> usize {
        let Some(slot) = self.slots.as_ref().and_then(|slots| slots.of(key)) else { return 0 };
        slot.target.as_ref().filter(|_| !self.is_at_source(key)).map_or(slot.owner, |target| target.0)
    }

    /// Returns whether the key's slot has begun to move.
    pub fn begin_move(&mut self, key: &str) -> bool {
        let slot = self.slots.as_mut().and_then(|slots| slots.of_mut(key));
        let Some(slot) = slot.filter(|slot| slot.began_moving.is_none()) else { return false };
        slot.target = Some(((slot.owner + fastrand::usize(1..NODES)) % NODES, BTreeSet::new()));
        slot.began_moving = Some(clock::now());
        true
    }

    /// Moves one key of a slot, or else hands the slot over. Returns whether a key moved.
    pub fn continue_move(&mut self, tag: &str) -> bool {
        let next = self.store.names(0).into_iter().find(|key| slot_of(key) == slot_of(tag) && self.is_at_source(key));
        let slot = self.slots.as_mut().unwrap().of_mut(tag).unwrap();
        let (source, (target, moved)) = (slot.owner, slot.target.as_mut().unwrap());
        let Some(key) = next else {
            (slot.owner, slot.target) = (*target, None);
            return false;
        };
        moved.insert(key.clone());
        self.invalidate(source, &key, None);
        true
    }
}
