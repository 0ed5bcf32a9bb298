//! What a seed chooses. Each run uses only some of the commands and faults, so that those meet often.

use std::time::Duration;

use nearcache::config::{Config, Consistency, Pattern, Rule};

use crate::faults::Fault;
use crate::workload::Step;

pub const STRINGS: [&str; 3] = ["{a}0", "{a}1", "{b}0"];
pub const HASH: &str = "{b}h";
/// The user `guest` may not read it.
pub const SECRET: &str = "{a}1";

const READS: [&str; 12] = [
    "GET {a}0",
    "GET {a}0",
    "GET {a}1",
    "GET {b}0",
    "STRLEN {a}0",
    "EXISTS {a}0 {a}1",
    "MGET {a}0 {a}1",
    "MGET {a}1 {b}0 {a}0 {a}1",
    "HGET {b}h f",
    "HGETALL {b}h",
    "HLEN {b}h",
    "GET {b}h",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Login {
    pub user: &'static str,
    pub database: usize,
    pub protocol: u8,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub is_cluster: bool,
    pub sidecars: usize,
    /// Each client's sidecar and login.
    pub clients: Vec<(usize, Login)>,
    pub consistency: Consistency,
    /// That of the keys under `{b}`.
    pub rule_consistency: Consistency,
    pub scripts_coordinate: bool,
    pub max_staleness_ms: u64,
    pub max_age_ms: u64,
    pub timeout_ms: u64,
    pub latency_ms: u64,
    /// The longest that a client waits between rounds.
    pub think_ms: u64,
    pub longest_ttl_ms: Option<u64>,
    pub depth: usize,
    pub read_percent: u8,
    /// How often a direct write slips in just before a sidecar's command.
    pub ambush_percent: u8,
    /// How long each SET takes to reach the server.
    pub set_delay_ms: u64,
    pub reads: Vec<&'static str>,
    pub steps: Vec<Step>,
    pub faults: Vec<Fault>,
    /// A rule that comes before all others.
    pub guard: Option<Rule>,
}

pub fn pick<T: Copy>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())]
}

fn some<T: Copy>(choices: &[T], count: std::ops::RangeInclusive<usize>) -> Vec<T> {
    (0..fastrand::usize(count)).map(|_| pick(choices)).collect()
}

impl Plan {
    pub fn draw() -> Self {
        use Consistency::{Bounded, Coordinated, Strict};
        let (is_cluster, sidecars) = (fastrand::u8(..3) == 0, pick(&[1, 1, 2, 2, 3]));
        let login = |_| Login {
            user: pick(&["default", "default", "app", "guest"]),
            database: if is_cluster { 0 } else { pick(&[0, 0, 0, 1]) },
            protocol: pick(&[2, 2, 3]),
        };
        let logins: Vec<_> = (0..fastrand::usize(1..=3)).map(login).collect();
        let consistency = pick(&[Strict, Coordinated, Coordinated, Bounded]);
        Self {
            is_cluster,
            sidecars,
            clients: (0..fastrand::usize(3..=5)).map(|client| (client % sidecars, pick(&logins))).collect(),
            consistency,
            rule_consistency: pick(&[consistency, consistency, consistency, Strict, Bounded]),
            scripts_coordinate: fastrand::u8(..4) > 0,
            max_staleness_ms: pick(&[50, 200, 500]),
            max_age_ms: pick(&[100, 30_000, 30_000]),
            timeout_ms: pick(&[400, 10_000]),
            latency_ms: pick(&[0, 2, 10, 30]),
            think_ms: pick(&[0, 3, 20, 20, 200]),
            longest_ttl_ms: pick(&[None, None, Some(40), Some(300)]),
            depth: pick(&[1, 3, 6]),
            read_percent: pick(&[60, 80, 90]),
            ambush_percent: pick(&[0, 0, 3, 15]),
            set_delay_ms: 0,
            reads: some(&READS, 1..=3),
            steps: some(Step::ALL, 1..=4),
            faults: some(Fault::ALL, 0..=3),
            guard: None,
        }
    }

    /// Two users of one sidecar write one key over slow links. A read then often fills while the other's write is
    /// on its way, which is too rare in a plan that is wholly drawn.
    pub fn with_rivals() -> Self {
        let client = |user| (0, Login { user, database: 0, protocol: 2 });
        Self {
            sidecars: 1,
            clients: ["default", "default", "app", "guest", "guest"].map(client).into(),
            latency_ms: 30,
            think_ms: pick(&[3, 20]),
            longest_ttl_ms: None,
            depth: 1,
            ambush_percent: 0,
            set_delay_ms: 40,
            reads: vec!["GET {a}0"],
            steps: vec![Step::Write],
            ..Self::draw()
        }
    }

    /// MGET and GET share entries, and disagree about a hash.
    pub fn with_mixed_types() -> Self {
        Self { reads: vec!["MGET {b}0 {b}h", "GET {b}h"], ..Self::draw() }
    }

    /// A run that outlasts the time for learning of a slot's move, with nothing else to end a cached nil.
    pub fn with_a_slow_move() -> Self {
        let client = (0, Login { user: "default", database: 0, protocol: 2 });
        Self {
            is_cluster: true,
            sidecars: 1,
            clients: vec![client; 4],
            max_staleness_ms: 50,
            max_age_ms: 30_000,
            latency_ms: 2,
            think_ms: 300,
            longest_ttl_ms: None,
            read_percent: 100,
            ambush_percent: 0,
            reads: vec!["GET {a}0"],
            faults: vec![Fault::SlotMove],
            ..Self::draw()
        }
    }

    pub fn config(&self) -> Config {
        let mut config = Config::default();
        config.cache.max_memory = 1 << 20;
        config.cache.consistency = self.consistency;
        config.cache.max_staleness = Duration::from_millis(self.max_staleness_ms);
        config.cache.max_age = Duration::from_millis(self.max_age_ms);
        config.upstream.timeout = Duration::from_millis(self.timeout_ms);
        let rule = |pattern| Rule::new(Pattern::new(pattern).unwrap());
        config.rules.extend(self.guard.clone());
        if !self.scripts_coordinate {
            config.rules.push(Rule { coordinates: false, ..rule("*#*") });
        }
        if self.rule_consistency != self.consistency {
            config.rules.push(Rule { consistency: Some(self.rule_consistency), ..rule("{b}*") });
        }
        config
    }

    pub fn level(&self, key: &str) -> Consistency {
        if key.starts_with("{b}") { self.rule_consistency } else { self.consistency }
    }

    /// A key that the run's reads depend on.
    pub fn hot_key(&self) -> &'static str {
        let keys: Vec<_> = pick(&self.reads).split(' ').filter(|word| word.starts_with('{')).collect();
        pick(&keys)
    }
}
