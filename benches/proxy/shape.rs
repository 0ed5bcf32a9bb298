//! A shape is a load with its data and its servers. The base is 50 connections at depth 16 on one worker, over TCP
//! in RESP2, picking evenly among 10,000 keys of 100 bytes.

use std::fmt;
use std::time::Duration;

use crate::workload::{Pick, Workload};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contender {
    Nearcache,
    Redis,
    Twemproxy,
    Predixy,
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["nearcache", "direct Redis", "twemproxy", "Predixy"][*self as usize])
    }
}

#[derive(Clone, Copy)]
pub enum Upstream {
    Single,
    /// Behind a relay that delays each reply by 0.5 ms.
    Distant,
    Tls,
    /// Three masters.
    Cluster,
}

#[derive(Clone)]
pub struct Shape {
    pub name: String,
    pub by_default: bool,
    /// Templates that run once for each key, or once if they name none.
    pub data: Vec<String>,
    /// Every key is made hot before the first round.
    pub warm: bool,
    /// nearcache first gets some seconds of the same load in deep pipelines, which brings its cache to a steady state.
    pub settles: bool,
    pub load: Workload,
    pub beside: Option<Beside>,
    pub resp3: bool,
    pub unix: bool,
    /// Each pipeline has a new connection, which authenticates first.
    pub reconnects: bool,
    pub upstream: Upstream,
    pub workers: usize,
    pub config: String,
    /// Those that support the shape.
    pub rivals: &'static [Contender],
}

/// Other clients of the same server. Their cost is counted, but not their commands or latency.
#[derive(Clone)]
pub struct Beside {
    pub load: Workload,
    pub pause: Duration,
    /// They send their template once, and then only read.
    pub subscribes: bool,
    /// A round lasts until they have had this many replies for each command of the load.
    pub replies_per_command: usize,
}

const EVERY: &[Contender] = &[Contender::Redis, Contender::Twemproxy, Contender::Predixy];
pub const GET: &str = "GET key:#";
pub const SET: &str = "SET key:# $";

pub fn workload(template: &str) -> Workload {
    Workload {
        mix: vec![(1, template.into())],
        pick: Pick::Uniform,
        keys: 10_000,
        value: 100,
        connections: 50,
        depth: 16,
    }
}

pub fn shape(name: impl Into<String>, template: &str) -> Shape {
    Shape {
        name: name.into(),
        by_default: false,
        data: vec![SET.into()],
        warm: false,
        settles: false,
        load: workload(template),
        beside: None,
        resp3: false,
        unix: false,
        reconnects: false,
        upstream: Upstream::Single,
        workers: 1,
        config: String::new(),
        rivals: EVERY,
    }
}

pub fn hits(name: &str, template: &str) -> Shape {
    Shape { warm: true, ..shape(format!("hits, {name}"), template) }
}

pub fn beside(template: &str, connections: u64, pause_ms: u64) -> Beside {
    let load = Workload { connections, depth: 1, ..workload(template) };
    Beside { load, pause: Duration::from_millis(pause_ms), subscribes: false, replies_per_command: 0 }
}

impl Shape {
    pub fn within(self, most_keys: u64) -> Self {
        let keys = self.load.keys.min(most_keys);
        self.keys(keys)
    }

    pub fn keys(mut self, keys: u64) -> Self {
        self.load.keys = keys;
        self
    }

    pub fn pick(mut self, pick: Pick) -> Self {
        self.load.pick = pick;
        self
    }

    pub fn value(mut self, bytes: usize) -> Self {
        self.load.value = bytes;
        self
    }

    pub fn clients(mut self, connections: u64, depth: usize) -> Self {
        (self.load.connections, self.load.depth) = (connections, depth);
        self
    }

    pub fn settled(self) -> Self {
        Self { settles: true, ..self }
    }

    pub fn writing(mut self, percent: u32) -> Self {
        self.load.mix = vec![(100 - percent, GET.into()), (percent, SET.into())];
        self
    }

    pub fn data(self, template: &str) -> Self {
        Self { data: vec![template.into()], ..self }
    }

    pub fn config(self, config: &str) -> Self {
        Self { config: config.into(), ..self }
    }

    pub fn beside(self, beside: Beside, rivals: &'static [Contender]) -> Self {
        Self { beside: Some(beside), rivals, ..self }
    }

    pub fn on_cluster(self) -> Self {
        Self { upstream: Upstream::Cluster, rivals: &[Contender::Predixy], ..self }
    }
}
