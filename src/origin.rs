//! The database behind Redis: keys are loaded from it, and writes are carried to it.
//! Nothing here connects or allocates until a rule with an origin is used.

mod database;
pub mod filter;
mod gate;
pub mod journal;
mod load;
mod record;
mod redis;
pub mod refresh;
mod scan;
pub mod sql;
mod write;

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

pub use self::database::{Database, in_time};
use self::journal::Journal;
pub use self::redis::Redis;
pub use self::write::WriteError;
use crate::clock::Time;
use crate::config::{Config, Mapping};
use crate::engine::{self, Shared};
use crate::metrics;
use crate::upstream::Dialer;

/// The largest value that is loaded or written.
const MAX_VALUE: usize = 16 << 20;

pub struct Origin {
    pub redis: Redis,
    database: Mutex<Option<Arc<Database>>>,
    journal: Mutex<Option<Arc<Journal>>>,
}

impl Origin {
    pub fn new(shared: Arc<Shared>) -> Arc<Self> {
        Arc::new(Self { redis: Redis(shared), database: Mutex::new(None), journal: Mutex::new(None) })
    }

    /// For a process that serves no clients.
    pub fn start(config: Config) -> Result<Arc<Self>> {
        Ok(Self::new(start_engine(config)?))
    }

    pub fn config(&self) -> Arc<Config> {
        self.redis.0.lock().config().clone()
    }

    pub fn metrics(&self) -> &metrics::Origin {
        &self.redis.0.metrics.origin
    }

    /// The origin of the first rule that matches a key.
    pub fn mapping(&self, key: &[u8]) -> Option<Arc<Mapping>> {
        self.config().rule_for(key)?.mapping().cloned()
    }

    /// New settings start a new pool, and the old one closes as its work ends.
    pub fn database(&self) -> Arc<Database> {
        let (config, mut current) = (self.config(), self.database.lock());
        current.take_if(|database| database.config != config.database);
        current.get_or_insert_with(|| Database::new(config.database.clone(), self.redis.0.metrics.clone())).clone()
    }

    pub fn journal(&self) -> Result<Arc<Journal>> {
        let mut journal = self.journal.lock();
        if let Some(journal) = &*journal {
            return Ok(journal.clone());
        }
        let config = self.config();
        let redis = match config.journal.upstream(&config.upstream) {
            Some(upstream) => Redis(start_engine(Config { upstream, sync: config.sync.clone(), ..Config::default() })?),
            None => self.redis.clone(),
        };
        Ok(journal.insert(Arc::new(Journal::new(redis, config.journal.max_writes))).clone())
    }
}

fn start_engine(config: Config) -> Result<Arc<Shared>> {
    let metrics = Arc::<metrics::Metrics>::default();
    let dialer = Dialer::new(&config.upstream, metrics.clone())?;
    let shared = Shared::new(config, dialer, metrics, Time::now);
    tokio::spawn(engine::run(shared.clone()));
    Ok(shared)
}
