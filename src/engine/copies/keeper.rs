//! The keeper of one hot key: the sidecar that holds its lease, tracks it, and rewrites its copies.
//! Each copy expires at a time counted from before the key was read, so a write that is delayed is born dead.
//! Copies are always rewritten whole and never extended, so even two keepers at once keep that bound.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::{Promoted, stored_name};
use crate::engine::identity::OWN;
use crate::engine::link::Expect;
use crate::engine::{Closed, Engine, Handle, Shared};
use crate::resp::{self, OwnedRequest};

/// The least time between two rounds, however often the key changes.
const MIN_ROUND: Duration = Duration::from_millis(10);
/// How long a key that can't be copied is left alone.
const RESPITE: Duration = Duration::from_secs(30);

/// The key's DUMP and when it must expire, in Unix milliseconds. `None` if there must be no copies.
type Snapshot = Option<(Bytes, u128)>;

impl Engine {
    fn promotion(&self, key: &[u8], serial: u32) -> Option<&Promoted> {
        self.copies.promoted.get(&self.cache.key(key)).filter(|promoted| promoted.serial == serial)
    }
}

fn own_handle(shared: &Arc<Shared>) -> Handle {
    let login = shared.lock().own_login();
    Handle::own(shared.clone(), &login).expect("the sidecar's own identity always exists")
}

/// Runs until the key is demoted.
pub async fn keep(shared: Arc<Shared>, key: Bytes, serial: u32) {
    // A handle is closed when a link is lost under one of its writes.
    while contend(&mut own_handle(&shared), &key, serial).await.is_err() {
        sleep(MIN_ROUND * 10).await;
    }
}

async fn contend(handle: &mut Handle, key: &Bytes, serial: u32) -> Result<(), Closed> {
    let shared = handle.shared.clone();
    let token = shared.lock().random.u64(..).to_string();
    let (snapshots, _) = watch::channel(None);
    let (mut writers, mut names, mut renewed) = (JoinSet::new(), Vec::new(), None::<Instant>);
    loop {
        let (lease, places, changed, config) = {
            let engine = shared.lock();
            let Some(promoted) = engine.promotion(key, serial) else { return Ok(()) };
            let places: Vec<_> = promoted.places.iter().map(|(_, name)| name.clone()).collect();
            (stored_name("keeper", promoted.slot, key), places, promoted.changed.clone(), engine.config.clone())
        };
        let lifetime = config.cache.copy_lifetime;
        if renewed.is_none_or(|at| at.elapsed() > lifetime / 2) {
            renewed = hold_lease(handle, &lease, &token, 2 * lifetime).await?.then(Instant::now);
        }
        if renewed.is_none() {
            sleep(lifetime).await;
            continue;
        }
        let snapshot = read(handle, key, lifetime, config.cache.max_value).await?;
        snapshots.send_replace(snapshot.clone().unwrap_or_default());
        if names != places {
            writers.shutdown().await;
            for name in &places {
                writers.spawn(write(shared.clone(), name.clone(), snapshots.subscribe()));
            }
            names = places;
        }
        match snapshot {
            Ok(_) => _ = tokio::join!(timeout(lifetime / 4, changed.notified()), sleep(MIN_ROUND)),
            Err(cause) => {
                warn!(cause = %cause.escape_ascii(), "a hot key gets no copies");
                sleep(if cause.starts_with(b"NOPERM") || cause == TOO_LARGE { RESPITE } else { lifetime }).await;
            }
        }
    }
}

async fn hold_lease(handle: &mut Handle, lease: &[u8], token: &str, term: Duration) -> Result<bool, Closed> {
    let (token, term) = (token.as_bytes(), term.as_millis().to_string());
    if resp::text(&handle.ask(&[b"GET", lease]).await?) == token {
        return Ok(resp::integer(&handle.ask(&[b"PEXPIRE", lease, term.as_bytes()]).await?) == Some(1));
    }
    Ok(handle.ask(&[b"SET", lease, token, b"NX", b"PX", term.as_bytes()]).await? == resp::OK)
}

const TOO_LARGE: &[u8] = b"it is larger than cache.max_value";

/// Reads and tracks the real key. The inner error is why it can't be copied.
async fn read(
    handle: &mut Handle,
    key: &[u8],
    lifetime: Duration,
    largest: u64,
) -> Result<Result<Snapshot, Bytes>, Closed> {
    let started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
    let block = [&[&b"MULTI"[..]][..], &[b"PTTL", key], &[b"DUMP", key], &[b"EXEC"]].map(OwnedRequest::of);
    let replies = handle.run(|engine, id| {
        let link = engine.link_to(OWN, engine.topology.owner(crate::upstream::slot_of(key)));
        if engine.links[link].is_up() && engine.links[link].uncached.is_none() {
            engine.request(link, &[b"CLIENT", b"CACHING", b"YES"], Expect::Nothing);
        }
        engine.submit_block(id, &block)
    });
    let replies = replies.await?;
    if let Some(error) = resp::frames(&replies).find(|reply| resp::is_error(reply)) {
        return Ok(Err(replies.slice_ref(resp::text(error))));
    }
    let mut results = resp::elements(resp::frames(&replies).last().unwrap_or_default());
    let (ttl, dump) = (results.next().and_then(resp::integer), results.next().filter(|dump| !resp::is_null(dump)));
    let life = ttl.and_then(|ttl| u128::try_from(ttl).ok()).map_or(u128::MAX, |ttl| ttl.saturating_sub(1));
    Ok(match dump.map(resp::text) {
        Some(dump) if dump.len() as u64 > largest => Err(Bytes::from_static(TOO_LARGE)),
        dump => Ok(dump.map(|dump| (replies.slice_ref(dump), started + life.min(lifetime.as_millis())))),
    })
}

/// Keeps one copy at the latest snapshot. Each has its own task, so that a shard that is cut off holds up no other.
async fn write(shared: Arc<Shared>, name: Bytes, mut snapshots: watch::Receiver<Snapshot>) {
    let (mut was_written, mut was_refused) = (false, false);
    snapshots.mark_changed();
    while snapshots.changed().await.is_ok() {
        let Some((dump, deadline)) = snapshots.borrow_and_update().clone() else {
            was_written = own_handle(&shared).ask(&[b"UNLINK", &name]).await.is_err();
            continue;
        };
        let deadline = deadline.to_string();
        let restore = [b"RESTORE", &name[..], deadline.as_bytes(), &dump, b"REPLACE", b"ABSTTL"];
        let requests = [OwnedRequest::of(&[b"EXISTS", &name]), OwnedRequest::of(&restore)];
        let replies = own_handle(&shared).ask_all(&requests).await;
        let Ok([existed, outcome]) = replies.as_deref() else { continue };
        if was_written && resp::integer(existed) == Some(0) && outcome == resp::OK {
            shared.metrics.copy_repairs.inc();
        }
        was_written |= outcome == resp::OK;
        let refusal = Some(outcome).filter(|reply| resp::is_error(reply));
        if let Some(refusal) = refusal.filter(|_| !was_refused) {
            warn!(cause = %resp::text(refusal).escape_ascii(), "a copy of a hot key could not be written");
        }
        was_refused = refusal.is_some();
    }
}
