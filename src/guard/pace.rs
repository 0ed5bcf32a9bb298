//! `miss_rate`: when each nil of a rule may leave.

use std::time::Duration;

use crate::clock::Time;

/// Nils that were not used for this long may leave together.
const BURST: Duration = Duration::from_millis(100);

/// The time from which the next nil may leave.
#[derive(Clone, Copy, Default)]
pub struct Pace(Time);

impl Pace {
    /// Books the next turn and returns the delay until then, unless that is longer than `patience`.
    pub fn book(&mut self, rate: u32, patience: Duration, now: Time) -> Option<Duration> {
        let turn = self.0.max(now - BURST);
        let delay = Some(turn.since(now)).filter(|&delay| delay <= patience)?;
        self.0 = turn + Duration::from_secs(1) / rate;
        Some(delay)
    }

    pub fn is_idle(self, now: Time) -> bool {
        self.0 < now - BURST
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gets_the_rate_and_nobody_waits_beyond_patience() {
        let (mut pace, start, patience) = (Pace::default(), Time(1 << 40), Duration::from_millis(500));
        let arrivals = (0..10_000).map(|millis| start + Duration::from_millis(millis));
        let delays: Vec<_> = arrivals.filter_map(|now| pace.book(100, patience, now)).collect();
        // Ten seconds' worth, the burst, and those still waiting at the end.
        assert_eq!(delays.len(), 1000 + 10 + 50);
        assert_eq!(delays.iter().max(), Some(&patience));
        assert!(delays[..10].iter().all(Duration::is_zero));
    }
}
