//! What the leader has done with the binlog: its position, and the rules that it has yet to invalidate whole.
//! Both change in one step, so that no position is saved without the debt that came with it.

use std::cell::RefCell;

use anyhow::{Result, ensure};
use tokio::sync::Notify;

use super::leader::Lead;
use crate::origin::Redis;
use crate::resp;

/// The position must be the one that this leader last saw: if Redis has lost it, it may have lost deletes too.
/// Every 30 s it becomes `recent`, and that becomes `earlier`.
const SAVE: &str = "--nearcache:store
if redis.call('GET', KEYS[1]) ~= ARGV[1] or (redis.call('HGET', KEYS[2], 'position') or '') ~= ARGV[2] then return 0 end
for i = 6, #ARGV do redis.call('HINCRBY', KEYS[2], ARGV[i], 1) end
redis.call('HSET', KEYS[2], 'position', ARGV[3], 'rules', ARGV[4], 'masters', ARGV[5])
local now, recent = redis.call('TIME')[1], redis.call('HMGET', KEYS[2], 'recent', 'recent_at')
if math.abs(now - (recent[2] or 0)) >= 30 then
  redis.call('HSET', KEYS[2], 'earlier', recent[1] or ARGV[3], 'recent', ARGV[3], 'recent_at', now)
end
return 1";

const SETTLE: &str = "--nearcache:store
if redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('HGET', KEYS[2], ARGV[2]) == ARGV[3] then
  redis.call('HDEL', KEYS[2], ARGV[2])
end";

pub struct Saved {
    /// Empty if there is none.
    pub position: String,
    pub has_same_rules: bool,
    /// Where to go back to, if Redis has failed over since.
    pub earlier: Option<String>,
}

pub struct Progress {
    redis: Redis,
    lead: Lead,
    key: Vec<u8>,
    /// Each rule's pattern and table.
    rules: String,
    /// The field that counts each rule's debt.
    debts: Vec<String>,
    /// As they were at the last `load`.
    masters: RefCell<String>,
    pub new_debt: Notify,
}

impl Progress {
    pub fn new(redis: Redis, lead: Lead, rules: &[std::sync::Arc<crate::config::Mapping>]) -> Self {
        let debts = rules.iter().map(|rule| format!("owed:{}", rule.name)).collect();
        let rules = serde_json::Value::from_iter(rules.iter().map(|rule| (rule.name.clone(), rule.table.clone())));
        let (masters, new_debt) = Default::default();
        Self { key: redis.key("binlog"), redis, lead, rules: rules.to_string(), debts, masters, new_debt }
    }

    /// The addresses of Redis's masters.
    fn masters(&self) -> String {
        let engine = self.redis.0.lock();
        let nodes = engine.topology().masters().into_iter().filter_map(|master| engine.topology().node(master));
        let mut addresses = Vec::from_iter(nodes.flat_map(|node| &node.endpoints).map(ToString::to_string));
        addresses.sort();
        addresses.join(",")
    }

    pub async fn load(&self) -> Result<Saved> {
        let reply = self.redis.call(&[b"HGETALL", &self.key]).await?;
        let field = |name| String::from_utf8_lossy(resp::field(&reply, name).map_or(b"", resp::text)).into_owned();
        let masters = self.masters();
        let earlier = (field("masters") != masters).then(|| field("earlier"));
        self.masters.replace(masters);
        Ok(Saved { position: field("position"), has_same_rules: field("rules") == self.rules, earlier })
    }

    pub async fn save(&self, old: &str, new: &str, owed: impl Iterator<Item = &usize>) -> Result<()> {
        let masters = self.masters();
        ensure!(masters == *self.masters.borrow(), "Redis has another master, which may lack recent deletes");
        let owed: Vec<_> = owed.map(|&rule| self.debts[rule].as_bytes()).collect();
        let args = [&[&self.lead.token, old, new, &self.rules, &masters].map(str::as_bytes), &owed[..]];
        let reply = self.redis.eval(SAVE, &[&self.lead.key, &self.key], &args.concat()).await?;
        ensure!(resp::integer(&reply) == Some(1), "Redis has lost the position, or another worker leads");
        if !owed.is_empty() {
            self.new_debt.notify_one();
        }
        Ok(())
    }

    /// The rules that are owed, each with a mark that changes whenever it is owed again.
    pub async fn owed(&self) -> Result<Vec<(usize, Vec<u8>)>> {
        let reply = self.redis.call(&[b"HGETALL", &self.key]).await?;
        let mark = |debt: &String| resp::field(&reply, debt).map(|mark| resp::text(mark).to_vec());
        Ok(self.debts.iter().enumerate().filter_map(|(rule, debt)| Some((rule, mark(debt)?))).collect())
    }

    pub async fn settle(&self, rule: usize, mark: &[u8]) -> Result<()> {
        let args = [self.lead.token.as_bytes(), self.debts[rule].as_bytes(), mark];
        self.redis.eval(SETTLE, &[&self.lead.key, &self.key], &args).await.map(drop)
    }
}
