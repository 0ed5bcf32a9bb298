//! Accepts clients on a TCP or Unix socket, within the limit on connections.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::workers::Workers;
use crate::client::{self, Arrival};
use crate::config::Address;
use crate::engine::Shared;
use crate::origin::Origin;
use crate::upstream::Stream;

/// How long clients are turned away after `accept` fails.
const REFUSAL: Duration = Duration::from_millis(100);

pub struct Listener {
    socket: Socket,
    is_exposed: bool,
    file: Option<SocketFile>,
}

struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        _ = std::fs::remove_file(&self.0);
    }
}

enum Acceptor {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Acceptor {
    /// The socket belongs to no runtime, so that any worker can take it.
    async fn accept(&self) -> io::Result<Socket> {
        Ok(match self {
            Self::Tcp(listener) => listener.accept().await?.0.into_std()?.into(),
            Self::Unix(listener) => listener.accept().await?.0.into_std()?.into(),
        })
    }
}

impl Listener {
    pub fn bind(address: &Address) -> Result<Self> {
        Self::open(address).with_context(|| format!("cannot listen on {address}"))
    }

    fn open(address: &Address) -> io::Result<Self> {
        let listener = match address {
            Address::Tcp(address) => {
                let socket = Socket::new(Domain::for_address(*address), Type::STREAM, None)?;
                socket.set_reuse_address(true)?;
                // Accepted sockets inherit these.
                socket.set_tcp_nodelay(true)?;
                socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(300)))?;
                socket.bind(&(*address).into())?;
                Self { socket, is_exposed: !address.ip().to_canonical().is_loopback(), file: None }
            }
            Address::Unix(path) => {
                if is_left_behind(path) {
                    std::fs::remove_file(path)?;
                }
                let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
                socket.bind(&SockAddr::unix(path)?)?;
                Self { socket, is_exposed: false, file: Some(SocketFile(path.clone())) }
            }
        };
        listener.socket.set_nonblocking(true)?;
        listener.socket.listen(i32::MAX)?;
        Ok(listener)
    }

    pub async fn accept(self, shared: Arc<Shared>, origin: Arc<Origin>, workers: Arc<Workers>) -> io::Result<()> {
        let Self { socket, is_exposed, file } = self;
        let (is_unix, metrics) = (file.is_some(), &shared.metrics);
        let acceptor = match is_unix {
            true => Acceptor::Unix(UnixListener::from_std(socket.into())?),
            false => Acceptor::Tcp(TcpListener::from_std(socket.into())?),
        };
        // Out of descriptors, giving this one up lets clients be told so instead of left waiting.
        let mut spare = File::open("/dev/null");
        loop {
            let client = match acceptor.accept().await {
                Ok(client) => client,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                Err(error) => {
                    warn!(%error, "cannot accept a client");
                    drop(spare);
                    let refuse_all = async {
                        while let Ok(client) = acceptor.accept().await {
                            refuse(client, &shared);
                        }
                        sleep(REFUSAL).await;
                    };
                    _ = timeout(REFUSAL, refuse_all).await;
                    spare = File::open("/dev/null");
                    continue;
                }
            };
            if metrics.connections.get() >= shared.lock().config().limits.connections as i64 {
                refuse(client, &shared);
                continue;
            }
            metrics.connections.inc();
            metrics.connections_accepted.inc();
            let ((id, worker), shared, origin) = (workers.assign(), shared.clone(), origin.clone());
            let address = client.local_addr().ok().and_then(|address| address.as_socket());
            worker.spawn(async move {
                if let Ok(stream) = register(client, is_unix) {
                    client::serve(shared.clone(), origin, stream, Arrival { id, is_exposed, address }).await;
                }
                shared.metrics.connections.dec();
            });
        }
    }
}

/// Whether a path is the socket of a process that was killed.
fn is_left_behind(path: &Path) -> bool {
    let is_refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket())
        && std::os::unix::net::UnixStream::connect(path).is_err_and(is_refused)
}

fn refuse(mut client: Socket, shared: &Shared) {
    shared.metrics.connections_dropped.with_label_values(&["connection_limit"]).inc();
    _ = client.write(b"-ERR max number of clients reached\r\n");
}

fn register(client: Socket, is_unix: bool) -> io::Result<Stream> {
    Ok(match is_unix {
        true => Box::new(UnixStream::from_std(client.into())?),
        false => Box::new(TcpStream::from_std(client.into())?),
    })
}
