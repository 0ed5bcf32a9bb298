//! `NEARCACHE LOCK` and `UNLOCK`. A lock belongs to the connection that took it, and ends with it.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};

use super::{Client, Fail, Outcome};
use crate::engine::lock::{Lock, Taken};
use crate::engine::{Closed, Effect};
use crate::resp::{self, NO_AUTH, Request};

const MAX_LOCKS: usize = 1024;
const MAX_NAME: usize = 1024;
const DAY: i64 = 24 * 3600 * 1000;

/// A lock that is being renewed. Dropping this releases it.
pub(super) struct Kept {
    name: Bytes,
    token: i64,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

fn millis(text: &[u8], what: &str, least: i64) -> Outcome<Duration> {
    let millis = resp::number(text).filter(|millis| (least..=DAY).contains(millis));
    let refusal = || Fail::error(format!("ERR {what} should be from {least} to {DAY} milliseconds"));
    millis.map(|millis| Duration::from_millis(millis as u64)).ok_or_else(refusal)
}

impl Client {
    fn new_lock(&self, name: &[u8], ttl: Duration) -> Outcome<Lock> {
        if name.len() > MAX_NAME {
            return Err(Fail::error(format!("ERR a lock's name has at most {MAX_NAME} bytes")));
        }
        // The upstream judges a client by itself, but `locks.nodes` see only the sidecar.
        if !self.config.locks.nodes.is_empty() && !self.engine().is_authenticated(self.handle.id) {
            return Err(Fail::Reply(Bytes::from_static(NO_AUTH)));
        }
        Ok(Lock::new(self.handle.shared.clone(), self.session.login.clone(), name, ttl))
    }

    /// Returns the fencing token, if the lock was taken.
    pub(super) async fn lock(&mut self, request: Request<'_>) -> Outcome<Option<i64>> {
        let wait = match request.count() {
            4 => Duration::ZERO,
            _ if request.is(4, "wait") => millis(request.arg(5), "WAIT", 0)?,
            _ => return Err(Fail::error("ERR syntax error")),
        };
        let (mut lock, deadline) =
            (self.new_lock(request.arg(2), millis(request.arg(3), "ttl", 10)?)?, Instant::now() + wait);
        self.locks.retain(|kept| !kept.task.is_finished());
        if self.locks.len() >= MAX_LOCKS {
            return Err(Fail::error(format!("ERR nearcache: one connection may hold at most {MAX_LOCKS} locks")));
        }
        let counts = self.handle.shared.metrics.guards.locks.clone();
        let count = |event| counts.with_label_values(&[event]).inc();
        let token = loop {
            let (taken, left) = (lock.try_take().await, deadline.saturating_duration_since(Instant::now()));
            match taken {
                Taken::Token(token) => break token,
                Taken::Busy(pause) => {
                    if left.is_zero() || !self.while_present(pause.end(left)).await? {
                        count("busy");
                        return Ok(None);
                    }
                }
                Taken::Failed(reply) => {
                    count("failed");
                    return Err(Fail::Reply(reply));
                }
            }
        };
        count("taken");
        // What the previous holder wrote must show in this one's reads.
        let home = self.home();
        self.engine().after(&Effect::message(), home, &[]);
        let (stop, stopped) = oneshot::channel();
        let (name, task) = (Bytes::copy_from_slice(request.arg(2)), tokio::spawn(lock.keep(token, stopped)));
        self.locks.push(Kept { name, token, stop, task });
        Ok(Some(token))
    }

    /// Returns whether the token was the holder's. Any connection may give it, since a pool may not pick the same.
    pub(super) async fn unlock(&mut self, name: &[u8], token: &[u8]) -> Outcome<bool> {
        let token = resp::number(token).ok_or_else(|| Fail::error("ERR value is not an integer or out of range"))?;
        let released = self.new_lock(name, Duration::MAX)?.release_token(token).await;
        // If Redis did not answer, the task tries once more as it stops.
        self.locks.retain(|kept| kept.token != token || kept.name != name);
        let released = released.map_err(Fail::Reply)?;
        self.handle.shared.metrics.guards.locks.with_label_values(&["unlocked"]).inc_by(released.into());
        Ok(released)
    }

    /// Awaits a pause, and returns true, unless the client leaves or the sidecar stops first.
    async fn while_present(&mut self, pause: impl Future<Output = ()>) -> Result<bool, Closed> {
        let mut pause = pin!(pause);
        poll_fn(|cx| {
            self.poll_idle_pins(cx)?;
            self.wire.poll_exchange(cx, self.config.limits.request, true)?;
            let progress = self.handle.shared.lock().collect(self.handle.id, cx, &mut self.wire.output)?;
            if self.wire.ended || progress.draining {
                return Poll::Ready(Ok(false));
            }
            pause.as_mut().poll(cx).map(|()| Ok(true))
        })
        .await
    }

    pub(super) async fn release_locks(&mut self) {
        let stop = |Kept { stop, task, .. }| {
            drop(stop);
            task
        };
        let tasks = futures_util::future::join_all(self.locks.drain(..).map(stop));
        _ = timeout(self.config.upstream.connect_timeout, tasks).await;
    }
}
