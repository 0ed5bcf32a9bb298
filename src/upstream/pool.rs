//! Pinned connections that no client holds, and on which no client left any state.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Connection, Login, NodeRef};
use crate::clock::Time;
use crate::resp::Protocol;

const MAX_IDLE: usize = 64;
const IDLE_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolKey {
    pub node: NodeRef,
    /// `None` for a connection that only ever judges AUTH.
    pub login: Option<Login>,
    pub protocol: Protocol,
}

/// The longest idle comes first.
#[derive(Default)]
pub struct Pool(VecDeque<(PoolKey, Connection, Time)>);

impl Pool {
    pub fn take(&mut self, key: &PoolKey) -> Option<Connection> {
        loop {
            let position = self.0.iter().rposition(|(idle, ..)| idle == key)?;
            let (_, mut connection, _) = self.0.remove(position)?;
            if connection.is_quiet() {
                return Some(connection);
            }
        }
    }

    pub fn put(&mut self, key: PoolKey, mut connection: Connection, now: Time) {
        if self.0.len() == MAX_IDLE {
            self.0.pop_front();
        }
        // Polling it once also makes the socket forget its last client's task.
        if connection.is_quiet() {
            self.0.push_back((key, connection, now));
        }
    }

    pub fn expire(&mut self, now: Time) {
        self.0.retain(|&(.., since)| now < since + IDLE_TIME);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
