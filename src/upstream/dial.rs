//! Opens a connection to a node and logs in.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use futures_util::stream::{FuturesUnordered, StreamExt};
use parking_lot::RwLock;
use redis_protocol::resp3::types::Resp3Frame;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, lookup_host};

use super::tls::Tls;
use super::{Connection, NodeRef, Stream, Topology};
use crate::config::{self, Credentials, Endpoint};
use crate::metrics::Metrics;
use crate::resp::{self, Protocol};

/// An identity: whose rights a connection has, and on which database.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Login {
    /// What the client gave to AUTH, or `None` for the sidecar's own.
    pub credentials: Option<Credentials>,
    pub database: u32,
}

/// All that is needed to open one connection.
#[derive(Clone, Debug)]
pub struct Target {
    pub node: NodeRef,
    /// Tried in order. Only the seeds of a Cluster are more than one.
    pub endpoints: Vec<Endpoint>,
    pub credentials: Option<Credentials>,
    pub database: u32,
    /// The sidecar's own credentials, which select the database for a user who may not.
    pub selector: Option<Credentials>,
    /// The node is a Cluster's replica, which serves reads only when asked to.
    pub read_only: bool,
}

impl Target {
    /// A server that is asked outside of any topology.
    pub fn new(endpoints: Vec<Endpoint>, credentials: Option<Credentials>) -> Self {
        let node = Topology::new(Vec::new()).reference(Topology::SEED).expect("a topology starts with its seed");
        Self { node, endpoints, credentials, database: 0, selector: None, read_only: false }
    }
}

/// What a server said of itself.
#[derive(Clone, Debug)]
pub struct Server {
    pub endpoint: Endpoint,
    /// Empty unless it speaks RESP3.
    pub version: Vec<u32>,
    pub is_cluster: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DialError {
    Unreachable {
        endpoints: String,
        cause: String,
    },
    /// Redis's own error for the login.
    Refused(Bytes),
}

impl DialError {
    pub fn unreachable(endpoints: &[Endpoint], cause: impl fmt::Display) -> Self {
        let endpoints = endpoints.iter().map(Endpoint::to_string).collect::<Vec<_>>().join(",");
        Self::Unreachable { endpoints, cause: cause.to_string() }
    }

    pub fn wants_auth(&self) -> bool {
        matches!(self, Self::Refused(reply) if reply.starts_with(b"-NOAUTH"))
    }

    /// What a client is told in place of a reply.
    pub fn reply(&self) -> Bytes {
        match self {
            Self::Refused(_) if self.wants_auth() => Bytes::from_static(resp::NO_AUTH),
            Self::Refused(reply) => reply.clone(),
            Self::Unreachable { .. } => resp::error(format!("ERR nearcache: {self}")),
        }
    }
}

impl fmt::Display for DialError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreachable { endpoints, cause } => write!(f, "upstream {endpoints} is unavailable: {cause}"),
            Self::Refused(reply) => write!(f, "the upstream refused the login: {}", resp::text(reply).escape_ascii()),
        }
    }
}

struct Settings {
    timeout: Duration,
    tls: Option<Arc<Tls>>,
}

impl Settings {
    fn new(config: &config::Upstream) -> anyhow::Result<Self> {
        let tls = config.url.tls.then(|| Tls::new(config).map(Arc::new)).transpose()?;
        Ok(Self { timeout: config.connect_timeout, tls })
    }
}

type Network = Box<dyn Fn(&Endpoint) -> io::Result<Stream> + Send + Sync>;

pub struct Dialer {
    /// `None` for TCP.
    network: Option<Network>,
    settings: RwLock<Settings>,
    metrics: Arc<Metrics>,
}

impl Dialer {
    pub fn new(config: &config::Upstream, metrics: Arc<Metrics>) -> anyhow::Result<Self> {
        Ok(Self { network: None, settings: RwLock::new(Settings::new(config)?), metrics })
    }

    /// Takes its streams from `network`, and opens no socket.
    pub fn over(self, network: impl Fn(&Endpoint) -> io::Result<Stream> + Send + Sync + 'static) -> Self {
        Self { network: Some(Box::new(network)), ..self }
    }

    /// Reads the certificates again, for the connections that are opened from now on.
    pub fn reload(&self, config: &config::Upstream) -> anyhow::Result<()> {
        Settings::new(config).map(|settings| *self.settings.write() = settings)
    }

    pub fn timeout(&self) -> Duration {
        self.settings.read().timeout
    }

    /// Opens a link, in RESP3 if the server has it.
    pub async fn link(&self, target: &Target) -> Result<(Connection, Server), DialError> {
        self.open(target, "link", Protocol::Resp3).await.inspect_err(|error| self.count(error))
    }

    pub async fn pinned(&self, target: &Target, protocol: Protocol) -> Result<Connection, DialError> {
        Ok(self.open(target, "pinned", protocol).await.inspect_err(|error| self.count(error))?.0)
    }

    /// A failure is not counted: one sentinel that is down costs clients nothing.
    pub(super) async fn sentinel(&self, at: &Endpoint, login: Option<Credentials>) -> Result<Connection, DialError> {
        Ok(self.open(&Target::new(vec![at.clone()], login), "sentinel", Protocol::Resp2).await?.0)
    }

    /// Gives up on an exchange after `upstream.connect_timeout`.
    pub async fn in_time<T>(&self, exchange: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        let timed_out = |_| io::Error::new(io::ErrorKind::TimedOut, "no answer within upstream.connect_timeout");
        tokio::time::timeout(self.timeout(), exchange).await.map_err(timed_out).flatten()
    }

    fn count(&self, error: &DialError) {
        if let DialError::Unreachable { .. } = error {
            self.metrics.upstream_errors.with_label_values(&["connect"]).inc();
        }
    }

    async fn open(&self, target: &Target, kind: &str, protocol: Protocol) -> Result<(Connection, Server), DialError> {
        let mut attempts = Vec::new();
        for endpoint in &target.endpoints {
            let attempt = self.in_time(async move {
                let open = self.metrics.upstream_connections.with_label_values(&[kind]);
                let mut connection = Connection::new(self.connect(endpoint).await?, open);
                Ok(log_in(&mut connection, endpoint, target, protocol).await?.map(|server| (connection, server)))
            });
            attempts.push(async {
                let outcome = attempt.await.map_err(|cause| DialError::unreachable(&target.endpoints, cause))?;
                outcome.map_err(DialError::Refused)
            });
        }
        first_success(attempts).await.map_err(|errors| {
            let telling = errors.into_iter().max_by_key(|error| matches!(error, DialError::Refused(_)));
            telling.unwrap_or_else(|| DialError::unreachable(&target.endpoints, "no address is known yet"))
        })
    }

    /// Resolves the name afresh each time.
    async fn connect(&self, endpoint: &Endpoint) -> io::Result<Stream> {
        if let Some(network) = &self.network {
            return network(endpoint);
        }
        let addresses = lookup_host((endpoint.host.as_str(), endpoint.port)).await?;
        let socket = first_success(addresses.map(TcpStream::connect).collect()).await;
        let socket =
            socket.map_err(|mut errors| errors.pop().unwrap_or(io::Error::other("the name has no address")))?;
        socket.set_nodelay(true)?;
        // Subscribers and blocked clients expect silence, so only the kernel can tell them that the peer is gone.
        let probes = TcpKeepalive::new().with_time(Duration::from_secs(15)).with_interval(Duration::from_secs(5));
        SockRef::from(&socket).set_tcp_keepalive(&probes.with_retries(3))?;
        let tls = self.settings.read().tls.clone();
        match tls {
            Some(tls) => tls.secure(&endpoint.host, socket).await,
            None => Ok(Box::new(socket)),
        }
    }
}

/// Starts each attempt when the one before has failed or had its head start, and abandons the rest once one succeeds.
async fn first_success<T, E>(attempts: Vec<impl Future<Output = Result<T, E>>>) -> Result<T, Vec<E>> {
    const HEAD_START: Duration = Duration::from_millis(250);
    let (mut waiting, mut running, mut errors) = (attempts.into_iter(), FuturesUnordered::new(), Vec::new());
    loop {
        running.extend(waiting.next());
        tokio::select! {
            outcome = running.next() => match outcome {
                Some(Ok(success)) => return Ok(success),
                Some(Err(error)) => errors.push(error),
                None => return Err(errors),
            },
            () = tokio::time::sleep(HEAD_START), if waiting.len() > 0 => {}
        }
    }
}

/// Each command goes alone: some servers never answer a failed AUTH that is pipelined. The inner error is a refusal.
async fn log_in(
    connection: &mut Connection,
    endpoint: &Endpoint,
    target: &Target,
    protocol: Protocol,
) -> io::Result<Result<Server, Bytes>> {
    let mut server = Server { endpoint: endpoint.clone(), version: Vec::new(), is_cluster: false };
    let database = target.database.to_string();
    let steps = [
        target.credentials.as_ref().map(Credentials::command),
        (protocol == Protocol::Resp3).then(|| vec![&b"HELLO"[..], b"3"]),
        (target.database != 0).then(|| vec![&b"SELECT"[..], database.as_bytes()]),
        target.read_only.then(|| vec![&b"READONLY"[..]]),
    ];
    for step in steps.iter().flatten() {
        let reply = connection.call(step).await?;
        let lacks_resp3 = reply.starts_with(b"-ERR unknown command") || reply.starts_with(b"-NOPROTO");
        let may_not_select = step[0] == b"SELECT" && reply.starts_with(b"-NOPERM") && target.credentials.is_some();
        match reply[0] {
            b'%' => server.describe(&reply),
            b'-' if step[0] == b"HELLO" && lacks_resp3 => {}
            // Redis quotes the arguments of a command that it does not know, and these are a password.
            b'-' if lacks_resp3 => return Err(io::Error::other("the server lacks a command of the login")),
            b'-' if may_not_select && select_first(connection, target, step, protocol).await? => {}
            b'-' => return Ok(Err(reply)),
            _ => {}
        }
    }
    Ok(Ok(server))
}

/// A client keeps its database when it becomes a user who may not SELECT, so the login starts over in that order.
/// This grants nothing: a client's own SELECT is still judged by Redis, under the client's user.
async fn select_first(
    connection: &mut Connection,
    target: &Target,
    select: &[&[u8]],
    protocol: Protocol,
) -> io::Result<bool> {
    let steps = [
        Some(vec![&b"RESET"[..]]),
        target.selector.as_ref().map(Credentials::command),
        Some(select.to_vec()),
        target.credentials.as_ref().map(Credentials::command),
        Some(vec![&b"HELLO"[..], protocol.version()]),
    ];
    for step in steps.iter().flatten() {
        if resp::is_error(&connection.call(step).await?) {
            return Ok(false);
        }
    }
    Ok(true)
}

impl Server {
    /// Older servers lack key tracking, or put an invalidation in the middle of a reply.
    pub fn can_track(&self) -> bool {
        self.version[..] >= [6, 2, 7][..]
    }

    fn describe(&mut self, hello: &[u8]) {
        let mut fields = resp::elements(hello);
        while let Some((name, value)) = fields.next().zip(fields.next()) {
            let Ok(Some((value, _))) = redis_protocol::resp3::decode::complete::decode(value) else { continue };
            match (resp::text(name), value.as_str()) {
                (b"version", Some(text)) => self.version = text.split('.').map_while(|n| n.parse().ok()).collect(),
                (b"mode", mode) => self.is_cluster = mode == Some("cluster"),
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests;
