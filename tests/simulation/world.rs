//! One run: the model, the sidecars, and the record of what their clients saw.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::{Arc, Once};

use nearcache::client::{self, Arrival};
use nearcache::clock::Time;
use nearcache::engine::{self, Shared};
use nearcache::metrics::Metrics;
use nearcache::upstream::Dialer;
use parking_lot::Mutex;
use tokio::io::DuplexStream;

use crate::clock::{self, Tick};
use crate::cluster::{FIRST_PORT, NODES, Slots};
use crate::faults::Fault;
use crate::network;
use crate::plan::Plan;
use crate::server::Server;
use crate::workload::Operation;

/// The model's session for writes that pass no sidecar.
pub const DIRECT: usize = 0;

pub struct World {
    pub plan: Plan,
    pub server: Mutex<Server>,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub operations: Vec<Operation>,
    pub faults: Vec<(Fault, Range<Tick>)>,
    pub down_until: [Tick; NODES],
    sidecars: Vec<Arc<Shared>>,
    ids: u64,
}

pub struct Outcome {
    pub plan: Plan,
    pub server: Server,
    /// Those of one connection are in its order.
    pub operations: Vec<Operation>,
    pub faults: Vec<(Fault, Range<Tick>)>,
    pub hits: u64,
    pub coalesced: u64,
    /// The first panic of any task.
    pub panic: Option<String>,
}

thread_local! {
    static PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// tokio would swallow the panic of a task that a sidecar spawned.
fn record_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANIC.with_borrow_mut(|first| _ = first.get_or_insert(panic.to_string()));
            print(panic);
        }));
    });
}

impl World {
    pub fn run(seed: u64, plan: impl FnOnce() -> Plan, clients: impl AsyncFnOnce(Arc<Self>)) -> Outcome {
        record_panics();
        // Neighbouring seeds would start the generator on related numbers.
        fastrand::seed(fastrand::Rng::with_seed(seed).u64(..));
        let world = Arc::new(Self { plan: plan(), server: Mutex::default(), state: Mutex::default() });
        world.server.lock().slots = world.plan.is_cluster.then(Slots::draw);
        world.server.lock().accept(0, None);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(async {
            clock::start();
            let sidecars = (0..world.plan.sidecars).map(|_| world.start_sidecar()).collect();
            world.state.lock().sidecars = sidecars;
            clients(world.clone()).await;
            let State { operations, faults, sidecars, .. } = std::mem::take(&mut *world.state.lock());
            sidecars.iter().for_each(|sidecar| sidecar.lock().publish());
            Outcome {
                plan: world.plan.clone(),
                server: std::mem::take(&mut world.server.lock()),
                operations,
                faults,
                hits: sidecars.iter().map(|sidecar| sidecar.metrics.hits.get()).sum(),
                coalesced: sidecars.iter().map(|sidecar| sidecar.metrics.coalesced.get()).sum(),
                panic: PANIC.take(),
            }
        })
    }

    fn start_sidecar(self: &Arc<Self>) -> Arc<Shared> {
        let (config, metrics, world) = (self.plan.config(), Arc::<Metrics>::default(), self.clone());
        let dialer = Dialer::new(&config.upstream, metrics.clone()).unwrap();
        let dialer = dialer.over(move |at| Ok(Box::new(network::connect(&world, usize::from(at.port) - FIRST_PORT)?)));
        let shared = Shared::new(config, dialer, metrics, || Time(clock::now()));
        tokio::spawn(engine::run(shared.clone()));
        shared
    }

    pub fn next_id(&self) -> u64 {
        let mut state = self.state.lock();
        state.ids += 1;
        state.ids
    }

    /// A new client's connection, and its number.
    pub fn connect(&self, sidecar: usize) -> (DuplexStream, u64) {
        let ((near, far), id) = (tokio::io::duplex(1 << 16), self.next_id());
        let shared = self.state.lock().sidecars[sidecar].clone();
        let origin = nearcache::origin::Origin::new(shared.clone());
        tokio::spawn(client::serve(shared, origin, Box::new(far), Arrival { id, is_exposed: false, address: None }));
        (near, id)
    }
}

impl Outcome {
    /// All that happened, in order.
    pub fn trace(&self) -> String {
        let mut events: Vec<_> =
            self.faults.iter().map(|(fault, span)| (span.start, format!("{fault:?} until {}", span.end))).collect();
        for (at, session, command) in &self.server.log {
            events.push((*at, format!("        Redis runs for session {session}: {command}")));
        }
        for operation in &self.operations {
            let who = format!("client {} of sidecar {}", operation.connection, operation.sidecar);
            events.push((operation.sent, format!("{who} sends {:?}", operation.commands)));
            events.push((operation.ended, format!("{who} gets {:?} for {:?}", operation.reply, operation.commands)));
        }
        events.sort_by_key(|event| event.0);
        events.iter().map(|(at, event)| format!("{at} {event}\n")).collect()
    }
}
