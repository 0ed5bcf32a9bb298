//! Turns command templates into an endless, seeded stream of requests.

use std::sync::Arc;

use fastrand::Rng;

/// Which key comes next.
#[derive(Clone, Copy)]
pub enum Pick {
    Uniform,
    /// With exponent 0.99.
    Zipf,
    /// Nine reads in ten go to 100 keys.
    Hot,
    /// Every key in turn, each connection from a place of its own.
    Scan,
    /// Keys never used before, each this many times in quick succession.
    Fresh(u64),
}

/// What some clients send.
#[derive(Clone)]
pub struct Workload {
    /// Templates with their weights. `;` separates commands, a final `#` is a key's number and `$` is the value.
    pub mix: Vec<(u32, String)>,
    pub pick: Pick,
    pub keys: u64,
    pub value: usize,
    pub connections: u64,
    /// Templates sent before their replies are read.
    pub depth: usize,
}

/// Fresh keys come in runs this long, so that a repeat is in a later pipeline.
const RUN: u64 = 256;

enum Part {
    Bytes(Vec<u8>),
    /// An argument made of this prefix and a key's number.
    Key(String),
}

struct Template {
    parts: Vec<Part>,
    commands: usize,
}

impl Template {
    fn parse(text: &str, value: usize) -> Self {
        let mut parts = Vec::new();
        for command in text.split(';') {
            let mut bytes = format!("*{}\r\n", command.split_whitespace().count()).into_bytes();
            for word in command.split_whitespace() {
                match word.strip_suffix('#') {
                    Some(prefix) => parts.extend([Part::Bytes(std::mem::take(&mut bytes)), Part::Key(prefix.into())]),
                    None if word == "$" => bulk(&mut bytes, &vec![b'x'; value], b""),
                    None => bulk(&mut bytes, word.as_bytes(), b""),
                }
            }
            parts.push(Part::Bytes(bytes));
        }
        Self { parts, commands: text.split(';').count() }
    }
}

fn bulk(out: &mut Vec<u8>, head: &[u8], tail: &[u8]) {
    let mut length = itoa::Buffer::new();
    for piece in [b"$", length.format(head.len() + tail.len()).as_bytes(), b"\r\n", head, tail, b"\r\n"] {
        out.extend_from_slice(piece);
    }
}

/// The requests of one connection.
#[derive(Clone)]
pub struct Requests {
    /// Each template with the sum of the weights up to it.
    templates: Arc<[(u32, Template)]>,
    /// The same sums for the keys, under Zipf.
    popularity: Arc<[f64]>,
    pick: Pick,
    keys: u64,
    rng: Rng,
    position: u64,
}

impl Requests {
    /// A scan starts at the first key.
    pub fn new(workload: &Workload) -> Self {
        let Workload { pick, keys, value, .. } = *workload;
        let templates = workload.mix.iter().scan(0, |sum, (weight, text)| {
            *sum += weight;
            Some((*sum, Template::parse(text, value)))
        });
        let ranks = if matches!(pick, Pick::Zipf) { keys } else { 0 };
        let popularity = (1..=ranks).scan(0.0, |sum, rank| {
            *sum += (rank as f64).powf(-0.99);
            Some(*sum)
        });
        let (templates, popularity) = (templates.collect(), popularity.collect());
        Self { templates, popularity, pick, keys, rng: Rng::with_seed(0), position: 0 }
    }

    /// The same kind of requests, in another order.
    pub fn seeded(&self, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self { position: rng.u64(..1 << 48), rng, ..self.clone() }
    }

    /// Appends `depth` templates, and returns how many commands they hold.
    pub fn append(&mut self, depth: usize, out: &mut Vec<u8>) -> usize {
        let (templates, mut commands) = (self.templates.clone(), 0);
        for _ in 0..depth {
            let draw = self.rng.u32(..templates[templates.len() - 1].0);
            let (_, template) = &templates[templates.partition_point(|(sum, _)| *sum <= draw)];
            for part in &template.parts {
                match part {
                    Part::Bytes(bytes) => out.extend_from_slice(bytes),
                    Part::Key(prefix) => {
                        bulk(out, prefix.as_bytes(), itoa::Buffer::new().format(self.next_key()).as_bytes());
                    }
                }
            }
            commands += template.commands;
        }
        commands
    }

    fn next_key(&mut self) -> u64 {
        let position = self.position;
        self.position += 1;
        match self.pick {
            Pick::Hot if self.rng.u8(..10) > 0 => self.rng.u64(..self.keys.min(100)),
            Pick::Uniform | Pick::Hot => self.rng.u64(..self.keys),
            Pick::Zipf => {
                let draw = self.rng.f64() * self.popularity[self.popularity.len() - 1];
                self.popularity.partition_point(|&sum| sum < draw) as u64
            }
            Pick::Scan => position % self.keys,
            Pick::Fresh(times) => position / (RUN * times) * RUN + position % RUN,
        }
    }
}
