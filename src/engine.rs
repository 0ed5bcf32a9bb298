//! What happens to a command: a hit, a fill or a forward, and the invalidations that keep entries right.
//! `Engine` does no I/O. Clients and links take turns at it under one lock, once for each batch of bytes.

mod cluster;
mod copies;
mod driver;
mod effect;
mod fetch;
mod gather;
mod guard;
mod handle;
mod identity;
pub mod lease;
mod link;
pub mod lock;
mod mget;
mod nodes;
mod notable;
mod proof;
mod queue;
mod read;
mod reload;
mod replies;
mod retry;
mod shadow;
mod sharing;
mod split;
mod stats;
mod submit;
mod upkeep;
mod warm;

use std::collections::HashMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::task::Waker;

use parking_lot::{Mutex, MutexGuard};
use slab::Slab;
use smallvec::SmallVec;

pub use self::driver::run;
pub use self::effect::Effect;
use self::fetch::Fetch;
pub use self::guard::{Intercept, Watch, finish_errands, is_unavailable};
pub use self::handle::{Closed, Handle, Progress};
use self::identity::Identity;
pub use self::link::Carrier;
use self::link::{Link, LinkRef};
pub use self::nodes::{NodeReport, NodeState};
pub use self::notable::Notable;
use self::proof::Floor;
use self::queue::Queue;
pub use self::queue::{BACKLOG, QueueId};
pub use self::retry::UNSETTLED;
pub use self::split::{CROSS_SLOT, Placement};
use self::stats::Counts;
pub use self::warm::warm;
use crate::cache::Cache;
use crate::clock::Time;
use crate::config::Config;
use crate::hot::Hot;
use crate::metrics::Metrics;
use crate::rule::Rules;
use crate::upstream::{Dialer, Login, Pool, Topology};

/// The keys that the proxy stores in Redis start with this.
pub const OWN_PREFIX: &[u8] = b"nearcache:";

/// All that the tasks of one sidecar share.
pub struct Shared {
    engine: Mutex<Engine>,
    clock: fn() -> Time,
    pub dialer: Dialer,
    pub pool: Mutex<Pool>,
    pub metrics: Arc<Metrics>,
    /// Held while a new connection checks that Redis still admits clients without AUTH.
    pub anonymous_probe: tokio::sync::Mutex<()>,
    upstream_changed: tokio::sync::Notify,
    lock_nodes: std::sync::OnceLock<lock::Nodes>,
}

pub struct Engine {
    /// Later at each turn, so that it also orders events.
    now: Time,
    /// No older proof lets an entry be served.
    oldest_proof: Time,
    /// A hot entry whose deadline is before this is fetched again.
    renew_before: Time,
    config: Arc<Config>,
    rules: Rules,
    cache: Cache,
    hot: Hot,
    copies: copies::Copies,
    guards: guard::Guards,
    shadows: HashMap<queue::OpRef, shadow::Shadow>,
    topology: Topology,
    queues: Slab<Queue>,
    identities: Slab<Identity>,
    logins: HashMap<Login, u32>,
    links: Slab<Link>,
    fetches: Slab<Fetch>,
    /// Raised by coordinating replies.
    floor: Floor,
    /// By node. Raised by writes whose keys are not all known.
    write_floors: Vec<Floor>,
    /// When a new connection last got in without AUTH.
    anonymous_at: Time,
    draining: bool,
    /// Clients that wait for a link to connect.
    stalled: Vec<QueueId>,
    /// Clients with a command to send again.
    replays: Vec<QueueId>,
    upkeep: upkeep::Upkeep,
    gathering: gather::Gathering,
    /// Where a reply is turned into RESP2.
    scratch: Vec<u8>,
    /// Links whose tasks are yet to start.
    unstarted: Vec<LinkRef>,
    /// Woken once the lock is released.
    wakers: SmallVec<Waker, 2>,
    serials: u32,
    random: fastrand::Rng,
    counts: Counts,
    metrics: Arc<Metrics>,
}

impl Shared {
    pub fn new(config: Config, dialer: Dialer, metrics: Arc<Metrics>, clock: fn() -> Time) -> Arc<Self> {
        let engine = Mutex::new(Engine::new(config, metrics.clone()));
        let (pool, anonymous_probe, upstream_changed, lock_nodes) = Default::default();
        let shared = Self { engine, clock, dialer, pool, metrics, upstream_changed, lock_nodes, anonymous_probe };
        shared.lock().open_own_identity();
        Arc::new(shared)
    }

    /// Takes a turn. The clock is read here, and so after the socket read that the caller brings.
    #[inline]
    pub fn lock(&self) -> Turn<'_> {
        let mut engine = self.engine.lock();
        engine.advance((self.clock)());
        Turn(Some(engine))
    }
}

pub struct Turn<'a>(Option<MutexGuard<'a, Engine>>);

impl Deref for Turn<'_> {
    type Target = Engine;

    #[inline]
    fn deref(&self) -> &Engine {
        self.0.as_ref().expect("a turn holds the lock until it ends")
    }
}

impl DerefMut for Turn<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Engine {
        self.0.as_mut().expect("a turn holds the lock until it ends")
    }
}

impl Drop for Turn<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.wakers.is_empty() {
            let wakers = std::mem::take(&mut self.wakers);
            self.0 = None;
            wakers.into_iter().for_each(Waker::wake);
        }
    }
}

impl Engine {
    fn new(config: Config, metrics: Arc<Metrics>) -> Self {
        let url = &config.upstream.url;
        let seeds = if url.sentinel.is_some() { Vec::new() } else { url.endpoints.clone() };
        let mut random = fastrand::Rng::new();
        Self {
            now: Time::ZERO,
            oldest_proof: Time::ZERO,
            renew_before: Time::ZERO,
            rules: Rules::new(&config.rules),
            cache: Cache::new(&config.cache),
            config: Arc::new(config),
            hot: Hot::new(random.u64(..)),
            copies: Default::default(),
            guards: Default::default(),
            shadows: HashMap::new(),
            topology: Topology::new(seeds),
            queues: Slab::new(),
            identities: Slab::new(),
            logins: HashMap::new(),
            links: Slab::new(),
            fetches: Slab::new(),
            floor: Floor::default(),
            write_floors: Vec::new(),
            anonymous_at: Time::ZERO,
            draining: false,
            stalled: Vec::new(),
            replays: Vec::new(),
            upkeep: upkeep::Upkeep::new(random.usize(..)),
            gathering: Default::default(),
            scratch: Vec::new(),
            unstarted: Vec::new(),
            wakers: SmallVec::new(),
            serials: 0,
            random,
            counts: Counts::new(&metrics),
            metrics,
        }
    }

    #[inline]
    fn advance(&mut self, clock: Time) {
        self.now = clock.max(Time(self.now.0 + 1));
        // A link that has proved nothing stands at zero, which must never be enough.
        self.oldest_proof = (self.now - self.config.cache.max_staleness).max(Time(1));
        self.renew_before = self.now + self.upkeep.renewal_window;
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn config(&self) -> &Arc<Config> {
        &self.config
    }

    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// Tells every client to finish what it has received and leave.
    pub fn drain(&mut self) {
        self.draining = true;
        self.wake_all();
    }

    #[inline]
    fn wake(&mut self, id: QueueId) {
        self.wakers.extend(self.queues[id].waker.take());
    }

    fn wake_all(&mut self) {
        self.wakers.extend(self.queues.iter_mut().filter_map(|(_, queue)| queue.waker.take()));
    }

    fn next_serial(&mut self) -> u32 {
        self.serials = self.serials.wrapping_add(1);
        self.serials
    }
}
