//! The model of Redis. It is as unhelpful as the real one may be: a key expires only when something touches it,
//! and a connection hears of its own writes after their reply.
//!
//! A command that carries `#<id>` is recorded under that id when it runs. A script's body is its commands, with
//! `,` between words and `;` between commands.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::clock::{self, MS, NEVER, Tick};
use crate::cluster::Slots;
use crate::network::Line;
use crate::plan::Login;
use crate::store::{Record, Store, Value, keys, line, text};

pub const PASSWORD: &str = "secret";
pub const WRONG_PASSWORD: &str = "-WRONGPASS invalid username-password pair or user is disabled.";

/// One execution of a command that has an id.
#[derive(Debug)]
pub struct Run {
    pub at: Tick,
    pub reply: Value,
    pub changed: Vec<String>,
}

pub struct Session {
    pub node: usize,
    pub login: Login,
    /// `None` for a direct writer, and once the connection has ended.
    pub line: Option<Line>,
    pub is_asking: bool,
    tracks_next: bool,
    is_subscribed: bool,
    watched: Vec<String>,
    is_dirty: bool,
    /// The commands of an open transaction, and whether one was refused.
    queued: Option<(Vec<String>, bool)>,
}

#[derive(Default)]
pub struct Server {
    pub store: Store,
    pub slots: Option<Slots>,
    pub sessions: Vec<Session>,
    pub runs: BTreeMap<u64, Vec<Run>>,
    /// What sidecars sent, and when.
    pub log: Vec<(Tick, usize, String)>,
    pub jobs: VecDeque<String>,
    /// The sessions that track a key, by node and name.
    pub tracking: BTreeMap<(usize, String), BTreeSet<usize>>,
    /// Of the command that is running.
    now: Tick,
    changed: Vec<String>,
    deferred: Vec<Value>,
}

pub fn id_in(command: &str) -> Option<u64> {
    command.split_once('#')?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

fn words(command: &str) -> Vec<&str> {
    command.split(' ').collect()
}

impl Server {
    pub fn accept(&mut self, node: usize, line: Option<Line>) -> usize {
        self.sessions.push(Session {
            node,
            login: Login { user: "default", database: 0, protocol: 2 },
            line,
            is_asking: false,
            tracks_next: false,
            is_subscribed: false,
            watched: Vec::new(),
            is_dirty: false,
            queued: None,
        });
        self.sessions.len() - 1
    }

    pub fn send(&mut self, to: usize, value: &Value) {
        let session = &mut self.sessions[to];
        if let Some(line) = &mut session.line {
            line.send(value.encode(session.login.protocol));
        }
    }

    pub fn execute(&mut self, from: usize, command: &str) {
        self.now = clock::now();
        self.log.push((self.now, from, command.into()));
        let id = self.sessions[from].queued.as_ref().map_or(id_in(command), |queued| id_in(&queued.0.join(" ")));
        let (reply, has_run) = self.dispatch(from, command);
        let changed = std::mem::take(&mut self.changed);
        self.send(from, &reply);
        std::mem::take(&mut self.deferred).iter().for_each(|push| self.send(from, push));
        if let Some(id) = id.filter(|_| has_run) {
            self.runs.entry(id).or_default().push(Run { at: self.now, reply, changed });
        }
        let session = &mut self.sessions[from];
        session.is_asking &= command == "ASKING" || session.queued.is_some();
        session.tracks_next = command == "CLIENT CACHING YES";
    }

    /// Runs a script of the sidecar's own, which is Lua.
    pub fn execute_script(&mut self, from: usize, words: &[&str]) {
        self.now = clock::now();
        let (keys, args) = words[3..].split_at(words[2].parse().unwrap());
        let reply = self.redirect(from, keys);
        let reply = reply.unwrap_or_else(|| crate::scripts::evaluate(words[1], keys, args, |it| self.run(from, it)));
        self.log.push((self.now, from, format!("a script on {:?}, with the reply {reply:?}", &words[3..])));
        self.changed.clear();
        self.send(from, &reply);
        std::mem::take(&mut self.deferred).iter().for_each(|push| self.send(from, push));
        (self.sessions[from].is_asking, self.sessions[from].tracks_next) = (false, false);
    }

    /// Also returns whether the command ran.
    fn dispatch(&mut self, from: usize, command: &str) -> (Value, bool) {
        if command == "EXEC" {
            return self.exec(from);
        }
        let redirect = self.redirect(from, &keys(&words(command)));
        match (&mut self.sessions[from].queued, redirect) {
            (Some((queued, is_refused)), redirect) => {
                queued.push(command.into());
                *is_refused |= redirect.is_some();
                (redirect.unwrap_or(line("+QUEUED")), false)
            }
            (None, Some(redirect)) => (redirect, false),
            (None, None) => (self.run(from, &words(command)), true),
        }
    }

    fn exec(&mut self, from: usize) -> (Value, bool) {
        let session = &mut self.sessions[from];
        let (queued, is_refused) = session.queued.take().expect("EXEC follows MULTI");
        let is_dirty = std::mem::take(&mut session.is_dirty);
        session.watched.clear();
        match self.redirect(from, &keys(&words(&queued.join(" ")))) {
            Some(redirect) => (redirect, false),
            None if is_refused => (line("-EXECABORT Transaction discarded because of previous errors."), false),
            None if is_dirty => (Value::NilArray, false),
            None => (Value::Array(queued.iter().map(|command| self.run(from, &words(command))).collect()), true),
        }
    }

    fn run(&mut self, from: usize, command: &[&str]) -> Value {
        let Session { login, node, tracks_next, .. } = self.sessions[from];
        let names = keys(command);
        for key in &names {
            let live = self.store.at(login.database, key, self.now);
            if self.store.versions(login.database, key).last().is_some_and(|stored| stored.1 != live) {
                self.store.put(login.database, key, live, self.now);
                self.invalidate(node, key, Some(from));
            }
        }
        if let Some(reply) = self.store.read(login, command, self.now) {
            for key in names.into_iter().filter(|_| tracks_next) {
                self.tracking.entry((node, key.into())).or_default().insert(from);
            }
            return reply;
        }
        self.write(from, command).unwrap_or_else(|| self.control(from, command))
    }

    fn write(&mut self, from: usize, command: &[&str]) -> Option<Value> {
        let (now, database) = (self.now, self.sessions[from].login.database);
        let deadline = |ms: &str| (now / MS + ms.parse::<u64>().unwrap() + 1) * MS - 1;
        let string = |value: &str, expires| Record { fields: [(String::new(), (value.into(), NEVER))].into(), expires };
        let mut record = command.get(1).map_or(Record::MISSING, |key| self.store.at(database, key, now));
        let (key, reply) = match *command {
            ["SET", _, _, .., "NX"] if record.exists() => return Some(Value::Nil),
            ["SET", key, value, ref options @ ..] => {
                record = string(value, options.get(1).map_or(NEVER, |ms| deadline(ms)));
                (key, line("+OK"))
            }
            ["MSET", ref pairs @ ..] => {
                pairs.chunks(2).for_each(|pair| self.change(from, pair[0], string(pair[1], NEVER)));
                return Some(line("+OK"));
            }
            ["HSET", key, ref pairs @ ..] => {
                let is_new = |pair: &&[&str]| record.fields.insert(pair[0].into(), (pair[1].into(), NEVER)).is_none();
                (key, Value::Int(pairs.chunks(2).filter(is_new).count() as i64))
            }
            ["HDEL", key, ref fields @ ..] => {
                match fields.iter().filter(|&&field| record.fields.remove(field).is_some()).count() {
                    0 => return Some(Value::Int(0)),
                    removed => (key, Value::Int(removed as i64)),
                }
            }
            ["DEL" | "UNLINK" | "PEXPIRE" | "HPEXPIRE", ..] if !record.exists() => return Some(Value::Int(0)),
            ["DEL" | "UNLINK", key, ..] => {
                record = Record::MISSING;
                (key, Value::Int(1))
            }
            ["PEXPIRE", key, ms] => {
                record.expires = deadline(ms);
                (key, Value::Int(1))
            }
            ["HPEXPIRE", key, ms, "FIELDS", "1", field] => {
                record.fields.entry(field.into()).and_modify(|field| field.1 = deadline(ms));
                (key, Value::Array(vec![Value::Int(1)]))
            }
            ["EVAL", body, ..] => {
                let replies = body.split(';').map(|command| self.run(from, &command.split(',').collect::<Vec<_>>()));
                return replies.last();
            }
            ["RPUSH", _, job] => {
                self.jobs.push_back(job.into());
                return Some(Value::Int(self.jobs.len() as i64));
            }
            ["LMPOP", _, key, ..] | ["BLPOP", key, ..] => {
                let Some(job) = self.jobs.pop_front().map(Value::Text) else { return Some(Value::NilArray) };
                let job = if command[0] == "LMPOP" { Value::Array(vec![job]) } else { job };
                return Some(Value::Array(vec![text(key), job]));
            }
            ["PUBLISH", channel, message] => {
                let listeners: Vec<_> =
                    (0..self.sessions.len()).filter(|&to| self.sessions[to].is_subscribed).collect();
                let message = Value::Push(vec![text("message"), text(channel), text(message)]);
                listeners.iter().for_each(|&to| self.send(to, &message));
                return Some(Value::Int(listeners.len() as i64));
            }
            _ => return None,
        };
        self.change(from, key, record);
        Some(reply)
    }

    fn control(&mut self, from: usize, command: &[&str]) -> Value {
        let session = &mut self.sessions[from];
        match *command {
            ["PING"] => return line("+PONG"),
            ["HELLO", "3"] => {
                session.login.protocol = 3;
                let mode = if self.slots.is_some() { "cluster" } else { "standalone" };
                return Value::Map(["version", "8.0.0", "mode", mode].map(text).into());
            }
            ["AUTH", user, PASSWORD] => session.login.user = if user == "guest" { "guest" } else { "app" },
            ["AUTH", ..] => return line(WRONG_PASSWORD),
            ["SELECT", database] => session.login.database = database.parse().unwrap(),
            ["CLIENT", "TRACKING", "ON", "OPTIN"] | ["CLIENT", "CACHING", "YES"] => {}
            ["ASKING"] => session.is_asking = true,
            ["MULTI"] => session.queued = Some(Default::default()),
            ["WATCH", key] => session.watched.push(key.into()),
            ["UNWATCH"] => (session.watched, session.is_dirty) = Default::default(),
            ["SUBSCRIBE", channel] => {
                session.is_subscribed = true;
                return Value::Push(vec![text("subscribe"), text(channel), Value::Int(1)]);
            }
            ["CLUSTER", "SLOTS"] => return self.slots.as_ref().unwrap().describe_slots(),
            ["CLUSTER", "NODES"] => return self.slots.as_ref().unwrap().describe_nodes(session.node),
            _ => panic!("the model lacks {command:?}"),
        }
        line("+OK")
    }

    fn change(&mut self, from: usize, key: &str, record: Record) {
        let Session { login, node, .. } = self.sessions[from];
        self.store.put(login.database, key, record, self.now);
        self.changed.push(key.into());
        self.slots.iter_mut().for_each(|slots| slots.written(node, key));
        for session in self.sessions.iter_mut().filter(|session| session.login.database == login.database) {
            session.is_dirty |= session.watched.iter().any(|watched| watched == key);
        }
        self.invalidate(node, key, Some(from));
    }

    pub fn invalidate(&mut self, node: usize, key: &str, by: Option<usize>) {
        let push = Value::Push(vec![text("invalidate"), Value::Array(vec![text(key)])]);
        for to in self.tracking.remove(&(node, key.into())).unwrap_or_default() {
            if by == Some(to) { self.deferred.push(push.clone()) } else { self.send(to, &push) }
        }
    }

    /// FLUSHALL on every node.
    pub fn flush(&mut self) {
        let now = clock::now();
        for database in 0..2 {
            self.store.names(database).iter().for_each(|key| self.store.put(database, key, Record::MISSING, now));
        }
        for to in std::mem::take(&mut self.tracking).into_values().flatten().collect::<BTreeSet<_>>() {
            self.send(to, &Value::Push(vec![text("invalidate"), Value::Nil]));
        }
    }
}
