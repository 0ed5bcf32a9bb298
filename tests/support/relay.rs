//! A TCP relay in front of a server that delays, holds, chops or cuts what the server sends.
//! Like a real network it never reorders: a held piece stops everything behind it on its connection.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::{Port, eventually};

const INVALIDATION: &[u8] = b">2\r\n$10\r\ninvalidate\r\n";
const CHOPPED: usize = 4096;
const RECORDED: usize = 1 << 20;

type Predicate = Box<dyn FnMut(&[u8]) -> bool + Send>;

#[derive(Default)]
struct State {
    delay: Duration,
    chop: bool,
    hold: Option<Predicate>,
    /// Connections stopped at a held piece.
    held: usize,
    releases: u64,
    requests: Vec<u8>,
    sockets: Vec<Arc<TcpStream>>,
    closed: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    released: Condvar,
}

pub struct Relay {
    pub port: Port,
    shared: Arc<Shared>,
}

impl Relay {
    pub fn start(server: &Port) -> Self {
        let (port, shared) = (Port::reserve(), Arc::<Shared>::default());
        let listener = TcpListener::bind(port.address()).unwrap();
        let (server, accepting) = (server.address(), shared.clone());
        thread::spawn(move || accepting.accept(&listener, server));
        Self { port, shared }
    }

    pub fn delay_ms(&self, milliseconds: u64) {
        self.delay(Duration::from_millis(milliseconds));
    }

    pub fn delay(&self, delay: Duration) {
        self.shared.state.lock().delay = delay;
    }

    /// Delivers in pieces of 4 KiB from now on.
    pub fn chop(&self) {
        self.shared.state.lock().chop = true;
    }

    /// Stops a connection at the first piece that `predicate` picks. Each invalidation starts a piece.
    pub fn hold(&self, predicate: impl FnMut(&[u8]) -> bool + Send + 'static) {
        self.shared.state.lock().hold = Some(Box::new(predicate));
    }

    pub fn hold_all(&self) {
        self.hold(|_| true);
    }

    pub fn hold_invalidations(&self) {
        self.hold(|piece| piece.starts_with(INVALIDATION));
    }

    pub fn hold_containing(&self, text: &'static str) {
        self.hold(move |piece| memchr::memmem::find(piece, text.as_bytes()).is_some());
    }

    #[track_caller]
    pub fn await_held(&self) {
        eventually("the relay holds something", || self.shared.state.lock().held > 0);
    }

    pub fn release(&self) {
        self.shared.state.lock().hold = None;
        self.release_held();
    }

    /// Lets the pieces now held pass, and goes on holding later ones.
    pub fn release_held(&self) {
        let mut state = self.shared.state.lock();
        state.held = 0;
        state.releases += 1;
        self.shared.released.notify_all();
    }

    /// Closes every connection, losing whatever was held. New ones are relayed as usual.
    pub fn cut(&self) {
        for socket in self.shared.state.lock().sockets.drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
        }
        self.release();
    }

    /// What has been sent to the server since the last call, up to about 1 MiB.
    pub fn take_requests(&self) -> String {
        String::from_utf8_lossy_owned(std::mem::take(&mut self.shared.state.lock().requests))
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.state.lock().closed = true;
        self.cut();
        // Wakes the accepting thread, so that it sees `closed`.
        let _ = TcpStream::connect(self.port.address());
    }
}

impl Shared {
    fn accept(self: Arc<Self>, listener: &TcpListener, server: SocketAddr) {
        for near in listener.incoming().flatten() {
            let mut state = self.state.lock();
            if state.closed {
                return;
            }
            let Ok(far) = TcpStream::connect(server) else { continue };
            let [near, far] = [near, far].map(|socket| {
                let _ = socket.set_nodelay(true);
                Arc::new(socket)
            });
            state.sockets.extend([near.clone(), far.clone()]);
            let shared = self.clone();
            thread::spawn(move || shared.relay(&near, &far));
        }
    }

    fn relay(&self, mut near: &TcpStream, mut far: &TcpStream) {
        let (sender, replies) = mpsc::channel();
        thread::scope(|scope| {
            scope.spawn(move || {
                each_chunk(near, |chunk| {
                    self.record(chunk);
                    far.write_all(chunk).is_ok()
                });
                let _ = far.shutdown(Shutdown::Write);
            });
            scope.spawn(move || {
                each_chunk(far, |chunk| {
                    sender.send((Instant::now() + self.state.lock().delay, chunk.to_vec())).is_ok()
                });
            });
            for (due, chunk) in replies {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                let chop = self.state.lock().chop;
                for piece in pieces(&chunk, if chop { CHOPPED } else { usize::MAX }) {
                    self.pass(piece);
                    let _ = near.write_all(piece);
                    if chop {
                        // Without a gap the kernel would join the pieces again.
                        thread::sleep(Duration::from_micros(100));
                    }
                }
            }
            let _ = near.shutdown(Shutdown::Both);
        });
    }

    fn record(&self, chunk: &[u8]) {
        let requests = &mut self.state.lock().requests;
        if requests.len() < RECORDED {
            requests.extend_from_slice(chunk);
        }
    }

    fn pass(&self, piece: &[u8]) {
        let mut state = self.state.lock();
        if state.hold.as_mut().is_some_and(|hold| hold(piece)) {
            state.held += 1;
            let releases = state.releases;
            self.released.wait_while(&mut state, |state| state.releases == releases);
        }
    }
}

fn each_chunk(mut socket: &TcpStream, mut take: impl FnMut(&[u8]) -> bool) {
    let mut buffer = vec![0; 64 * 1024];
    while socket.read(&mut buffer).is_ok_and(|count| count > 0 && take(&buffer[..count])) {}
}

fn pieces(chunk: &[u8], longest: usize) -> Vec<&[u8]> {
    let mut bounds = vec![0];
    bounds.extend(memchr::memmem::find_iter(chunk, INVALIDATION));
    bounds.push(chunk.len());
    bounds.array_windows().flat_map(|&[start, end]| chunk[start..end].chunks(longest)).collect()
}
