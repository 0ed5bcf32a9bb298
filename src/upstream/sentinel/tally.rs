//! Which sentinel to believe: the one with the highest epoch ever heard.
//! Only sentinels that were set up anew start counting again, and they must show that they are not merely behind.

use std::time::Duration;

use super::Answer;
use crate::clock::Time;
use crate::upstream::Shard;

/// Longer than a sentinel that is in touch takes to learn of a failover: they greet each other every two seconds.
const CATCH_UP: Duration = Duration::from_secs(5);

pub struct Tally {
    /// By sentinel; `None` until its first attempt ends.
    latest: Vec<Option<Result<Answer, String>>>,
    believed: Option<Answer>,
    /// By sentinel, whether it has ever given the believed answer.
    has_upheld: Vec<bool>,
    /// Since when most sentinels have agreed on another master, without a higher epoch.
    disputed_since: Option<Time>,
    reported: Option<Result<Shard, String>>,
}

impl Tally {
    pub fn new(sentinels: usize) -> Self {
        let (latest, has_upheld) = (vec![None; sentinels], vec![false; sentinels]);
        Self { latest, has_upheld, believed: None, disputed_since: None, reported: None }
    }

    /// Takes the outcome of asking a sentinel, and returns what there is to report.
    pub fn update(
        &mut self,
        index: usize,
        outcome: Result<Answer, String>,
        now: Time,
    ) -> Option<Result<Shard, String>> {
        self.latest[index] = Some(outcome);
        let rival = self.rival().cloned();
        self.disputed_since = rival.as_ref().map(|_| self.disputed_since.unwrap_or(now));
        if let Some(cause) = self.failure() {
            return self.report(Err(cause));
        }
        let has_waited = self.disputed_since.is_some_and(|since| now.since(since) >= CATCH_UP);
        if let Some(answer) = self.newest().or(self.repointed()).cloned().or(rival.filter(|_| has_waited)) {
            let is_same = |other: &Answer| other.epoch == answer.epoch && other.shard.master == answer.shard.master;
            let is_unchanged = self.believed.as_ref().is_some_and(is_same);
            for (latest, has_upheld) in self.latest.iter().zip(&mut self.has_upheld) {
                *has_upheld = (*has_upheld && is_unchanged) || latest.iter().flatten().any(is_same);
            }
            self.believed = Some(answer);
        }
        self.report(Ok(self.believed.as_ref()?.shard.clone()))
    }

    fn report(&mut self, state: Result<Shard, String>) -> Option<Result<Shard, String>> {
        (self.reported.replace(state.clone()).as_ref() != Some(&state)).then_some(state)
    }

    fn answers(&self) -> impl DoubleEndedIterator<Item = &Answer> + Clone {
        self.latest.iter().flatten().flatten()
    }

    /// The answer that confirms or supersedes the believed one. Among equals it is the first in the URL, so that
    /// sentinels who differ on a replica's health do not take turns.
    fn newest(&self) -> Option<&Answer> {
        let is_current = |answer: &&Answer| {
            self.believed.as_ref().is_none_or(|believed| {
                answer.epoch > believed.epoch
                    || (answer.epoch == believed.epoch && answer.shard.master == believed.shard.master)
            })
        };
        self.answers().rev().filter(is_current).max_by_key(|answer| answer.epoch)
    }

    /// The answer of a sentinel that gave the believed one before, and has changed it without a failover.
    /// An operator did that: a sentinel that is behind has a lower epoch.
    fn repointed(&self) -> Option<&Answer> {
        let epoch = self.believed.as_ref()?.epoch;
        let upholders = self.latest.iter().zip(&self.has_upheld).filter(|(_, has_upheld)| **has_upheld);
        upholders.flat_map(|(latest, _)| latest).flatten().find(|answer| answer.in_touch && answer.epoch == epoch)
    }

    /// What most sentinels say while in touch with their peers, if none upholds the believed answer.
    fn rival(&self) -> Option<&Answer> {
        let witnesses = self.answers().filter(|answer| answer.in_touch);
        let votes =
            |answer: &Answer| witnesses.clone().filter(|other| other.shard.master == answer.shard.master).count();
        witnesses.clone().find(|answer| 2 * votes(answer) > self.latest.len()).filter(|_| self.newest().is_none())
    }

    /// The distinct causes, if every sentinel has failed.
    fn failure(&self) -> Option<String> {
        let causes = self.latest.iter().map(|outcome| outcome.as_ref()?.as_ref().err().map(String::as_str));
        let causes = causes.collect::<Option<std::collections::BTreeSet<_>>>()?;
        Some(format!("no sentinel names a master: {}", Vec::from_iter(causes).join("; ")))
    }
}
