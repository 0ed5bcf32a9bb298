//! The model's data, with every version that a key has had. A read can be answered as of any instant.

use std::collections::BTreeMap;

use crate::clock::{NEVER, Tick};
use crate::plan::{Login, SECRET};

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// A status or an error, with its marker.
    Line(String),
    Int(i64),
    Text(String),
    Nil,
    NilArray,
    Array(Vec<Value>),
    Map(Vec<Value>),
    Push(Vec<Value>),
}

pub fn line(text: &str) -> Value {
    Value::Line(text.into())
}

pub fn text(text: &str) -> Value {
    Value::Text(text.into())
}

impl Value {
    pub fn encode(&self, protocol: u8) -> String {
        let aggregate = |marker, count: usize, items: &[Value]| {
            items.iter().fold(format!("{marker}{count}\r\n"), |out, item| out + &item.encode(protocol))
        };
        match (self, protocol) {
            (Self::Line(line), _) => format!("{line}\r\n"),
            (Self::Int(number), _) => format!(":{number}\r\n"),
            (Self::Text(text), _) => format!("${}\r\n{text}\r\n", text.len()),
            (Self::Nil | Self::NilArray, 3) => "_\r\n".into(),
            (Self::Nil, _) => "$-1\r\n".into(),
            (Self::NilArray, _) => "*-1\r\n".into(),
            (Self::Map(items), 3) => aggregate('%', items.len() / 2, items),
            (Self::Push(items), 3) => aggregate('>', items.len(), items),
            (Self::Array(items) | Self::Map(items) | Self::Push(items), _) => aggregate('*', items.len(), items),
        }
    }
}

/// A string is one field without a name, and a missing key has no fields.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    /// Each with the instant from which it has expired.
    pub fields: BTreeMap<String, (String, Tick)>,
    pub expires: Tick,
}

impl Record {
    pub const MISSING: Self = Self { fields: BTreeMap::new(), expires: NEVER };

    pub fn exists(&self) -> bool {
        !self.fields.is_empty()
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Tick> {
        self.fields.values().map(|field| field.1).chain([self.expires]).filter(|&deadline| deadline != NEVER)
    }

    fn get(&self, field: &str) -> Value {
        self.fields.get(field).map_or(Value::Nil, |field| text(&field.0))
    }
}

/// The keys of a command that the model knows.
pub fn keys<'a>(command: &[&'a str]) -> Vec<&'a str> {
    let words = command[1..].iter().flat_map(|word| word.split([',', ';']));
    words.filter(|word| (word.starts_with('{') || word.starts_with("nearcache:")) && !word.contains('#')).collect()
}

#[derive(Default)]
pub struct Store([BTreeMap<String, Vec<(Tick, Record)>>; 2]);

impl Store {
    pub fn versions(&self, database: usize, key: &str) -> &[(Tick, Record)] {
        self.0[database].get(key).map_or(&[], Vec::as_slice)
    }

    pub fn names(&self, database: usize) -> Vec<String> {
        self.0[database].keys().cloned().collect()
    }

    pub fn put(&mut self, database: usize, key: &str, record: Record, now: Tick) {
        self.0[database].entry(key.into()).or_default().push((now, record));
    }

    fn stored(&self, database: usize, key: &str, time: Tick) -> Option<&Record> {
        self.versions(database, key).iter().rfind(|version| version.0 <= time).map(|version| &version.1)
    }

    /// Without what had expired by then.
    pub fn at(&self, database: usize, key: &str, time: Tick) -> Record {
        let Some(mut record) = self.stored(database, key, time).cloned() else { return Record::MISSING };
        record.fields.retain(|_, field| field.1 > time);
        if record.exists() && record.expires > time { record } else { Record::MISSING }
    }

    /// The reply at `time`, or `None` if the command is no read.
    pub fn read(&self, login: Login, command: &[&str], time: Tick) -> Option<Value> {
        let record = |key| self.at(login.database, key, time);
        let ttl =
            |deadline| Value::Int(if deadline == NEVER { -1 } else { ((deadline - time) / crate::clock::MS) as i64 });
        // A hash whose fields have all expired is still a hash, until they are deleted.
        let stored = |key| self.stored(login.database, key, time).filter(|record| record.expires > time);
        let is_hash = |key| stored(key).is_some_and(|record| record.fields.keys().any(|name| !name.is_empty()));
        let reply = match *command {
            ["GET", key] if is_hash(key) => line("-WRONGTYPE Operation against a key holding the wrong kind of value"),
            ["GET", key] => record(key).get(""),
            ["STRLEN", key] => Value::Int(record(key).fields.get("").map_or(0, |field| field.0.len() as i64)),
            ["MGET", ref keys @ ..] => Value::Array(keys.iter().map(|key| record(key).get("")).collect()),
            ["EXISTS", ref keys @ ..] => Value::Int(keys.iter().filter(|key| record(key).exists()).count() as i64),
            ["HGET", key, field] => record(key).get(field),
            ["HMGET", key, ref names @ ..] => Value::Array(names.iter().map(|name| record(key).get(name)).collect()),
            ["TYPE", key] => line(if is_hash(key) { "+hash" } else { "+string" }),
            ["TIME"] => {
                Value::Array([time / 1_000_000_000, time / 1000 % 1_000_000].map(|n| text(&n.to_string())).into())
            }
            ["HLEN", key] => Value::Int(record(key).fields.len() as i64),
            ["HKEYS", key] => Value::Array(record(key).fields.keys().map(|name| text(name)).collect()),
            ["HGETALL", key] => {
                Value::Map(record(key).fields.iter().flat_map(|(name, field)| [text(name), text(&field.0)]).collect())
            }
            ["PTTL", key] => {
                Some(record(key)).filter(Record::exists).map_or(Value::Int(-2), |found| ttl(found.expires))
            }
            ["HPTTL", key, "FIELDS", _, ref names @ ..] => {
                let field = |name: &&str| record(key).fields.get(*name).map_or(Value::Int(-2), |field| ttl(field.1));
                Value::Array(names.iter().map(field).collect())
            }
            _ => return None,
        };
        let is_denied = login.user == "guest" && command.contains(&SECRET);
        Some(if is_denied { line("-NOPERM No permissions to access a key") } else { reply })
    }
}
