//! Takes new settings while clients stay connected.

use std::sync::Arc;

use super::Shared;
use super::copies::Written;
use crate::config::Config;
use crate::rule::Rules;

impl Shared {
    /// `config` must agree with the present one on all that needs a restart.
    pub fn reload(&self, config: Config) -> anyhow::Result<()> {
        self.dialer.reload(&config.upstream)?;
        self.pool.lock().clear();
        let mut engine = self.lock();
        let old = std::mem::replace(&mut engine.config, Arc::new(config));
        let new = engine.config.clone();
        // An entry remembers its level and its deadline, not the settings that gave them.
        let outdated = (old.cache != new.cache).then(|| {
            let cache = engine.cache.successor(&new.cache);
            std::mem::replace(&mut engine.cache, cache)
        });
        if old.rules != new.rules {
            engine.rules = Rules::new(&new.rules);
            engine.purge_for_rules();
            engine.avoid_copies(Written::Anything);
        }
        if old.upstream.credentials() != new.upstream.credentials() {
            // The old links answer what they owe, and no client's next command overtakes that.
            let own = engine.links_where(|link| engine.identities[link.identity as usize].login.credentials.is_none());
            own.into_iter().for_each(|link| engine.retire_link(link));
            engine.topology.epoch = engine.topology.epoch.wrapping_add(1);
            engine.anonymous_at = Default::default();
        }
        engine.open_own_link();
        engine.review_copies();
        drop(engine);
        drop(outdated);
        if old.upstream != new.upstream {
            self.upstream_changed.notify_waiters();
        }
        Ok(())
    }
}
