//! In-memory connections to the model. Like TCP they delay, split and end, and never reorder.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep_until};

use crate::clock::{self, MS, pause};
use crate::faults::write_once;
use crate::plan::pick;
use crate::reply::{Framer, Reply};
use crate::world::World;

/// The server's end of a connection.
pub struct Line {
    frames: UnboundedSender<(Instant, String)>,
    latency_ms: u64,
    /// Nothing that the server sends now arrives before this.
    silent_until: Instant,
    tasks: Vec<AbortHandle>,
}

impl Line {
    pub fn send(&mut self, frame: String) {
        let due = Instant::now() + Duration::from_millis(fastrand::u64(..=self.latency_ms));
        _ = self.frames.send((due.max(self.silent_until), frame));
    }

    pub fn silence(&mut self, ms: u64) {
        self.silent_until = self.silent_until.max(Instant::now() + Duration::from_millis(ms));
    }

    /// What is on its way is lost, in both directions.
    pub fn cut(self) {
        self.tasks.iter().for_each(AbortHandle::abort);
    }
}

/// Splits a stream into RESP frames.
pub struct Frames<R> {
    pub stream: R,
    input: Vec<u8>,
}

impl<R: AsyncRead + Unpin> Frames<R> {
    pub fn new(stream: R) -> Self {
        Self { stream, input: Vec::with_capacity(1024) }
    }

    pub async fn next(&mut self) -> Option<Reply> {
        loop {
            if let Some(length) = Framer::default().advance(&self.input) {
                return Some(Reply::new(self.input.drain(..length).as_slice()));
            }
            self.stream.read_buf(&mut self.input).await.ok().filter(|&count| count > 0)?;
        }
    }
}

pub fn connect(world: &Arc<World>, node: usize) -> io::Result<DuplexStream> {
    if world.state.lock().down_until[node] > clock::now() {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    // A small buffer makes writes partial.
    let (near, far) = tokio::io::duplex(pick(&[64, 1 << 16, 1 << 16, 1 << 16]));
    let ((requests, replies), (frames, sent)) = (tokio::io::split(far), unbounded_channel());
    let latency_ms = pick(&[0, world.plan.latency_ms / 4, world.plan.latency_ms]);
    let mut server = world.server.lock();
    let receiving = tokio::spawn(receive(world.clone(), server.sessions.len(), requests, latency_ms));
    let tasks = vec![receiving.abort_handle(), tokio::spawn(deliver(sent, replies)).abort_handle()];
    server.accept(node, Some(Line { frames, latency_ms, silent_until: Instant::now(), tasks }));
    Ok(near)
}

async fn receive(world: Arc<World>, session: usize, stream: ReadHalf<DuplexStream>, latency_ms: u64) {
    let mut requests = Frames::new(stream);
    while let Some(request) = requests.next().await {
        if fastrand::u8(..4) == 0 {
            pause(fastrand::u64(..=latency_ms / 2)).await;
        }
        let words: Vec<_> = str::from_utf8(request.raw()).unwrap().split("\r\n").skip(2).step_by(2).collect();
        if words[0] == "EVAL" && words[1].starts_with("--nearcache:") {
            world.server.lock().execute_script(session, &words);
            continue;
        }
        let command = words.join(" ");
        let blocks_until = if command.starts_with("BLPOP") { clock::now() + 50 * MS } else { 0 };
        while blocks_until > clock::now() && world.server.lock().jobs.is_empty() {
            pause(5).await;
        }
        if world.plan.set_delay_ms > 0 && command.starts_with("SET") {
            pause(world.plan.set_delay_ms).await;
        }
        if fastrand::u8(..100) < world.plan.ambush_percent {
            write_once(&world);
        }
        world.server.lock().execute(session, &command);
    }
    world.server.lock().sessions[session].line = None;
}

async fn deliver(mut frames: UnboundedReceiver<(Instant, String)>, mut stream: WriteHalf<DuplexStream>) {
    while let Some((due, frame)) = frames.recv().await {
        if due > Instant::now() {
            sleep_until(due).await;
        }
        let (head, tail) =
            frame.as_bytes().split_at(if fastrand::u8(..8) == 0 { fastrand::usize(..frame.len()) } else { 0 });
        if !head.is_empty() {
            _ = stream.write_all(head).await;
            tokio::task::yield_now().await;
        }
        _ = stream.write_all(tail).await;
    }
}
