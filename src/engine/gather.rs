//! Whether workers should let requests gather. A wake-up costs more than the commands that it brings, so a worker
//! that many clients keep waking does better to look at its sockets at intervals. Only clients with time to spare
//! allow that: one that sends its next request right after a reply would be slowed by every interval.

use std::time::Duration;

use super::Engine;
use super::link::Link;
use crate::clock::Time;
use crate::config::Config;

/// How long traffic is watched for each decision.
const WINDOW: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct Gathering {
    since: Time,
    batches: u32,
    /// The batches that came within two intervals of their client's last reply.
    hurried: u32,
    until: Time,
}

impl Gathering {
    /// Counts a batch of requests, from a client that last had a reply at `answered`.
    #[inline]
    pub fn note(&mut self, answered: Time, now: Time, config: &Config) {
        let interval = config.listen.gather;
        self.batches += 1;
        self.hurried += u32::from(now < answered + interval + interval);
        if now > self.since + WINDOW {
            let is_dense = now.since(self.since) * 2 * config.workers as u32 <= interval * self.batches;
            let pays = is_dense && self.hurried <= self.batches / 4;
            *self = Self { since: now, until: if pays { now + 2 * WINDOW } else { Time::ZERO }, ..Self::default() };
        }
    }

    fn is_on(&self, now: Time) -> bool {
        now < self.until
    }
}

impl Engine {
    /// How long a worker that last looked at its sockets at `looked` should pause before it looks again.
    pub fn pause_after(&self, looked: Time) -> Duration {
        let next = if self.gathering.is_on(self.now) { looked + self.config.listen.gather } else { looked };
        next.since(self.now)
    }

    /// Whether a link's requests should wait for its next reply. A node that is late is busy, and would not read them.
    pub(super) fn lets_requests_gather(&self, link: &Link) -> bool {
        let oldest = link.pipeline.sent_at(link.pipeline.answered());
        self.gathering.is_on(self.now) && self.now.since(oldest) / 2 > link.quickest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether workers gather after 20 ms of clients that take turns, each resting for `rest` microseconds.
    fn gathers(gathering: &mut Gathering, config: &Config, clients: u64, rest: u64) -> bool {
        let (mut now, end) = (gathering.since, gathering.since + 4 * WINDOW);
        while now < end {
            now = now + Duration::from_nanos(1000 * rest / clients);
            gathering.note(now - Duration::from_micros(rest), now, config);
        }
        gathering.is_on(now)
    }

    #[test]
    fn only_dense_traffic_from_clients_with_time_to_spare_is_gathered() {
        let (gathering, mut config) = (&mut Gathering::default(), Config { workers: 1, ..Config::default() });
        assert!(gathers(gathering, &config, 50, 1000));
        assert!(!gathering.is_on(gathering.since + 2 * WINDOW), "it ends with the traffic");
        assert!(!gathers(gathering, &config, 8, 60), "clients in a tight loop");
        assert!(!gathers(gathering, &config, 50, 10_000), "too few to gather");
        config.workers = 4;
        assert!(!gathers(gathering, &config, 50, 1000), "too few for each worker");
        config.listen.gather = Duration::ZERO;
        assert!(!gathers(gathering, &config, 5000, 1000));
    }
}
