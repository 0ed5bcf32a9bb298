//! The rate limit and the breaker in front of the database.

use std::time::Duration;

use tokio::time::Instant;

use super::sql::{Error, Fault, Result};
use crate::{config, metrics};

const FAILURES: u32 = 5;
const OPEN_FOR: Duration = Duration::from_secs(1);
const BURST: Duration = Duration::from_millis(100);

pub(super) struct Gate {
    step: Duration,
    next: Instant,
    failures: u32,
    probe_at: Instant,
}

impl Gate {
    pub fn new(config: &config::Database) -> Self {
        let now = Instant::now();
        Self { step: Duration::from_secs(1) / config.rate as u32, next: now, failures: 0, probe_at: now }
    }

    /// How long a query has to wait for its turn.
    pub fn admit(&mut self, patience: Duration) -> Result<Duration> {
        let now = Instant::now();
        if self.failures >= FAILURES {
            if now < self.probe_at {
                return Err(Error::new(Fault::Shed, "its breaker is open"));
            }
            self.probe_at = now + OPEN_FOR;
        }
        let wait = self.next.saturating_duration_since(now + BURST);
        if wait > patience {
            return Err(Error::new(Fault::Shed, "more queries than `database.rate` allows"));
        }
        self.next = self.next.max(now) + self.step;
        Ok(wait)
    }

    pub fn record(&mut self, failure: Option<&Error>, metrics: &metrics::Origin) {
        let outage = failure.filter(|error| matches!(error.fault, Fault::Unavailable | Fault::Denied));
        self.failures = outage.map_or(0, |_| self.failures.saturating_add(1));
        if let Some(cause) = outage.filter(|_| self.failures == FAILURES) {
            self.probe_at = Instant::now() + OPEN_FOR;
            tracing::warn!("the database's breaker is open: {cause}");
        }
        metrics.database_breaker_open.set((self.failures >= FAILURES).into());
    }
}
