//! What the sidecar says it is: one server, or with `listen.mode = "cluster"` one node that owns every slot.
//! No reply names another node, so no client goes past the sidecar.

use std::net::{Ipv4Addr, SocketAddr};

use super::{Client, Fail, Outcome};
use crate::command::Command;
use crate::config::Mode;
use crate::resp::{self, Encode, OK, OwnedRequest, Request, Shape};
use crate::upstream::{SLOTS, slot_of};

const NODE_ID: &str = "6e65617263616368650000000000000000000000";
const LAST_SLOT: usize = SLOTS - 1;

impl Client {
    /// Returns whether it answered the request.
    pub(super) async fn facade(&mut self, request: &OwnedRequest) -> Outcome<bool> {
        let command = Command::new(request.view());
        let reply = match (command.spec.name, self.config.listen.mode) {
            _ if !command.has_valid_arity() => return Ok(false),
            ("cluster" | "asking" | "readonly" | "readwrite", Mode::Standalone) => {
                return Err(Fail::error("ERR This instance has cluster support disabled"));
            }
            // The one node serves every slot in any case.
            ("asking" | "readonly" | "readwrite", Mode::Cluster) => OK.to_vec(),
            ("cluster", Mode::Cluster) => {
                self.session.protocol.render(&self.describe_cluster(command.request)?, Shape::Plain)
            }
            ("info", mode) => rewrite_info(&Fail::check(self.exchange(self.home(), request).await?)?, mode),
            ("role", _) => {
                let role = Fail::check(self.exchange(self.home(), request).await?)?;
                let mut reply = b"*3\r\n".to_vec();
                resp::elements(&role).take(2).for_each(|element| reply.extend_from_slice(element));
                reply.array(0);
                if role.starts_with(b"*3\r\n") { reply } else { role.to_vec() }
            }
            _ => return Ok(false),
        };
        self.reply(reply).map(|()| true)
    }

    /// In RESP3.
    fn describe_cluster(&self, request: Request) -> Outcome<Vec<u8>> {
        let address = self.arrival.address.unwrap_or(SocketAddr::from((Ipv4Addr::LOCALHOST, 0)));
        let (host, port, mut out) = (address.ip().to_canonical().to_string(), address.port(), Vec::new());
        match (&request.arg(1).to_ascii_lowercase()[..], request.count()) {
            (b"slots", 2) => {
                out.array(1).array(3).header(b':', 0).header(b':', LAST_SLOT);
                out.array(4).bulk(host.as_bytes()).header(b':', port).bulk(NODE_ID.as_bytes()).header(b'%', 0);
            }
            (b"shards", 2) => {
                out.array(1).header(b'%', 2).bulk(b"slots").array(2).header(b':', 0).header(b':', LAST_SLOT);
                out.bulk(b"nodes").array(1).header(b'%', 7).bulk(b"id").bulk(NODE_ID.as_bytes());
                out.bulk(b"port").header(b':', port).bulk(b"ip").bulk(host.as_bytes());
                out.bulk(b"endpoint").bulk(host.as_bytes()).bulk(b"role").bulk(b"master");
                out.bulk(b"replication-offset").header(b':', 0).bulk(b"health").bulk(b"online");
            }
            (b"nodes", 2) => {
                out.verbatim(
                    format!("{NODE_ID} {host}:{port}@0 myself,master - 0 0 1 connected 0-{LAST_SLOT}\n").as_bytes(),
                );
            }
            (b"info", 2) => {
                let fields = [
                    ("slots_assigned", SLOTS),
                    ("slots_ok", SLOTS),
                    ("slots_pfail", 0),
                    ("slots_fail", 0),
                    ("known_nodes", 1),
                    ("size", 1),
                    ("current_epoch", 1),
                    ("my_epoch", 1),
                ];
                let lines = fields.map(|(name, value)| format!("cluster_{name}:{value}\r\n")).concat();
                out.verbatim(format!("cluster_state:ok\r\n{lines}").as_bytes());
            }
            (b"myid" | b"myshardid", 2) => _ = out.bulk(NODE_ID.as_bytes()),
            (b"keyslot", 3) => _ = out.header(b':', slot_of(request.arg(2))),
            (b"replicas" | b"slaves", 3) | (b"links", 2) => _ = out.array(0),
            (other, _) => {
                return Err(Fail::error(format!("ERR nearcache: CLUSTER {} is not supported", other.escape_ascii())));
            }
        }
        Ok(out)
    }
}

fn rewrite_info(reply: &[u8], mode: Mode) -> Vec<u8> {
    let (name, enabled) = if mode == Mode::Cluster { ("cluster", "1") } else { ("standalone", "0") };
    let mut text = Vec::new();
    for line in resp::text(reply).split_inclusive(|&byte| byte == b'\n') {
        let field = line.split(|&byte| byte == b':').next().unwrap_or_default();
        match field {
            b"redis_mode" | b"server_mode" => text.extend([field, b":", name.as_bytes(), b"\r\n"].concat()),
            b"cluster_enabled" => text.extend([field, b":", enabled.as_bytes(), b"\r\n"].concat()),
            b"connected_slaves" => text.extend(b"connected_slaves:0\r\n"),
            [b's', b'l', b'a', b'v', b'e', b'0'..=b'9', ..] => {}
            _ => text.extend_from_slice(line),
        }
    }
    let mut out = Vec::new();
    _ = if reply[0] == b'=' { out.verbatim(&text) } else { out.bulk(&text) };
    out
}
