//! Commands that concern a whole Cluster: sent to every shard, with their replies made into one.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::{Client, Fail, Outcome};
use crate::command::Command;
use crate::resp::{self, Encode, OwnedRequest};
use crate::upstream::NodeId;

#[derive(Clone, Copy)]
enum Combine {
    /// All must succeed, and they say the same.
    Same,
    /// One success is enough.
    Any,
    /// Integers are added, also within arrays.
    Sum,
    /// Within arrays, the least integer counts.
    Least,
    Union,
}

/// How a command's replies combine, and whether replicas get it too. Redis replicates neither settings nor scripts.
fn plan(command: Command) -> Option<(Combine, bool)> {
    let subcommand = command.request.arg(1).to_ascii_lowercase();
    Some(match (command.spec.name, &subcommand[..]) {
        ("flushall" | "flushdb" | "save" | "bgsave" | "bgrewriteaof", _)
        | ("function", b"load" | b"delete" | b"flush" | b"restore")
        | ("client", b"pause" | b"unpause")
        | ("slowlog", b"reset")
        | ("memory", b"purge") => (Combine::Same, false),
        ("script", b"load" | b"flush")
        | ("config", b"set" | b"resetstat" | b"rewrite")
        | ("acl", b"setuser" | b"deluser" | b"load" | b"save") => (Combine::Same, true),
        ("script" | "function", b"kill") => (Combine::Any, false),
        ("script", b"exists") => (Combine::Least, false),
        ("dbsize", _) | ("slowlog", b"len") | ("pubsub", b"numsub" | b"shardnumsub" | b"numpat") => {
            (Combine::Sum, false)
        }
        ("pubsub", b"channels" | b"shardchannels") => (Combine::Union, false),
        _ => return None,
    })
}

impl Client {
    pub(super) async fn fan_out(&mut self, request: &OwnedRequest) -> Outcome {
        let command = Command::new(request.view());
        if matches!(command.spec.name, "shutdown" | "failover" | "replicaof" | "slaveof" | "module")
            && !command.request.is(1, "list")
        {
            return Self::refuse_on_cluster(command, "in front of a Cluster");
        }
        let Some((combine, with_replicas)) = plan(command) else { return self.route(request).await };
        let masters = self.engine().topology().masters();
        let replies = self.ask_all(&masters, request).await?;
        if with_replicas {
            for master in masters {
                let replicas: Vec<_> = self.engine().topology().replicas(master).collect();
                // A replica that is down does not hold up a command that every master has run.
                for replica in replicas {
                    if let Err(closed @ Fail::Closed(_)) = self.exchange(replica, request).await {
                        return Err(closed);
                    }
                }
            }
        }
        self.reply(combined(combine, &replies))
    }

    /// Sends nothing unless every node can be reached.
    pub(super) async fn ask_all(&mut self, nodes: &[NodeId], request: &OwnedRequest) -> Outcome<Vec<Bytes>> {
        for &node in nodes {
            self.pin(node).await?;
        }
        let mut replies = Vec::new();
        for &node in nodes {
            replies.push(self.exchange(node, request).await?);
        }
        Ok(replies)
    }
}

fn combined(combine: Combine, replies: &[Bytes]) -> Bytes {
    let mut out = Vec::new();
    match (combine, replies.iter().find(|reply| resp::is_error(reply))) {
        (Combine::Any, _) => {
            let rank = |reply: &&Bytes| (resp::is_error(reply), reply.starts_with(b"-NOTBUSY"));
            return replies.iter().min_by_key(rank).cloned().unwrap_or_default();
        }
        (_, Some(error)) => return error.clone(),
        (Combine::Same, None) => return replies[0].clone(),
        (Combine::Sum, None) => return fold_integers(replies, |a, b| a + b),
        (Combine::Least, None) => return fold_integers(replies, i64::min),
        (Combine::Union, None) => {
            let all: BTreeSet<_> = replies.iter().flat_map(|reply| resp::elements(reply)).collect();
            out.array(all.len());
            all.iter().for_each(|element| out.extend_from_slice(element));
        }
    }
    out.into()
}

/// Combines replies of one form: integers, or arrays whose other elements agree.
pub(super) fn fold_integers(replies: &[Bytes], fold: fn(i64, i64) -> i64) -> Bytes {
    let mut out = Vec::new();
    if let Some(total) = replies.iter().filter_map(|reply| resp::integer(reply)).reduce(fold) {
        out.header(b':', total);
        return out.into();
    }
    let mut others: Vec<_> = replies[1..].iter().map(|reply| resp::elements(reply)).collect();
    out.extend_from_slice(resp::head(&replies[0]));
    for element in resp::elements(&replies[0]) {
        let column: Vec<_> = others.iter_mut().filter_map(Iterator::next).filter_map(resp::integer).collect();
        match resp::integer(element) {
            Some(first) => _ = out.header(b':', column.into_iter().fold(first, fold)),
            None => out.extend_from_slice(element),
        }
    }
    out.into()
}
