//! A closed-loop load generator on one thread: each connection sends a pipeline, reads its replies, and repeats.
//! Any error reply ends the benchmark, so that no figure is the cost of refusing.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::shape::{Beside, Shape};
use crate::support::{DEADLINE, Framer, Request};
use crate::workload::Requests;

#[derive(Clone)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

struct Connection {
    stream: Box<dyn Stream>,
    input: Vec<u8>,
    framer: Framer,
}

impl Connection {
    async fn open(address: &Address, resp3: bool) -> Self {
        let stream: Box<dyn Stream> = match address {
            Address::Unix(path) => Box::new(UnixStream::connect(path).await.unwrap()),
            Address::Tcp(address) => {
                let stream = TcpStream::connect(address).await.unwrap();
                stream.set_nodelay(true).unwrap();
                Box::new(stream)
            }
        };
        let mut connection = Self { stream, input: Vec::new(), framer: Framer::default() };
        if resp3 {
            connection.exchange(&"HELLO 3".encode(), 1).await;
        }
        connection
    }

    async fn exchange(&mut self, requests: &[u8], replies: usize) {
        self.stream.write_all(requests).await.unwrap();
        let mut start = 0;
        for _ in 0..replies {
            let length = loop {
                if let Some(length) = self.framer.advance(&self.input[start..]) {
                    break length;
                }
                self.input.drain(..std::mem::take(&mut start));
                self.input.reserve(16 * 1024);
                assert!(self.stream.read_buf(&mut self.input).await.unwrap() > 0, "the server closed a connection");
            };
            let reply = &self.input[start..start + length];
            assert!(reply[0] != b'-', "the server answered {}", reply.escape_ascii());
            start += length;
        }
        self.input.drain(..start);
    }
}

#[derive(Default)]
pub struct Outcome {
    pub commands: usize,
    pub elapsed: Duration,
    /// Of each pipeline, from its first byte to its last reply.
    pub latencies: Vec<Duration>,
}

/// Loads a server for `length`. `meter` is read once every connection is open, and again before any closes.
pub fn run<M>(
    shape: &Shape,
    address: &Address,
    seed: u64,
    length: Duration,
    meter: impl Fn() -> M,
) -> (Outcome, [M; 2]) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let work = async {
        let (requests, delivered) = (Requests::new(&shape.load), Arc::new(AtomicUsize::new(0)));
        let mut background = JoinSet::new();
        if let Some(beside) = &shape.beside {
            start_beside(beside, address, seed, &delivered, &mut background).await;
        }
        let mut clients = Vec::new();
        for index in 0..shape.load.connections {
            let mut connection = Connection::open(address, shape.resp3).await;
            if !shape.reconnects {
                connection.exchange(&"PING".encode(), 1).await;
            }
            let reconnects = shape.reconnects.then(|| address.clone());
            let (requests, depth) = (requests.seeded(seed << 32 | index), shape.load.depth);
            clients.push(Client { connection, requests, depth, reconnects });
        }

        let (before, start) = (meter(), Instant::now());
        let running: JoinSet<_> = clients.into_iter().map(|client| client.run_until(start + length)).collect();
        let (mut total, finished) = (Outcome::default(), running.join_all().await);
        for (_, outcome) in &finished {
            total.commands += outcome.commands;
            total.latencies.extend(&outcome.latencies);
        }
        let due = total.commands * shape.beside.as_ref().map_or(0, |beside| beside.replies_per_command);
        while delivered.load(Relaxed) < due {
            sleep(Duration::from_millis(1)).await;
        }
        total.elapsed = start.elapsed();
        assert!(background.try_join_next().is_none(), "a client beside the load failed");
        (total, [before, meter()])
    };
    runtime.block_on(async { timeout(length + 4 * DEADLINE, work).await.expect("the server stopped answering") })
}

struct Client {
    connection: Connection,
    requests: Requests,
    depth: usize,
    reconnects: Option<Address>,
}

impl Client {
    async fn run_until(mut self, end: Instant) -> (Self, Outcome) {
        let (mut outcome, mut pipeline) = (Outcome::default(), Vec::new());
        loop {
            pipeline.clear();
            let (commands, start) = (self.requests.append(self.depth, &mut pipeline), Instant::now());
            if let Some(address) = &self.reconnects {
                self.connection = Connection::open(address, false).await;
                self.connection.exchange(&["AUTH", crate::stage::PASSWORD].encode(), 1).await;
            }
            self.connection.exchange(&pipeline, commands).await;
            let now = Instant::now();
            outcome.commands += commands;
            outcome.latencies.push(now - start);
            if now >= end {
                return (self, outcome);
            }
        }
    }
}

/// Starts clients that run until the round ends, and count their replies in `delivered`.
async fn start_beside(
    beside: &Beside,
    address: &Address,
    seed: u64,
    delivered: &Arc<AtomicUsize>,
    tasks: &mut JoinSet<()>,
) {
    let requests = Requests::new(&beside.load);
    for index in 0..beside.load.connections {
        let mut connection = Connection::open(address, false).await;
        let (mut requests, delivered) = (requests.seeded(!(seed << 32 | index)), delivered.clone());
        let (depth, pause, subscribes) = (beside.load.depth, beside.pause, beside.subscribes);
        let mut pipeline = Vec::new();
        if subscribes {
            let commands = requests.append(1, &mut pipeline);
            connection.exchange(&pipeline, commands).await;
        }
        tasks.spawn(async move {
            loop {
                pipeline.clear();
                let replies = if subscribes { 1 } else { requests.append(depth, &mut pipeline) };
                connection.exchange(&pipeline, replies).await;
                delivered.fetch_add(replies, Relaxed);
                if !pause.is_zero() {
                    sleep(pause).await;
                }
            }
        });
    }
}
