//! The commands that an origin sends under the sidecar's own credentials.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use bytes::Bytes;

use crate::engine::{Handle, Shared};
use crate::resp::{self, OwnedRequest};

/// The connection broke, so the command may or may not have run.
#[derive(Debug)]
pub struct Unanswered;

impl std::fmt::Display for Unanswered {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the connection broke before the answer came")
    }
}

impl std::error::Error for Unanswered {}

/// An error reply as an error.
pub fn refusal(reply: &[u8]) -> anyhow::Error {
    let text = String::from_utf8_lossy(resp::text(reply));
    anyhow!("{}", text.trim_start_matches("ERR nearcache: "))
}

#[derive(Clone)]
pub struct Redis(pub Arc<Shared>);

impl Redis {
    /// The name of something that the whole group shares. All such keys are in one slot.
    pub fn key(&self, name: &str) -> Vec<u8> {
        format!("nearcache:{{{}}}:{name}", self.0.lock().config().sync.group).into()
    }

    pub async fn handle(&self) -> Result<Handle> {
        let login = self.0.lock().own_login();
        let mut handle = Handle::own(self.0.clone(), &login).map_err(|reply| refusal(&reply))?;
        handle.settled().await.map_err(|_| Unanswered)?;
        Ok(handle)
    }

    /// The replies are in RESP2, and none is an error.
    pub async fn pipeline(&self, requests: &[OwnedRequest]) -> Result<Vec<Bytes>> {
        let replies = self.handle().await?.ask_all(requests).await.map_err(|_| Unanswered)?;
        replies.iter().find(|reply| resp::is_error(reply)).map(|reply| refusal(reply)).map_or(Ok(replies), Err)
    }

    pub async fn call(&self, args: &[&[u8]]) -> Result<Bytes> {
        Ok(self.pipeline(&[OwnedRequest::of(args)]).await?.remove(0))
    }

    pub async fn eval(&self, script: &str, keys: &[&[u8]], args: &[&[u8]]) -> Result<Bytes> {
        let count = keys.len().to_string();
        self.call(&[&[b"EVAL", script.as_bytes(), count.as_bytes()], keys, args].concat()).await
    }
}
