//! Builds a rule's filter, feeds it new keys, and vouches for it while the binlog is current.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::TryStreamExt;
use tokio::sync::{Mutex, Notify};
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::RETRY;
use crate::config::Mapping;
use crate::origin::Origin;
use crate::origin::filter::{Bits, Filter, Hash, Stamp};

/// The longest that a filter can hide a row.
const FEED_LAG: Duration = Duration::from_secs(2);
/// More keys than this during one build make it start again.
const MAX_MISSED: usize = 2_000_000;

pub struct Keeper {
    mapping: Arc<Mapping>,
    filter: Filter,
    state: Mutex<State>,
    /// The first build waits for the binlog, which must cover all that the build doesn't see.
    has_begun: std::cell::Cell<bool>,
    wanted: Notify,
}

#[derive(Default)]
struct State {
    live: Option<Live>,
    /// The keys that came since the build in progress began, unless it is void.
    missed: Option<Vec<Hash>>,
}

struct Live {
    bits: Bits,
    stamp: Stamp,
    /// Redis's time in milliseconds, and ours a little later.
    clocks: (u64, Instant),
}

impl Keeper {
    pub fn new(origin: &Origin, mapping: &Arc<Mapping>) -> Self {
        let (state, has_begun, wanted) = Default::default();
        Self { mapping: mapping.clone(), filter: Filter::new(&origin.redis, mapping), state, has_begun, wanted }
    }

    pub fn begin(&self) {
        if !self.has_begun.replace(true) {
            self.wanted.notify_one();
        }
    }

    /// Rows may have come that the feed can't name. The filter lapses, and a new one is built.
    pub async fn reset(&self) {
        *self.state.lock().await = State::default();
        self.has_begun.set(true);
        self.wanted.notify_one();
    }

    pub async fn add(&self, keys: impl Iterator<Item = &[u8]>) -> Result<()> {
        let (mut hashes, mut state) = (Vec::from_iter(keys.map(Hash::of)), self.state.lock().await);
        state.missed.iter_mut().for_each(|missed| missed.extend(&hashes));
        state.missed.take_if(|missed| missed.len() > MAX_MISSED);
        let is_building = state.missed.is_some();
        let Some(live) = &mut state.live else { return Ok(()) };
        hashes.retain(|&hash| live.bits.insert(hash));
        if live.bits.room < 0 && !is_building {
            self.wanted.notify_one();
        }
        if hashes.is_empty() { Ok(()) } else { self.update(&mut state, &hashes).await }
    }

    /// Every row that had been committed at `synced_at` has been added.
    pub async fn vouch(&self, synced_at: Instant) -> Result<()> {
        let mut state = self.state.lock().await;
        let Some(Live { stamp, clocks: (theirs, ours), .. }) = &mut state.live else { return Ok(()) };
        let Some(left) = (synced_at + FEED_LAG).checked_duration_since(*ours) else { return Ok(()) };
        stamp.deadline = *theirs + left.as_millis() as u64;
        self.update(&mut state, &[]).await
    }

    async fn update(&self, state: &mut State, hashes: &[Hash]) -> Result<()> {
        let Some(mut live) = state.live.take() else { return Ok(()) };
        let outcome = self.filter.update(&mut live.stamp, hashes).await;
        match outcome {
            Ok(Some(now)) => state.live = Some(Live { clocks: (now, Instant::now()), ..live }),
            Ok(None) | Err(_) => self.wanted.notify_one(),
        }
        outcome.map(drop)
    }

    /// Builds a filter whenever one is wanted. The old one serves meanwhile, if it is still right.
    pub async fn run(&self, origin: &Origin) {
        loop {
            self.wanted.notified().await;
            let started = Instant::now();
            match self.build(origin).await {
                Ok(keys) => {
                    origin.metrics().filter_builds.inc();
                    info!(rule = self.mapping.name, keys, "built a filter");
                }
                Err(error) => {
                    warn!(rule = self.mapping.name, "cannot build a filter: {error:#}");
                    self.state.lock().await.missed = None;
                    self.wanted.notify_one();
                }
            }
            // However often filters are wanted, the database spends at most half its time on them.
            sleep(started.elapsed().max(RETRY)).await;
        }
    }

    async fn build(&self, origin: &Origin) -> Result<u64> {
        self.state.lock().await.missed = Some(Vec::new());
        let mut scan = origin.scan(&self.mapping, &self.mapping.filter_keys).await?;
        let count = scan.count().await?;
        let (mut bits, mut keys) = (Bits::new(count, self.mapping.false_positives)?, scan.keys().await?);
        while let Some(key) = keys.try_next().await? {
            bits.insert(Hash::of(&key));
            tokio::task::consume_budget().await;
        }
        let mut state = self.state.lock().await;
        let missed = state.missed.take();
        ensure!(missed.is_some(), "too much changed meanwhile");
        missed.into_iter().flatten().for_each(|hash| _ = bits.insert(hash));
        state.live = None;
        let stamp = self.filter.upload(&bits).await?;
        state.live = Some(Live { bits, stamp, clocks: (0, Instant::now()) });
        self.update(&mut state, &[]).await?;
        Ok(count)
    }
}
