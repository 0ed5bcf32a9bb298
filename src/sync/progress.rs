//! What the leader has done with the binlog: its position, and the rules that it has yet to invalidate whole.
//! Both change in one step, so that no position is saved without the debt that came with it.

use anyhow::{Result, ensure};
use tokio::sync::Notify;

use super::leader::Lead;
use crate::origin::Redis;
use crate::resp;

/// The position must be the one that this leader last saw: if Redis has lost it, it may have lost deletes too.
const SAVE: &str = "--nearcache:store
if redis.call('GET', KEYS[1]) ~= ARGV[1] or (redis.call('HGET', KEYS[2], 'position') or '') ~= ARGV[2] then return 0 end
for i = 5, #ARGV do redis.call('HINCRBY', KEYS[2], ARGV[i], 1) end
redis.call('HSET', KEYS[2], 'position', ARGV[3], 'rules', ARGV[4])
return 1";

const SETTLE: &str = "--nearcache:store
if redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('HGET', KEYS[2], ARGV[2]) == ARGV[3] then
  redis.call('HDEL', KEYS[2], ARGV[2])
end";

pub struct Progress {
    redis: Redis,
    lead: Lead,
    key: Vec<u8>,
    /// Each rule's pattern and table.
    rules: String,
    /// The field that counts each rule's debt.
    debts: Vec<String>,
    pub new_debt: Notify,
}

impl Progress {
    pub fn new(redis: Redis, lead: Lead, rules: &[std::sync::Arc<crate::config::Mapping>]) -> Self {
        let debts = rules.iter().map(|rule| format!("owed:{}", rule.name)).collect();
        let rules = serde_json::Value::from_iter(rules.iter().map(|rule| (rule.name.clone(), rule.table.clone())));
        Self { key: redis.key("binlog"), redis, lead, rules: rules.to_string(), debts, new_debt: Notify::new() }
    }

    /// The position, empty if there is none, and whether it was saved for these rules.
    pub async fn load(&self) -> Result<(String, bool)> {
        let reply = self.redis.call(&[b"HMGET", &self.key, b"position", b"rules"]).await?;
        let mut fields = resp::elements(&reply).map(|field| if resp::is_null(field) { b"" } else { resp::text(field) });
        let position = String::from_utf8_lossy(fields.next().unwrap_or_default()).into();
        Ok((position, fields.next() == Some(self.rules.as_bytes())))
    }

    pub async fn save(&self, old: &str, new: &str, owed: impl Iterator<Item = &usize>) -> Result<()> {
        let owed: Vec<_> = owed.map(|&rule| self.debts[rule].as_bytes()).collect();
        let args = [&[self.lead.token.as_bytes(), old.as_bytes(), new.as_bytes(), self.rules.as_bytes()], &owed[..]];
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
