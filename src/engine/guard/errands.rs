//! Commands that the proxy owes Redis after a client's write: the second half of `double_delete`, and announcements.
//! Both can be repeated safely, so they are tried until they succeed or are too old.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::clock::Time;
use crate::command::Command;
use crate::engine::{Effect, Engine, Handle, QueueId, Shared};
use crate::guard::Write;
use crate::resp::{self, OwnedRequest};
use crate::upstream::Login;

/// What all the waiting errands may take, each counted as its request and `OVERHEAD`.
const MAX_BYTES: usize = 64 << 20;
const OVERHEAD: usize = 256;
const BATCH: usize = 1024;
/// How long one batch may take, so that a silent shard does not hold up the others.
const PATIENCE: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(2);
const GIVE_UP: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Errands {
    /// By due time. The number tells apart those that are due together.
    waiting: BTreeMap<(Time, u32), Errand>,
    /// It includes those in flight.
    bytes: usize,
    news: Arc<Notify>,
    /// The sidecar is about to exit, and from then on everything is due.
    hurry_at: Option<Time>,
}

struct Errand {
    login: Login,
    request: OwnedRequest,
    first_due: Time,
}

impl Errand {
    fn weight(&self) -> usize {
        self.request.view().raw().len() + OVERHEAD
    }
}

impl Engine {
    pub(super) fn add_errand(&mut self, login: Login, args: &[&[u8]], delay: Duration) {
        let errand = Errand { login, request: OwnedRequest::of(args), first_due: self.now + delay };
        if self.guards.errands.bytes + errand.weight() > MAX_BYTES {
            return self.count_errand(&errand, "dropped");
        }
        self.guards.errands.bytes += errand.weight();
        self.schedule(errand.first_due, errand);
    }

    fn schedule(&mut self, due: Time, errand: Errand) {
        let (place, errands) = ((due, self.next_serial()), &mut self.guards.errands);
        if errands.waiting.first_key_value().is_none_or(|(first, _)| place < *first) {
            errands.news.notify_one();
        }
        errands.waiting.insert(place, errand);
    }

    fn count_errand(&self, errand: &Errand, outcome: &str) {
        let metrics = &self.metrics.guards;
        let counter =
            if errand.request.view().is(0, "publish") { &metrics.announcements } else { &metrics.double_deletes };
        counter.with_label_values(&[outcome]).inc();
    }

    /// The keys that a command deletes and that are to be deleted again.
    pub(in crate::engine) fn deleted_twice(&self, command: Command) -> Vec<Bytes> {
        if !self.rules.has_guards() || Write::of(command) != Some(Write::Delete) {
            return Vec::new();
        }
        let is_repeated = |key: &&[u8]| self.rules.find(key).is_some_and(|rule| !rule.double_delete.is_zero());
        command.keys().filter(is_repeated).map(Bytes::copy_from_slice).collect()
    }

    pub(super) fn delete_later(&mut self, id: QueueId, keys: &[Bytes]) {
        for key in keys {
            let login = self.identities[self.queues[id].identity as usize].login.clone();
            let delay = self.rules.find(key).map_or(Duration::ZERO, |rule| rule.double_delete);
            self.add_errand(login, &[b"DEL", key], delay);
        }
    }

    /// Follows a reply on a pinned connection. A transaction that did not run has deleted nothing.
    pub fn repeat_deletes(&mut self, id: QueueId, effect: &Effect, reply: &[u8]) {
        if !resp::is_error(reply) && !resp::is_null(reply) {
            self.delete_later(id, &effect.deleted_twice);
        }
    }

    /// The errands that are due, or else how long it is until one is.
    fn due_errands(&mut self) -> Result<Vec<Errand>, Duration> {
        let (errands, mut due) = (&mut self.guards.errands, Vec::new());
        while let Some(first) = errands.waiting.first_entry().filter(|_| due.len() < BATCH) {
            let at = first.key().0.min(errands.hurry_at.unwrap_or(Time::NEVER));
            if at > self.now && due.is_empty() {
                return Err(at.since(self.now));
            } else if at > self.now {
                break;
            }
            due.push(first.remove());
        }
        if due.is_empty() { Err(GIVE_UP) } else { Ok(due) }
    }

    /// Returns whether the errand is over.
    fn errand_answered(&mut self, errand: Errand, reply: Option<&Bytes>) -> bool {
        let (age, is_done) = (self.now.since(errand.first_due), reply.is_some_and(|reply| !resp::is_error(reply)));
        let may_pass = !is_done && reply.is_none_or(|reply| !reply.starts_with(b"-NOPERM"));
        if may_pass && age < GIVE_UP {
            self.count_errand(&errand, "retried");
            self.schedule(self.now + age.clamp(FIRST_RETRY, LAST_RETRY), errand);
            return false;
        }
        self.count_errand(&errand, if is_done { "done" } else { "failed" });
        self.guards.errands.bytes -= errand.weight();
        true
    }
}

/// Runs for as long as the sidecar does.
pub(in crate::engine) async fn run_errands(shared: Arc<Shared>) {
    let news = shared.lock().guards.errands.news.clone();
    loop {
        let due = shared.lock().due_errands();
        match due {
            Err(pause) => _ = timeout(pause, news.notified()).await,
            Ok(due) => {
                let mut groups: HashMap<Login, Vec<Errand>> = HashMap::new();
                due.into_iter().for_each(|errand| groups.entry(errand.login.clone()).or_default().push(errand));
                let runs = groups.into_iter().map(|(login, errands)| run_as(&shared, login, errands));
                if !futures_util::future::join_all(runs).await.contains(&true) {
                    sleep(Duration::from_millis(10)).await;
                }
            }
        }
    }
}

/// Returns whether any of the errands is over.
async fn run_as(shared: &Arc<Shared>, login: Login, errands: Vec<Errand>) -> bool {
    let requests: Vec<_> = errands.iter().map(|errand| errand.request.clone()).collect();
    let ask = async { Handle::own(shared.clone(), &login).ok()?.ask_all(&requests).await.ok() };
    let replies = timeout(PATIENCE, ask).await.ok().flatten().unwrap_or_default();
    let mut engine = shared.lock();
    errands
        .into_iter()
        .enumerate()
        .fold(false, |any, (at, errand)| engine.errand_answered(errand, replies.get(at)) | any)
}

/// Waits for the errands before an exit. Those that are not due within half of the time are run early.
pub async fn finish_errands(shared: &Shared, time: Duration) {
    let time = time.max(2 * PATIENCE);
    {
        let mut engine = shared.lock();
        engine.guards.errands.hurry_at = Some(engine.now + time / 2);
        engine.guards.errands.news.notify_one();
    }
    let finished = async {
        while shared.lock().guards.errands.bytes > 0 {
            sleep(Duration::from_millis(10)).await;
        }
    };
    if timeout(time, finished).await.is_err() {
        tracing::warn!("stopping with second deletes or announcements that Redis has not taken");
    }
}
