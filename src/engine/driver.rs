//! The tasks that give the engine its sockets and its clock: one for upkeep, and one for each link.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Buf;
use tokio::time::sleep;
use tracing::warn;

use super::link::LinkRef;
use super::{Engine, Shared};
use crate::resp::Data;
use crate::upstream::{Connection, DialError, Server, Target, sentinel};

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(1);
/// The pause before a command that keeps being redirected is sent again.
const REPLAY_PAUSE: Duration = Duration::from_millis(10);
/// The most input that a link brings to one turn.
const TURN_BYTES: usize = 256 * 1024;

/// Runs for as long as the sidecar does.
pub async fn run(shared: Arc<Shared>) {
    let follow_sentinels = async {
        loop {
            let (changed, config) = (shared.upstream_changed.notified(), shared.lock().config.clone());
            if config.upstream.url.sentinel.is_none() {
                return;
            }
            tokio::select! {
                _ = sentinel::watch(&shared.dialer, &config.upstream, |report| shared.lock().adopt_master(report)) => {}
                () = changed => {}
            }
        }
    };
    tokio::spawn(super::guard::run_errands(shared.clone()));
    tokio::join!(tick(&shared), respond(&shared), super::guard::listen(&shared), follow_sentinels);
}

async fn tick(shared: &Shared) {
    loop {
        let (period, now) = {
            let mut engine = shared.lock();
            engine.tick();
            (engine.tick_period(), engine.now)
        };
        shared.pool.lock().expire(now);
        // A long sweep goes in slices, with clients served in between.
        for _ in 0..64 {
            if !shared.lock().sweep() {
                break;
            }
            tokio::task::yield_now().await;
        }
        sleep(period).await;
    }
}

/// Starts the tasks of new links and keepers, and sends bounced commands again.
async fn respond(shared: &Arc<Shared>) {
    let mut pause = None;
    poll_fn(|cx| {
        let paused =
            pause.take_if(|timer: &mut std::pin::Pin<Box<tokio::time::Sleep>>| timer.as_mut().poll(cx).is_ready());
        let mut engine = shared.lock();
        engine.run_replays(paused.is_some());
        for link in std::mem::take(&mut engine.unstarted) {
            tokio::spawn(maintain(shared.clone(), link));
        }
        for (key, serial) in std::mem::take(&mut engine.copies.unstarted) {
            tokio::spawn(super::copies::keep(shared.clone(), key, serial));
        }
        engine.upkeep.waker = Some(cx.waker().clone());
        if !engine.replays.is_empty() && pause.is_none() {
            pause = Some(Box::pin(sleep(REPLAY_PAUSE)));
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    })
    .await
}

/// Keeps a link connected until the engine closes it.
async fn maintain(shared: Arc<Shared>, link: LinkRef) {
    let mut backoff = FIRST_BACKOFF;
    loop {
        let Some(target) = shared.lock().link_target(link) else { return };
        match target {
            Ok(target) if !target.endpoints.is_empty() => {
                let started = tokio::time::Instant::now();
                if connect_and_serve(&shared, link, &target).await && started.elapsed() > MAX_BACKOFF {
                    backoff = FIRST_BACKOFF;
                    continue;
                }
            }
            Ok(_) => {}
            Err(error) => shared.lock().link_down(link.id, error),
        }
        let jitter = shared.lock().random.f32();
        sleep(backoff.mul_f32(0.5 + jitter / 2.0)).await;
        backoff = MAX_BACKOFF.min(backoff * 2);
    }
}

/// Returns whether it connected.
async fn connect_and_serve(shared: &Shared, link: LinkRef, target: &Target) -> bool {
    let dialed = dial(shared, target).await;
    let (mut connection, serial) = {
        let mut engine = shared.lock();
        let Some(serial) = engine.link(link).map(|link| link.connection) else { return false };
        match dialed {
            Ok((connection, server)) => {
                engine.link_up(link.id, server);
                (connection, serial)
            }
            Err(error) => {
                engine.link_down(link.id, error);
                return false;
            }
        }
    };
    if let Err(error) = poll_fn(|cx| poll_link(shared, link, serial, &mut connection, cx)).await {
        let mut engine = shared.lock();
        if let Some(found) = engine.link(link).filter(|found| found.connection == serial) {
            warn!(node = found.endpoint.as_ref().map(ToString::to_string), %error, "a link was lost");
            shared.metrics.upstream_errors.with_label_values(&["lost"]).inc();
            engine.link_lost(link.id);
        }
    }
    true
}

/// The first connection to a Cluster also learns its slots, before any command is routed.
async fn dial(shared: &Shared, target: &Target) -> Result<(Connection, Server), DialError> {
    let (mut connection, server) = shared.dialer.link(target).await?;
    if server.is_cluster && !shared.lock().topology.is_cluster() {
        let slots = shared.dialer.in_time(connection.call(&[b"CLUSTER", b"SLOTS"])).await;
        let slots = slots.map_err(|error| DialError::unreachable(&target.endpoints, error))?;
        shared.lock().adopt_slots(&slots, &server.endpoint);
    }
    Ok((connection, server))
}

/// Ready once the connection has failed, or the engine has given it up.
fn poll_link(
    shared: &Shared,
    link: LinkRef,
    serial: u32,
    connection: &mut Connection,
    cx: &mut Context,
) -> Poll<io::Result<()>> {
    let (before, mut failure) = (connection.input.len(), Ok(()));
    while failure.is_ok() {
        if connection.input.len() - before >= TURN_BYTES {
            cx.waker().wake_by_ref();
            break;
        }
        let Poll::Ready(outcome) = connection.poll_read(cx) else { break };
        failure = outcome;
    }
    let unwritten = connection.output.len();
    if unwritten > 0 && failure.is_ok() {
        failure = if let Poll::Ready(outcome) = connection.poll_write(cx) { outcome } else { Ok(()) };
    }
    let mut engine = shared.lock();
    let Some(found) = engine.link(link).filter(|found| found.connection == serial) else { return Poll::Ready(Ok(())) };
    found.waker = None;
    let has_moved = connection.input.len() > before || connection.output.len() < unwritten;
    if has_moved {
        found.silence = 0;
        engine.receive_all(link, connection)?;
    }
    failure?;
    if has_moved || !engine.lets_requests_gather(&engine.links[link.id]) {
        engine.hand_over(link, connection);
    }
    engine.links[link.id].waker = Some(cx.waker().clone());
    drop(engine);
    if !connection.output.is_empty() {
        _ = connection.poll_write(cx)?;
    }
    Poll::Pending
}

impl Engine {
    /// `None` once the link is closed.
    fn link_target(&mut self, link: LinkRef) -> Option<Result<Target, DialError>> {
        let found = self.link(link).filter(|found| !found.retired)?;
        let (node, identity) = (found.node.id, found.identity as usize);
        let target = self.target(node, &self.identities[identity].login)?;
        Some(self.upkeep.sentinel_error.clone().filter(|_| target.endpoints.is_empty()).map_or(Ok(target), Err))
    }

    fn receive_all(&mut self, link: LinkRef, connection: &mut Connection) -> io::Result<()> {
        let (input, mut at) = (&mut connection.input, 0);
        while let Some(frame) = connection.scanner.scan(&input[at..])? {
            if frame.length < Data::LARGE {
                self.receive(link.id, Data::Lent(&input[at..at + frame.length]), frame.resp3)?;
                at += frame.length;
            } else {
                input.advance(std::mem::take(&mut at));
                self.receive(link.id, Data::Shared(input.split_to(frame.length).freeze()), frame.resp3)?;
            }
        }
        input.advance(at);
        self.replies_ended(link.id);
        Ok(())
    }

    /// Gives the socket the requests that are queued, once it has taken the earlier ones.
    fn hand_over(&mut self, link: LinkRef, connection: &mut Connection) {
        let link = &mut self.links[link.id];
        if connection.output.is_empty() && !link.pipeline.output.is_empty() {
            let (output, count) = link.pipeline.send(self.now);
            connection.output = output;
            link.counts.iter().for_each(|counts| counts.commands.inc_by(count));
        }
    }

    fn sweep(&mut self) -> bool {
        self.cache.sweep(self.now)
    }
}
