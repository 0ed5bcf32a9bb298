//! What one sentinel knows of the master.

use std::io;
use std::net::IpAddr;
use std::str::FromStr;

use bytes::Bytes;

use crate::config::{self, Endpoint};
use crate::resp::{self, Encode};
use crate::upstream::{Connection, Dialer, Shard};

/// Sentinels ping each other every second.
const IN_TOUCH_MILLISECONDS: u64 = 2500;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    /// The master and its healthy replicas.
    pub shard: Shard,
    /// Rises with each failover.
    pub epoch: u64,
    /// Whether the sentinel hears from enough others to learn of any failover.
    pub in_touch: bool,
}

pub async fn ask(dialer: &Dialer, config: &config::Upstream, sentinel: &mut Connection) -> io::Result<Answer> {
    // In mid-failover, MASTER pairs the new epoch with the old address, and only GET-MASTER-ADDR-BY-NAME has the new
    // one. That address belongs to the epoch if the epoch is the same before and after.
    const QUESTIONS: [&str; 5] = ["MASTER", "GET-MASTER-ADDR-BY-NAME", "REPLICAS", "SENTINELS", "MASTER"];
    let name = config.url.sentinel.as_deref().unwrap_or_default();
    let exchange = async {
        loop {
            for question in QUESTIONS {
                sentinel.output.tail().command(&[b"SENTINEL", question.as_bytes(), name.as_bytes()]);
            }
            std::future::poll_fn(|cx| sentinel.poll_write(cx)).await?;
            let mut replies: [Bytes; QUESTIONS.len()] = Default::default();
            for reply in &mut replies {
                *reply = sentinel.receive().await?;
            }
            let [before, address, replicas, others, master] = &replies;
            if let Some(error) = [master, address].into_iter().find(|reply| resp::is_error(reply)) {
                return Err(refusal(error, config));
            }
            if field::<u64>(before, "config-epoch") == field(master, "config-epoch") {
                let answer = Answer::read(master, address, replicas, others);
                return answer.ok_or_else(|| io::Error::other("the sentinel's reply names no master"));
            }
        }
    };
    dialer.in_time(exchange).await
}

/// Explains a sentinel's error. One about an unknown command is not quoted, since it repeats the arguments.
pub(super) fn refusal(reply: &[u8], config: &config::Upstream) -> io::Error {
    let (text, name) = (resp::text(reply), config.url.sentinel.as_deref().unwrap_or_default());
    let quoted = text.escape_ascii();
    io::Error::other(if text.starts_with(b"ERR No such master") {
        format!("the sentinel knows no master named {name:?}")
    } else if text.starts_with(b"ERR unknown command") {
        "the server is not a sentinel".into()
    } else if [&b"NOAUTH"[..], b"WRONGPASS", b"ERR AUTH"].iter().any(|code| text.starts_with(code)) {
        format!("the sentinel refused the login, check `upstream.sentinel_password`: {quoted}")
    } else {
        format!("the sentinel answered: {quoted}")
    })
}

impl Answer {
    pub(super) fn read(master: &[u8], address: &[u8], replicas: &[u8], others: &[u8]) -> Option<Self> {
        let mut address = resp::elements(address);
        let address = Endpoint { host: parse(address.next()?)?, port: parse(address.next()?)? };
        let mut replicas: Vec<_> = resp::elements(replicas)
            .filter(|replica| follows(replica, &address) == Some(true))
            .filter_map(|replica| Some(Endpoint { host: field(replica, "ip")?, port: field(replica, "port")? }))
            .filter(|replica| *replica != address)
            .collect();
        replicas.sort();
        let is_heard =
            |other: &&[u8]| field(other, "last-ok-ping-reply").is_some_and(|ms: u64| ms < IN_TOUCH_MILLISECONDS);
        let heard = 1 + resp::elements(others).filter(is_heard).count();
        let known = 1 + field::<usize>(master, "num-other-sentinels")?;
        Some(Self {
            shard: Shard { master: address, replicas, slots: Vec::new() },
            epoch: field(master, "config-epoch")?,
            in_touch: 2 * heard > known && heard >= field(master, "quorum")?,
        })
    }
}

/// Whether a replica is up, and connected to this master rather than a deposed one.
fn follows(replica: &[u8], master: &Endpoint) -> Option<bool> {
    let text = |name| field::<String>(replica, name);
    let is_down = text("flags")?.split(',').any(|flag| matches!(flag, "s_down" | "o_down" | "disconnected"));
    // A name and an address may well be the same host.
    let is_address = |host: &str| host.parse::<IpAddr>().is_ok();
    let host = text("master-host")?;
    let is_same_host = host == master.host || is_address(&host) != is_address(&master.host);
    let is_linked = text("role-reported")? == "slave" && text("master-link-status")? == "ok";
    Some(!is_down && is_linked && is_same_host && field(replica, "master-port") == Some(master.port))
}

fn field<T: FromStr>(record: &[u8], name: &str) -> Option<T> {
    parse(resp::field(record, name)?)
}

fn parse<T: FromStr>(frame: &[u8]) -> Option<T> {
    str::from_utf8(resp::text(frame)).ok()?.parse().ok()
}
