//! Locks with fencing tokens, in the upstream or on a majority of `locks.nodes`. The upstream is a majority of one.
//!
//! Taking has two steps. Each server that grants the lock proposes a token: its clock in microseconds, or one above
//! the last that it saw. The largest is then confirmed on a majority, so that any later majority has seen it.

mod nodes;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

pub(super) use self::nodes::Nodes;
use super::copies::stored_name;
use super::{Handle, Shared, Watch, lease};
use crate::resp;
use crate::upstream::{Login, slot_of};

/// Each script starts by reading the record, a hash. It outlives the lock by a minute, to remember `last`.
macro_rules! script {
    ($body:literal) => {
        concat!(
            "--nearcache:peek
local time = redis.call('TIME')
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)
local owner, token, ends, last = unpack(redis.call('HMGET', KEYS[1], 'owner', 'token', 'ends', 'last'))
local is_held = owner and tonumber(ends) > now
local function hold()
  redis.call('HSET', KEYS[1], 'owner', ARGV[1], 'ends', string.format('%d', now + ARGV[2]))
  redis.call('PEXPIRE', KEYS[1], string.format('%d', ARGV[2] + 60000))
end
",
            $body
        )
    };
}

/// Arguments: the owner and the TTL. Returns a proposal, or the negated time for which another holds the lock.
const TAKE: &str = script!(
    "if is_held and owner ~= ARGV[1] then return now - ends end
hold()
redis.call('HDEL', KEYS[1], 'token')
return math.max(micros, (last or 0) + 1)"
);

/// Arguments: the owner, the TTL and the token. Returns 1 if the lock is still held, 0 if it was unlocked, or -1.
const CONFIRM: &str = script!(
    "if not is_held or owner ~= ARGV[1] then return (not owner and token == ARGV[3]) and 0 or -1 end
hold()
redis.call('HSET', KEYS[1], 'token', ARGV[3], 'last', ARGV[3])
return 1"
);

/// Argument: the owner or the token.
const RELEASE: &str = script!(
    "if not is_held or (owner ~= ARGV[1] and token ~= ARGV[1]) then return 0 end
redis.call('PEXPIRE', KEYS[1], 60000)
return redis.call('HDEL', KEYS[1], 'owner')"
);

pub struct Lock {
    shared: Arc<Shared>,
    login: Login,
    record: Bytes,
    owner: String,
    ttl: Duration,
    /// When the latest confirmation that succeeded was sent.
    confirmed_at: Instant,
}

pub enum Taken {
    Token(i64),
    Busy(Pause),
    /// The client's reply.
    Failed(Bytes),
}

/// Lasts until another attempt is worthwhile.
pub struct Pause(Duration, Option<Watch>);

/// What the servers answered to one script.
struct Votes {
    answers: Vec<i64>,
    majority: usize,
    error: Bytes,
}

impl Pause {
    pub async fn end(self, patience: Duration) {
        match self {
            Self(left, Some(mut watch)) => watch.changed(left.min(patience)).await,
            Self(left, None) => sleep(left.min(patience)).await,
        }
    }
}

impl Votes {
    fn carry(&self, is_yes: impl Fn(i64) -> bool) -> bool {
        self.answers.iter().filter(|&&answer| is_yes(answer)).count() >= self.majority
    }
}

impl Lock {
    pub fn new(shared: Arc<Shared>, login: Login, name: &[u8], ttl: Duration) -> Self {
        let (record, owner) = (stored_name("lock", slot_of(name), name), format!("o{}", lease::new_token()));
        Self { shared, login, record, owner, ttl, confirmed_at: Instant::now() }
    }

    /// With a `watch` to fill, it also watches the record where that is possible.
    async fn ask(&self, script: &str, args: &[&str], watch: Option<&mut Option<Watch>>) -> Votes {
        let mut command = vec![b"EVAL", script.as_bytes(), b"1", &self.record];
        command.extend(args.iter().map(|arg| arg.as_bytes()));
        let replies = match Nodes::of(&self.shared) {
            Some(nodes) => nodes.ask(&command, self.ttl / 4, &self.shared.metrics).await,
            None => vec![self.ask_upstream(&command, watch).await.unwrap_or_else(|error| error)],
        };
        let answers: Vec<_> = replies.iter().filter_map(|reply| resp::integer(reply)).collect();
        let error = match &replies[..] {
            [only] => only.clone(),
            all => failure(&format!("only {} of the {} locks.nodes answered", answers.len(), all.len())),
        };
        Votes { answers, majority: replies.len() / 2 + 1, error }
    }

    async fn ask_upstream(&self, command: &[&[u8]], watch: Option<&mut Option<Watch>>) -> Result<Bytes, Bytes> {
        let mut handle = Handle::own(self.shared.clone(), &self.login)?;
        if let Some(watch) = watch {
            *watch = Some(self.shared.lock().watch(handle.id, &[&self.record]));
        }
        handle.ask(command).await.map_err(|_| failure("the connection to the upstream was lost"))
    }

    pub async fn try_take(&mut self) -> Taken {
        let mut watch = None;
        let mut votes = self.ask(TAKE, &[&self.owner, &self.ttl.as_millis().to_string()], Some(&mut watch)).await;
        let (token, mut left) = (votes.answers.iter().copied().max().unwrap_or(0), Duration::ZERO);
        if votes.carry(|answer| answer > 0) {
            votes = self.confirm(token).await;
            if votes.carry(|answer| answer == 1) && self.is_valid() {
                return Taken::Token(token);
            }
        } else if token < 0 {
            left = Duration::from_millis(token.unsigned_abs());
        }
        if token > 0 {
            self.ask(RELEASE, &[&self.owner], None).await;
        }
        match watch {
            _ if !votes.carry(|_| true) => Taken::Failed(votes.error),
            Some(watch) => Taken::Busy(Pause(left, Some(watch))),
            // Contenders who split the nodes between them must not come back together.
            None => Taken::Busy(Pause(Duration::from_millis(fastrand::u64(10..50)), None)),
        }
    }

    async fn confirm(&mut self, token: i64) -> Votes {
        let sent = Instant::now();
        let votes =
            self.ask(CONFIRM, &[&self.owner, &self.ttl.as_millis().to_string(), &token.to_string()], None).await;
        if votes.carry(|answer| answer == 1) {
            self.confirmed_at = sent;
        }
        votes
    }

    /// It allows for servers whose clocks run a hundredth faster than ours.
    fn is_valid(&self) -> bool {
        self.confirmed_at.elapsed() < self.ttl - self.ttl / 100
    }

    /// Renews the lock until it is lost or unlocked, or until the sender of `stop` is dropped, which releases it.
    pub async fn keep(mut self, token: i64, stop: oneshot::Receiver<()>) {
        let (on_unlock, unlocked) = oneshot::channel();
        self.shared.lock().guards.renewed.insert((self.record.clone(), token), on_unlock);
        let renew = async {
            let mut pause = self.ttl / 3;
            loop {
                sleep(pause).await;
                let votes = self.confirm(token).await;
                pause = match () {
                    () if votes.carry(|answer| answer == 1) => {
                        (self.ttl / 3).saturating_sub(self.confirmed_at.elapsed())
                    }
                    () if votes.answers.contains(&0) => return None,
                    () if votes.carry(|answer| answer < 0) || !self.is_valid() => return Some("lost"),
                    () => (self.ttl / 10).min(Duration::from_secs(1)),
                };
            }
        };
        let event = tokio::select! {
            biased;
            _ = unlocked => None,
            _ = stop => Some("abandoned"),
            event = renew => event,
        };
        self.stop_renewing(token);
        if let Some(event) = event {
            let was_held = self.ask(RELEASE, &[&self.owner], None).await.answers.contains(&1);
            self.shared.metrics.guards.locks.with_label_values(&[event]).inc_by(u64::from(was_held || event == "lost"));
        }
    }

    /// Returns whether the token was the holder's. The error is the client's reply.
    pub async fn release_token(&self, token: i64) -> Result<bool, Bytes> {
        let votes = self.ask(RELEASE, &[&token.to_string()], None).await;
        let was_held = if votes.carry(|_| true) { votes.answers.contains(&1) } else { return Err(votes.error) };
        if was_held {
            self.stop_renewing(token);
        }
        Ok(was_held)
    }

    fn stop_renewing(&self, token: i64) {
        let on_unlock = self.shared.lock().guards.renewed.remove(&(self.record.clone(), token));
        drop(on_unlock);
    }
}

fn failure(cause: &str) -> Bytes {
    resp::error(format!("ERR nearcache: {cause}"))
}
