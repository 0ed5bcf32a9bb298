//! Follows the master that the sentinels name. Each sentinel is asked every second, and at once after an event.

mod answer;
mod tally;
#[cfg(test)]
mod tests;

use std::future::pending;
use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

pub use self::answer::{Answer, ask};
use self::tally::Tally;
use super::{Connection, DialError, Dialer, Shard};
use crate::clock::Time;
use crate::config::{self, Endpoint};
use crate::resp;

const POLL: Duration = Duration::from_secs(1);

/// `+promoted-slave` comes from the sentinel that leads a failover, well before its `+switch-master`.
const SUBSCRIBE: &[&[u8]] = &[b"SUBSCRIBE", b"+switch-master", b"+promoted-slave", b"+sdown"];

/// Reports the shard, or why no sentinel answers, whenever that changes. Never returns.
pub async fn watch(dialer: &Dialer, config: &config::Upstream, mut report: impl FnMut(Result<Shard, DialError>)) {
    let sentinels = &config.url.endpoints;
    let (sender, mut outcomes) = mpsc::channel(sentinels.len());
    let follow_each = join_all(sentinels.iter().enumerate().map(|(index, sentinel)| {
        let sender = &sender;
        async move {
            loop {
                let Err(error) = follow(dialer, config, sentinel, |answer| sender.send((index, Ok(answer)))).await;
                _ = sender.send((index, Err(error.to_string()))).await;
                sleep(POLL / 2).await;
            }
        }
    }));
    let judge = async {
        let mut tally = Tally::new(sentinels.len());
        while let Some((index, outcome)) = outcomes.recv().await {
            if let Some(news) = tally.update(index, outcome, Time::now()) {
                report(news.map_err(|cause| DialError::unreachable(sentinels, cause)));
            }
        }
    };
    tokio::join!(follow_each, judge);
}

/// Passes on one sentinel's answers until it fails to give one.
async fn follow<F: Future>(
    dialer: &Dialer,
    config: &config::Upstream,
    sentinel: &Endpoint,
    tell: impl Fn(Answer) -> F,
) -> io::Result<!> {
    let mut questions = connect(dialer, config, sentinel).await?;
    tell(ask(dialer, config, &mut questions).await?).await;
    let mut events = connect(dialer, config, sentinel).await?;
    // Polling alone serves a user that may not subscribe.
    let is_subscribed = !resp::is_error(&dialer.in_time(events.call(SUBSCRIBE)).await?);
    let mut events = is_subscribed.then_some(events);
    loop {
        tell(ask(dialer, config, &mut questions).await?).await;
        timeout(POLL, next_events(events.as_mut())).await.unwrap_or(Ok(()))?;
    }
}

/// Logs in to a sentinel.
pub async fn connect(dialer: &Dialer, config: &config::Upstream, sentinel: &Endpoint) -> io::Result<Connection> {
    dialer.sentinel(sentinel, config.sentinel_credentials()).await.map_err(|error| match error {
        DialError::Refused(reply) => answer::refusal(&reply, config),
        DialError::Unreachable { cause, .. } => io::Error::other(cause),
    })
}

/// An event only prompts a question: it carries no epoch to tell whether it is news.
async fn next_events(events: Option<&mut Connection>) -> io::Result<()> {
    let Some(events) = events else { return pending().await };
    events.receive().await?;
    while events.frame()?.is_some() {}
    Ok(())
}
