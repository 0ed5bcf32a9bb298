//! Who may see key names: a caller on this machine who also asked for this machine, as through `kubectl port-forward`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use axum::http::HeaderMap;
use axum::http::header::HOST;
use axum::http::uri::Authority;

/// A proxy on this machine that sets one of these is relaying someone else.
const RELAYED: [&str; 4] = ["forwarded", "x-forwarded-for", "x-real-ip", "via"];

/// The Host header keeps out a web page whose own name has been pointed at 127.0.0.1.
pub fn is_local(peer: IpAddr, headers: &HeaderMap) -> bool {
    let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let names_this_machine = |host: Authority| {
        host.host().eq_ignore_ascii_case("localhost") || host.host().trim_matches(['[', ']']).parse().is_ok_and(is_home)
    };
    is_home(peer) && host.is_some_and(names_this_machine) && !RELAYED.iter().any(|&name| headers.contains_key(name))
}

/// Not all of 127.0.0.0/8: a service mesh may deliver outside traffic from another address in it.
fn is_home(address: IpAddr) -> bool {
    [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)].contains(&address.to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(peer: &str, host: &str) -> bool {
        is_local(peer.parse().unwrap(), &HeaderMap::from_iter([(HOST, host.parse().unwrap())]))
    }

    #[test]
    fn both_the_peer_and_the_host_must_be_this_machine() {
        for peer in ["127.0.0.1", "::1", "::ffff:127.0.0.1"] {
            for host in ["localhost", "LOCALHOST:9380", "127.0.0.1:1", "[::1]:9380"] {
                assert!(judge(peer, host), "{peer} {host}");
            }
            for host in ["", "example.com", "localhost.example.com", "127.0.0.1.example.com", "localhost@example.com"] {
                assert!(!judge(peer, host), "{peer} {host}");
            }
            assert!(!is_local(peer.parse().unwrap(), &HeaderMap::new()));
        }
        for peer in ["192.0.2.1", "127.0.0.6", "2001:db8::1"] {
            assert!(!judge(peer, "localhost"), "{peer}");
        }
    }
}
