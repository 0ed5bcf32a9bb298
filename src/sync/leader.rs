//! One worker of a group leads, by holding a key that expires.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::{Instant, sleep, timeout_at};

use crate::origin::Redis;
use crate::resp;

const TERM: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(400);

const RENEW: &str = "--nearcache:store
if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('PEXPIRE', KEYS[1], ARGV[2]) end";

#[derive(Clone)]
pub struct Lead {
    redis: Redis,
    pub key: Vec<u8>,
    /// New for each term.
    pub token: String,
}

impl Lead {
    /// Waits until this worker leads.
    pub async fn win(redis: &Redis) -> Self {
        let lead =
            Self { redis: redis.clone(), key: redis.key("leader"), token: format!("{:032x}", fastrand::u128(..)) };
        let (term, mut complained) = (TERM.as_millis().to_string(), false);
        loop {
            match redis.call(&[b"SET", &lead.key, lead.token.as_bytes(), b"NX", b"PX", term.as_bytes()]).await {
                Ok(reply) if reply == resp::OK => return lead,
                Ok(_) => complained = false,
                Err(error) if !std::mem::replace(&mut complained, true) => tracing::warn!("cannot lead: {error:#}"),
                Err(_) => {}
            }
            sleep(POLL).await;
        }
    }

    /// Returns once another worker may lead.
    pub async fn hold(&self) {
        let mut until = Instant::now() + TERM;
        while Instant::now() < until {
            sleep(POLL).await;
            let sent_at = Instant::now();
            match timeout_at(until, self.extend(TERM)).await {
                Ok(Ok(true)) => until = sent_at + TERM,
                Ok(Ok(false)) => return,
                Ok(Err(_)) | Err(_) => {}
            }
        }
    }

    /// Asks Redis, since a worker that was paused can't tell by itself.
    pub async fn confirm(&self) -> Result<()> {
        ensure!(self.extend(TERM).await?, "another worker leads");
        Ok(())
    }

    /// Lets another worker take over at once.
    pub async fn resign(&self) {
        _ = tokio::time::timeout(POLL, self.extend(Duration::ZERO)).await;
    }

    async fn extend(&self, term: Duration) -> Result<bool> {
        let term = term.as_millis().to_string();
        let reply = self.redis.eval(RENEW, &[&self.key], &[self.token.as_bytes(), term.as_bytes()]).await?;
        Ok(resp::integer(&reply) == Some(1))
    }
}
