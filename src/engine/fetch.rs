//! A fetch: a read in flight, with the requests that track its keys and learn their TTLs. The link owns it.
//! Each key's PTTL goes first and is the tracked command, so any change from then on invalidates the fill.

use std::time::Duration;

use bytes::Bytes;
use smallvec::SmallVec;

use super::Engine;
use super::link::{Expect, LinkId};
use super::mget::Values;
use super::queue::OpRef;
use crate::cache::Read;
use crate::clock::Time;
use crate::command::{Command, Fields, GET, Kind};
use crate::resp::{self, Data, Encode, Protocol, Shape};
use crate::upstream::Pipeline;

/// The largest hash whose names are listed just to learn their TTLs.
const MAX_COUNTED_FIELDS: usize = 1024;

/// Which of a fetch's requests a reply answers.
#[derive(Clone, Copy)]
pub(super) enum Step {
    /// Each of these holds the index of a fill.
    Caching(u32),
    KeyTtl(u32),
    NamedFieldTtls,
    Read,
    /// These two follow the read of a whole hash.
    FieldNames,
    FieldTtls,
}

impl Step {
    /// Whether a fetch has no later request while this one is unanswered.
    pub fn is_last_sent(self) -> bool {
        matches!(self, Self::Read | Self::FieldNames | Self::FieldTtls)
    }
}

/// One entry that a fetch fills.
pub(super) struct Fill {
    pub hash: u64,
    /// Zero once anything has gone wrong.
    pub expires: Time,
    pub key_is_missing: bool,
}

pub(super) struct Fetch {
    pub link: LinkId,
    /// The number of its first request, and the one after its last.
    pub first: u64,
    pub end: u64,
    pub protocol: Protocol,
    pub fills: SmallVec<Fill, 1>,
    pub purpose: Purpose,
}

pub(super) enum Purpose {
    Read(SharedRead),
    Values(Values),
}

pub(super) struct SharedRead {
    is_get: bool,
    shape: Shape,
    fields: Fields,
    /// Kept only for a read of a whole hash.
    key: Vec<u8>,
    leader: Option<OpRef>,
    /// Each with its arrival.
    followers: Vec<(OpRef, Time)>,
    /// Once the read is answered: its send time, and its reply in the readers' protocol.
    answer: Option<(Time, Bytes)>,
    field_count: usize,
}

impl Fill {
    pub fn new(hash: u64) -> Self {
        Self { hash, expires: Time::NEVER, key_is_missing: false }
    }

    /// Applies a reply to PTTL, or one element of a reply to HPTTL. Redis rounds to the millisecond.
    fn limit(&mut self, ttl: &[u8], sent: Time) {
        self.expires = self.expires.min(match resp::integer(ttl) {
            Some(-2 | -1) => Time::NEVER,
            Some(millis @ 1..) => sent + Duration::from_millis(millis as u64 - 1),
            _ => Time::ZERO,
        });
    }
}

impl Fetch {
    pub fn sent(&self, pipeline: &Pipeline<Expect>) -> Time {
        match &self.purpose {
            Purpose::Read(SharedRead { answer: Some((sent, _)), .. }) => *sent,
            _ => pipeline.sent_at(self.end - 1),
        }
    }

    pub fn lead(&mut self, op: OpRef) {
        if let Purpose::Read(read) = &mut self.purpose {
            read.leader = Some(op);
        }
    }

    /// Returns whether the fetch can answer another reader. MGET can't answer GET: its nil may be a wrong type.
    pub fn add_reader(&mut self, op: OpRef, arrival: Time) -> bool {
        let Purpose::Read(read) = &mut self.purpose else { return false };
        read.followers.push((op, arrival));
        true
    }
}

impl Engine {
    /// Sends the fetch for one read, and returns its id.
    pub(super) fn fetch(&mut self, command: Command, read: Read, link: LinkId, protocol: Protocol) -> u32 {
        let is_get = command.spec.id == GET.id;
        if is_get {
            self.check_sharing(command.request.arg(1), link, true);
        }
        let (id, first, request) = (self.next_fetch(), self.links[link].pipeline.queued(), command.request);
        command.keys().for_each(|key| self.track(id, 0, key, link));
        let fields = match command.kind {
            Kind::Cached(fields) if self.links[link].has_field_ttls => fields,
            _ => Fields::None,
        };
        if fields == Fields::Named {
            self.ask_field_ttls(id, Step::NamedFieldTtls, link, request.arg(1), request.args().skip(2));
        }
        self.enqueue(link, Expect::Fetch(id, Step::Read)).extend_from_slice(request.raw());
        let key = if matches!(fields, Fields::None | Fields::Named) { Vec::new() } else { request.arg(1).to_vec() };
        let (shape, followers) = (command.shape(), Vec::new());
        let shared = SharedRead { is_get, shape, fields, key, leader: None, followers, answer: None, field_count: 0 };
        let (end, fills) = (self.links[link].pipeline.queued(), SmallVec::from([Fill::new(read.hash)]));
        self.fetches.insert(Fetch { link, first, end, protocol, fills, purpose: Purpose::Read(shared) });
        id
    }

    pub(super) fn next_fetch(&self) -> u32 {
        self.fetches.vacant_key() as u32
    }

    pub(super) fn track(&mut self, fetch: u32, fill: u32, key: &[u8], link: LinkId) {
        const CACHING: &[u8] = b"*3\r\n$6\r\nCLIENT\r\n$7\r\nCACHING\r\n$3\r\nYES\r\n";
        if !self.announces() {
            self.enqueue(link, Expect::Fetch(fetch, Step::Caching(fill))).extend_from_slice(CACHING);
        }
        self.request(link, &[b"PTTL", key], Expect::Fetch(fetch, Step::KeyTtl(fill)));
    }

    fn ask_field_ttls<'a>(
        &mut self,
        id: u32,
        step: Step,
        link: LinkId,
        key: &[u8],
        names: impl Iterator<Item = &'a [u8]>,
    ) {
        let names: Vec<_> = names.collect();
        let out = self.enqueue(link, Expect::Fetch(id, step));
        out.array(4 + names.len()).bulk(b"HPTTL").bulk(key).bulk(b"FIELDS");
        out.bulk(itoa::Buffer::new().format(names.len()).as_bytes());
        names.iter().for_each(|name| _ = out.bulk(name));
    }

    pub(super) fn fetch_answered(&mut self, id: u32, step: Step, reply: Data, resp3: bool, sent: Time) {
        let fetch = &mut self.fetches[id as usize];
        let link = fetch.link;
        match step {
            Step::Caching(fill) if resp::is_error(&reply) => fetch.fills[fill as usize].expires = Time::ZERO,
            Step::Caching(_) => {}
            Step::KeyTtl(fill) => {
                let fill = &mut fetch.fills[fill as usize];
                fill.key_is_missing = resp::integer(&reply) == Some(-2);
                fill.limit(&reply, sent);
                if fill.key_is_missing {
                    self.links[link].holds_nils_until = sent + self.config.cache.max_age;
                }
            }
            Step::NamedFieldTtls | Step::FieldTtls => {
                let (fill, is_last) = (&mut fetch.fills[0], matches!(step, Step::FieldTtls));
                if reply.starts_with(b"-ERR unknown command") {
                    self.links[link].has_field_ttls = false;
                } else if resp::is_error(&reply) || (is_last && resp::elements(&reply).any(|ttl| ttl == b":-2\r\n")) {
                    fill.expires = Time::ZERO;
                }
                resp::elements(&reply).for_each(|ttl| fill.limit(ttl, sent));
                if is_last {
                    self.finish_fetch(id);
                }
            }
            Step::Read => {
                let is_mget = matches!(fetch.purpose, Purpose::Values(_));
                if matches!(fetch.purpose, Purpose::Read(SharedRead { is_get: true, .. })) {
                    self.sharing_answered(link, 0, &reply, sent);
                }
                match self.redirect(link, None, &reply) {
                    Some(_) => self.abandon_fetch(id),
                    None if is_mget => self.values_answered(id, &reply, sent),
                    None => self.read_answered(id, reply, resp3, sent),
                }
            }
            Step::FieldNames => self.check_fields(id, &reply, 1),
        }
    }

    /// Answers the readers who arrived before the read was sent, then learns the fields' TTLs if it must.
    fn read_answered(&mut self, id: u32, reply: Data, resp3: bool, sent: Time) {
        let fetch = &mut self.fetches[id as usize];
        let Purpose::Read(read) = &mut fetch.purpose else { return };
        let rendered = match fetch.protocol.keeps(resp3, read.shape) {
            true => reply.clone().into_bytes(),
            false => fetch.protocol.render(&reply, read.shape).into(),
        };
        read.answer = Some((sent, rendered.clone()));
        let (leader, fields, link) = (read.leader.take(), read.fields, fetch.link);
        let early: Vec<_> = read.followers.extract_if(.., |&mut (_, arrival)| arrival <= sent).collect();
        let count = resp::integer(&reply).map_or_else(|| resp::children(&reply), |count| count as usize);
        let is_storable = !resp::is_error(&reply) && rendered.len() as u64 <= self.config.cache.max_value;
        self.counts.coalesced.inc_by(early.len() as u64);
        match fields {
            Fields::None | Fields::Named => self.finish_fetch(id),
            _ if count == 0 || !self.links[link].has_field_ttls => self.finish_fetch(id),
            Fields::Listed(step) if is_storable => {
                read.field_count = count / usize::from(step);
                self.check_fields(id, &reply, step.into());
            }
            Fields::Counted if is_storable && count <= MAX_COUNTED_FIELDS => {
                read.field_count = count;
                let key = read.key.clone();
                fetch.end = self.links[link].pipeline.queued() + 1;
                self.request(link, &[b"HKEYS", &key], Expect::Fetch(id, Step::FieldNames));
            }
            _ => {
                fetch.fills[0].expires = Time::ZERO;
                self.finish_fetch(id);
            }
        }
        for op in leader.into_iter().chain(early.into_iter().map(|(op, _)| op)) {
            self.complete(op, Data::Shared(rendered.clone()));
        }
    }

    /// Asks for the TTLs of the fields that every `step`-th element of `listing` names.
    fn check_fields(&mut self, id: u32, listing: &[u8], step: usize) {
        let fetch = &mut self.fetches[id as usize];
        let Purpose::Read(read) = &mut fetch.purpose else { return };
        let names = resp::elements(listing).step_by(step).map(resp::text);
        if names.clone().count() != read.field_count {
            fetch.fills[0].expires = Time::ZERO;
            return self.finish_fetch(id);
        }
        let (key, link) = (std::mem::take(&mut read.key), fetch.link);
        fetch.end = self.links[link].pipeline.queued() + 1;
        self.ask_field_ttls(id, Step::FieldTtls, link, &key, names);
    }

    /// Stores the reply, and shares it with the later readers who arrived before it expired.
    fn finish_fetch(&mut self, id: u32) {
        let Fetch { fills, purpose: Purpose::Read(read), .. } = self.fetches.remove(id as usize) else { return };
        let (Some((sent, reply)), [fill]) = (read.answer, &fills[..]) else { return };
        let is_error = resp::is_error(&reply);
        // Once a key has changed, the TTL that was read may be another value's.
        let is_current = self.cache.awaits(fill.hash, id);
        self.store(id, fill, (!is_error).then_some(&reply), sent);
        for (op, arrival) in read.followers {
            if is_current && arrival < fill.expires {
                self.counts.coalesced.inc();
                self.complete(op, Data::Shared(reply.clone()));
            } else {
                self.read_again(op, arrival);
            }
        }
    }

    pub(super) fn store(&mut self, id: u32, fill: &Fill, reply: Option<&[u8]>, sent: Time) {
        // The jitter keeps entries that were filled together from ending together.
        let too_old = sent + self.config.cache.max_age.mul_f32(1.0 - self.random.f32() / 8.0);
        let guarded = reply.filter(|_| self.rules.has_guards());
        let expires = guarded.map_or(fill.expires, |reply| self.guarded_expiry(fill.hash, reply, fill.expires));
        if self.cache.fill(fill.hash, id, reply, expires, too_old, self.now) {
            self.counts.backfills.inc();
        }
    }

    /// Ends a fetch that got no answer of use. Its readers are sent by themselves.
    pub(super) fn abandon_fetch(&mut self, id: u32) {
        let fetch = self.fetches.remove(id as usize);
        fetch.fills.iter().for_each(|fill| self.store(id, fill, None, Time::ZERO));
        match fetch.purpose {
            Purpose::Values(values) => self.bounce(values.op, None),
            Purpose::Read(read) => {
                let followers = read.followers.into_iter().map(|(op, _)| op);
                read.leader.into_iter().chain(followers).for_each(|op| self.bounce(op, None));
            }
        }
    }
}
