//! MGET, which shares entries with GET and asks Redis only for the keys that it lacks.
//! Its values all come from one point of a link's history, so it never shows half of an MSET.

use smallvec::SmallVec;

use super::fetch::{Fetch, Fill, Purpose, Step};
use super::link::{Expect, LinkId};
use super::queue::{OpRef, State};
use super::read::Arrival;
use super::{Engine, QueueId};
use crate::cache::{Entry, PREFETCH, Place, Read};
use crate::clock::Time;
use crate::command::{Command, GET};
use crate::resp::{self, Encode, OwnedRequest, Request, Shape};

/// The part of an MGET that went to Redis.
pub(super) struct Values {
    pub op: OpRef,
    /// For each key asked for: its position in the client's request, and whether it has a fill.
    asked: Vec<(usize, bool)>,
}

type Places = SmallVec<Place, 16>;

impl Engine {
    #[inline]
    fn identify_key<'a>(&self, id: QueueId, request: Request<'a>, position: usize) -> Read<'a> {
        self.cache.read(self.scope(id, GET), request.encoded(position..position + 1))
    }

    /// The entries at some positions of an MGET, if every one of them is `good`.
    #[inline]
    fn find_all(
        &self,
        id: QueueId,
        request: Request,
        positions: impl Iterator<Item = usize> + Clone,
        good: impl Fn(&Entry) -> bool,
    ) -> Option<Places> {
        let find = |at| self.cache.find(self.identify_key(id, request, at)).filter(|(_, entry)| good(entry));
        let mut ahead = positions.clone();
        let prefetch = |&(index, _): &(usize, usize)| self.prefetch_keys(id, request, index, &mut ahead);
        positions.enumerate().inspect(prefetch).map(|(_, at)| Some(find(at)?.0)).collect()
    }

    /// Goes before the lookup of each key in turn, and now and then prefetches the next keys of those `ahead`.
    #[inline]
    fn prefetch_keys(&self, id: QueueId, request: Request, index: usize, ahead: impl Iterator<Item = usize>) {
        if index.is_multiple_of(PREFETCH) && self.cache.is_worth_prefetching(self.now) {
            self.cache.prefetch(ahead.map(|at| self.identify_key(id, request, at).hash));
        }
    }

    /// Appends an entry's value, and returns its link if the entry should be renewed.
    #[inline]
    fn append_value(&mut self, place: Place, out: &mut Vec<u8>) -> Option<LinkId> {
        let entry = self.cache.hit(place);
        let link = entry.origin.link as usize;
        self.links[link].hit_at = self.now;
        self.counts.hits.inc();
        out.extend_from_slice(&entry.reply());
        (entry.deadline < self.renew_before && entry.is_worth_renewing()).then_some(link)
    }

    /// The reply to an MGET whose keys all hit.
    fn all_values(&mut self, id: QueueId, request: Request, arrival: Time) -> Option<Vec<u8>> {
        self.sharing(id).is_granted(self.now).then_some(())?;
        let places = self.find_all(id, request, 1..request.count(), |entry| self.is_servable(entry, arrival))?;
        let mut reply = Vec::with_capacity(128 * places.len());
        reply.array(places.len());
        for (position, place) in (1..).zip(places) {
            if let Some(link) = self.append_value(place, &mut reply) {
                let get = OwnedRequest::of(&[b"GET", request.arg(position)]);
                self.renew(id, Command::new(get.view()), self.identify_key(id, request, position), link);
            }
        }
        Some(reply)
    }

    pub(super) fn hit_all(&mut self, id: QueueId, command: Command) -> bool {
        let sharing = self.sharing(id);
        let reply = (!sharing.is_due(self.now)).then(|| self.all_values(id, command.request, self.now)).flatten();
        reply.map(|reply| self.queues[id].reply(reply.into())).is_some()
    }

    pub(super) fn resolve_values(&mut self, op: OpRef, command: Command, link: LinkId, arrival: Arrival) {
        let (id, request) = (op.queue as usize, command.request);
        self.check_sharing(request.arg(1), link, false);
        if self.sharing(id).is_refused {
            return self.miss(op, command, link);
        }
        if let Some(reply) = self.all_values(id, request, arrival.at) {
            return self.queues[id].finish(op.number, reply.into());
        }
        if arrival.has_waited {
            return self.miss(op, command, link);
        }
        let (fetch, first) = (self.next_fetch(), self.links[link].pipeline.queued());
        let (mut asked, mut fills, mut need, mut after) = (Vec::new(), SmallVec::new(), Time::ZERO, 0);
        for position in 1..request.count() {
            self.prefetch_keys(id, request, position - 1, position..request.count());
            let (read, key) = (self.identify_key(id, request, position), request.arg(position));
            match self.cache.find(read).map(|(_, entry)| entry).filter(|entry| self.is_usable(entry, link)) {
                // The key is named twice, and its first mention has a fill.
                Some(entry) if entry.fetch() == Some(fetch) => asked.push((position, false)),
                Some(entry) => {
                    need = need.max(self.need(link, &self.links[link], entry.origin.consistency, arrival.at));
                    after = after.max(entry.fetch().map_or(0, |other| self.fetches[other as usize].end));
                }
                None => {
                    let level = self.level([key].into_iter(), link).filter(|_| self.cache.admit(read, 2, self.now));
                    if let Some(consistency) = level {
                        let origin = self.origin(op, link, consistency);
                        self.cache.begin(read, &[self.cache.key(key)], origin, fetch);
                        self.track(fetch, fills.len() as u32, key, link);
                        fills.push(Fill::new(read.hash));
                    }
                    asked.push((position, level.is_some()));
                }
            }
        }
        let is_partial = asked.len() < request.count() - 1;
        if asked.is_empty() {
            let checked = if self.sharing(id).is_granted(self.now) { 0 } else { self.links[link].pipeline.queued() };
            return self.await_proof(op, link, need, after.max(checked));
        } else if is_partial {
            self.queues[id].set_state(op.number, State::Tentative);
        } else if fills.is_empty() {
            return self.miss(op, command, link);
        }
        self.counts.misses.inc_by(asked.len() as u64);
        let out = self.enqueue(link, Expect::Fetch(fetch, Step::Read));
        out.array(1 + asked.len()).bulk(b"MGET");
        asked.iter().for_each(|&(at, _)| out.extend_from_slice(request.encoded(at..at + 1)));
        let (end, protocol) = (self.links[link].pipeline.queued(), self.queues[id].protocol);
        self.fetches.insert(Fetch {
            link,
            first,
            end,
            protocol,
            fills,
            purpose: Purpose::Values(Values { op, asked }),
        });
    }

    /// The reply proves the link, so the entries that still stand are as of the same moment as its values.
    pub(super) fn values_answered(&mut self, id: u32, reply: &[u8], sent: Time) {
        let Fetch { link, protocol, fills, purpose, .. } = self.fetches.remove(id as usize);
        let Purpose::Values(Values { op, asked }) = purpose else { return };
        let (queue, reply) = (op.queue as usize, protocol.render(reply, Shape::Plain));
        let request = OwnedRequest::parse(self.queues[queue].request(op.number));
        let values: Vec<_> = resp::elements(&reply).collect();
        let whole = if values.len() == asked.len() && asked.len() < request.view().count() - 1 {
            self.interleave(queue, request.view(), link, &asked, &values).map(Some)
        } else {
            Some(None)
        };
        let filled = (0..asked.len()).filter(|&index| asked[index].1);
        for (fill, index) in fills.iter().zip(filled) {
            // MGET gives nil for a key of another type, where GET gives an error.
            let value = values.get(index).copied().filter(|value| fill.key_is_missing || !resp::is_null(value));
            self.store(id, fill, value, sent);
        }
        match whole {
            Some(whole) => self.complete(op, whole.unwrap_or(reply).into()),
            None => self.read_again(op, self.now),
        }
    }

    fn interleave(
        &mut self,
        id: QueueId,
        request: Request,
        link: LinkId,
        asked: &[(usize, bool)],
        values: &[&[u8]],
    ) -> Option<Vec<u8>> {
        let index_of = |position: usize| asked.binary_search_by_key(&position, |&(at, _)| at);
        let cached = (1..request.count()).filter(|&position| index_of(position).is_err());
        let stands = |entry: &Entry| entry.origin.link as usize == link && entry.deadline > self.now;
        let mut places = self.find_all(id, request, cached, stands)?.into_iter();
        let mut reply = Vec::new();
        reply.array(request.count() - 1);
        for position in 1..request.count() {
            match index_of(position) {
                Ok(index) => reply.extend_from_slice(values[index]),
                Err(_) => _ = self.append_value(places.next()?, &mut reply),
            }
        }
        Some(reply)
    }
}
