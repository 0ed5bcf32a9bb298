//! Connections to Redis, and which node holds what.

pub mod cluster;
mod connection;
mod dial;
mod pipeline;
mod pool;
pub mod sentinel;
mod tls;
mod topology;

pub use connection::{Connection, Stream, poll_append};
pub use dial::{DialError, Dialer, Login, Server, Target};
pub use pipeline::Pipeline;
pub use pool::{Pool, PoolKey};
pub use tls::Tls;
pub use topology::{Change, Layout, Node, NodeId, NodeRef, Redirect, SLOTS, Shard, Topology, slot_of, tag_for};
