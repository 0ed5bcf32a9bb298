//! Leases and locks: a cache-aside application on one key, and contenders for one lock.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use nearcache::config::{Pattern, Rule};
use parking_lot::Mutex;

use crate::clock::{self, MS, Tick, pause};
use crate::faults::{self, Fault};
use crate::plan::{Login, Plan, pick};
use crate::reply::Reply;
use crate::workload::{Client, Step};
use crate::world::{Outcome, World};

const KEY: &str = "{a}0";
const LEASE_MS: u64 = 1000;
const LOGIN: Login = Login { user: "default", database: 0, protocol: 2 };

#[derive(Default)]
struct Record {
    /// The database's one row.
    version: u64,
    /// When each DEL was acknowledged, and the version that it followed.
    deletes: Vec<(Tick, u64)>,
    /// From each nil to its SET.
    loads: Vec<Range<Tick>>,
    longest_read: Tick,
    /// Each token, with the span of its LOCK.
    tokens: Vec<(i64, Range<Tick>)>,
    holds: Vec<Range<Tick>>,
}

/// What the clients of one run do, beside reading.
#[derive(Clone, Copy)]
struct Habits {
    updates: bool,
    /// Loads may store nothing, and may end on another connection if `pools` or else outlast their lease.
    is_unruly: bool,
    pools: bool,
}

async fn call(client: &mut Client, command: String) -> Option<Reply> {
    client.pipeline(vec![(Step::Setup, vec![command])]).await.filter(|reply| !reply.is_error(""))
}

async fn read(pool: &mut [Client; 2], record: &Mutex<Record>, habits: Habits) -> Option<()> {
    let asked = clock::now();
    let reply = call(&mut pool[0], format!("{} {KEY}", pick(&["GET", "MGET"]))).await?;
    let (began, version) = (clock::now(), record.lock().version);
    let longest = record.lock().longest_read.max(began - asked);
    record.lock().longest_read = longest;
    if reply.to_string().contains("(nil)") && !(habits.is_unruly && fastrand::u8(..8) == 0) {
        pause(fastrand::u64(..=if habits.is_unruly && !habits.pools { pick(&[100, 100, 3 * LEASE_MS]) } else { 100 }))
            .await;
        record.lock().loads.push(began..clock::now());
        let client = &mut pool[usize::from(habits.pools && fastrand::bool())];
        call(client, format!("SET {KEY} {version} PX 700")).await?;
    }
    Some(())
}

async fn update(client: &mut Client, record: &Mutex<Record>) -> Option<()> {
    record.lock().version += 1;
    let version = record.lock().version;
    call(client, format!("DEL {KEY}")).await?;
    record.lock().deletes.push((clock::now(), version));
    Some(())
}

/// It may hold the lock for several TTLs, and may leave in place of unlocking.
async fn lock(client: &mut Client, record: &Mutex<Record>) -> Option<()> {
    let asked = clock::now();
    let token = call(client, "NEARCACHE LOCK {a}job 300 WAIT 200".into()).await?;
    if token != "(nil)" {
        let taken = clock::now();
        record.lock().tokens.push((token.int(), asked..taken));
        pause(pick(&[0, 20, 700])).await;
        record.lock().holds.push(taken..clock::now());
        (fastrand::u8(..4) > 0).then_some(())?;
        call(client, format!("NEARCACHE UNLOCK {{a}}job {token}")).await?;
    }
    Some(())
}

async fn work(world: Arc<World>, sidecar: usize, record: Arc<Mutex<Record>>, habits: Habits) -> Option<()> {
    let connect =
        async || Some([Client::connect(&world, sidecar, LOGIN).await?, Client::connect(&world, sidecar, LOGIN).await?]);
    let mut pool = connect().await?;
    for _ in 0..16 {
        let done = match fastrand::u8(..6) {
            0 if habits.updates => update(&mut pool[0], &record).await,
            1 => lock(&mut pool[0], &record).await,
            _ => read(&mut pool, &record, habits).await,
        };
        if done.is_none() {
            pool = connect().await?;
        }
        pause(fastrand::u64(..=world.plan.think_ms)).await;
    }
    Some(())
}

fn plan() -> Plan {
    let (lease, stale_for) = (Duration::from_millis(LEASE_MS), Duration::from_millis(pick(&[0, 0, 500])));
    let mut plan = Plan::draw();
    // No lease can see a direct write, and a suspension comes with one.
    plan.ambush_percent = 0;
    plan.faults.retain(|&fault| fault != Fault::Suspension);
    let rule = Rule { lease, stale_for, ..Rule::new(Pattern::new(KEY).unwrap()) };
    Plan { reads: vec!["GET {a}0"], guard: Some(rule), ..plan }
}

fn overlap(spans: &[Range<Tick>]) -> Option<(&Range<Tick>, &Range<Tick>)> {
    spans.iter().find_map(|a| Some((a, spans.iter().find(|b| a.start < b.start && b.start < a.end)?)))
}

fn check(outcome: &Outcome, record: &Record, habits: Habits) -> Result<(), String> {
    let (store, is_calm) = (&outcome.server.store, outcome.faults.is_empty());
    let fail = |what: String| Err(what);
    outcome.panic.clone().map_or(Ok(()), fail)?;
    if let Some(hung) = outcome.operations.iter().find(|operation| operation.hung) {
        return fail(format!("progress: {hung:?}"));
    }
    for &(acknowledged, version) in &record.deletes {
        let changes = store.versions(0, KEY).iter().map(|change| change.0).filter(|&at| at > acknowledged);
        let held = |at| store.at(0, KEY, at).fields.get("").map(|value| value.0.parse::<u64>().unwrap());
        if let Some(at) = changes.chain([acknowledged]).find(|&at| held(at).is_some_and(|held| held < version)) {
            return fail(format!("late backfills: at {at} Redis holds a value from before the DEL at {acknowledged}"));
        }
    }
    for (token, span) in &record.tokens {
        if let Some(later) = record.tokens.iter().find(|(other, later)| span.end < later.start && other <= token) {
            return fail(format!("fencing: {later:?} follows {token}"));
        }
    }
    // A read's last round is a few round trips.
    let bound = (LEASE_MS + 10 * outcome.plan.latency_ms + 10) * MS;
    match (overlap(&record.holds), overlap(&record.loads)) {
        _ if !is_calm => Ok(()),
        (Some(holds), _) => fail(format!("mutual exclusion: {holds:?}")),
        (_, Some(loads)) if !habits.updates && !habits.is_unruly => fail(format!("one load at a time: {loads:?}")),
        _ if record.longest_read > bound => fail(format!("the bound on waits: {} ns", record.longest_read)),
        _ => Ok(()),
    }
}

#[test]
fn leases_and_locks_keep_their_promises_in_every_interleaving() {
    let (mut loads, mut tokens, mut stored) = (0, 0, 0);
    let seeds = crate::chosen("SEEDS", 0..300);
    for seed in seeds.clone() {
        let (record, habits) = (
            Arc::<Mutex<Record>>::default(),
            Habits { updates: seed % 3 > 0, is_unruly: seed % 2 > 0, pools: seed % 4 == 3 },
        );
        let outcome = World::run(seed, plan, async |world| {
            tokio::spawn(faults::inflict(world.clone()));
            let start = |&(sidecar, _)| tokio::spawn(work(world.clone(), sidecar, record.clone(), habits));
            futures_util::future::join_all(world.plan.clients.iter().map(start)).await;
        });
        if seeds.end - seeds.start == 1 {
            println!("{:?}\n{}", outcome.plan, outcome.trace());
        }
        let record = record.lock();
        if let Err(violation) = check(&outcome, &record, habits) {
            panic!("seed {seed} breaks {violation}\nSEEDS={seed} replays it with a trace");
        }
        let store = &outcome.server.store;
        stored += store.versions(0, KEY).iter().filter(|change| store.at(0, KEY, change.0).exists()).count();
        (loads, tokens) = (loads + record.loads.len(), tokens + record.tokens.len());
    }
    println!("seeds {seeds:?}: {loads} loads, {stored} stored, {tokens} locks");
    assert!(seeds.count() < 100 || (stored > loads / 3 && tokens > 0), "refusing everything would pass too");
}
