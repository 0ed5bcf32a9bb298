//! The connections to `locks.nodes`: one for each, opened when first needed, with one command on it at a time.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::config::{Upstream, Url};
use crate::engine::Shared;
use crate::metrics::Metrics;
use crate::resp::{self, Protocol};
use crate::upstream::{Connection, Dialer, Target};

/// How long a server may take, whatever the lock's TTL.
const PATIENCE: std::ops::Range<Duration> = Duration::from_millis(50)..Duration::from_millis(500);

pub(in crate::engine) struct Nodes(Vec<Node>);

struct Node {
    dialer: anyhow::Result<Dialer>,
    target: Target,
    connection: Mutex<Option<Connection>>,
}

impl Nodes {
    /// `None` if locks are kept in the upstream.
    pub fn of(shared: &Shared) -> Option<&Self> {
        let nodes = shared.lock_nodes.get_or_init(|| {
            let config = shared.lock().config.clone();
            // These servers are no part of the upstream, so they stay out of its metrics.
            let uncounted = Arc::<Metrics>::default();
            Self(config.locks.nodes.iter().map(|url| Node::new(url, &config.upstream, &uncounted)).collect())
        });
        Some(nodes).filter(|nodes| !nodes.0.is_empty())
    }

    /// Each server's reply, which is empty if it gave none in time.
    pub async fn ask(&self, command: &[&[u8]], patience: Duration, metrics: &Metrics) -> Vec<Bytes> {
        let patience = patience.clamp(PATIENCE.start, PATIENCE.end);
        let replies = join_all(self.0.iter().map(|node| timeout(patience, node.call(command)))).await;
        let judge = |(node, reply): (&Node, Result<io::Result<Bytes>, _>)| {
            reply.map_err(io::Error::from).flatten().unwrap_or_else(|error| {
                let node = node.target.endpoints[0].to_string();
                tracing::debug!(node, %error, "a lock node failed");
                metrics.guards.lock_node_errors.with_label_values(&[node]).inc();
                Bytes::new()
            })
        };
        self.0.iter().zip(replies).map(judge).collect()
    }
}

impl Node {
    fn new(url: &Url, upstream: &Upstream, metrics: &Arc<Metrics>) -> Self {
        let mut settings = Upstream { url: url.clone(), ..upstream.clone() };
        settings.tls.server_name = None;
        let target = Target { database: url.database, ..Target::new(url.endpoints.clone(), settings.credentials()) };
        Self { dialer: Dialer::new(&settings, metrics.clone()), target, connection: Mutex::new(None) }
    }

    /// A connection is put back only with its reply read, so one whose call was abandoned is closed.
    async fn call(&self, command: &[&[u8]]) -> io::Result<Bytes> {
        let mut kept = self.connection.lock().await;
        let mut connection = match kept.take().and_then(|mut it| it.is_quiet().then_some(it)) {
            Some(connection) => connection,
            None => {
                let dialer = self.dialer.as_ref().map_err(|error| io::Error::other(error.to_string()))?;
                dialer
                    .pinned(&self.target, Protocol::Resp2)
                    .await
                    .map_err(|error| io::Error::other(error.to_string()))?
            }
        };
        let reply = connection.call(command).await?;
        *kept = Some(connection);
        if resp::is_error(&reply) {
            Err(io::Error::other(resp::text(&reply).escape_ascii().to_string()))
        } else {
            Ok(reply)
        }
    }
}
