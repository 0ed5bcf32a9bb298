//! Loopback ports that no parallel test, and no other run of the suite, can take.
//! A port stays reserved while its server is down, so a restart finds it free.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use socket2::{Domain, Socket, Type};

/// Below the ephemeral ranges, so the kernel never gives one of these to an outgoing connection.
const PORTS: Range<u16> = 15_000..30_000;

pub struct Port {
    address: SocketAddr,
    /// The UDP port of the same number is a lock across processes that leaves the TCP port free to bind.
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        (0..1000).find_map(|_| Self::claim(Ipv4Addr::LOCALHOST, fastrand::u16(PORTS))).expect("a free loopback port")
    }

    /// The same number on a second loopback address. Linux only.
    pub fn on_second_address(&self) -> Self {
        Self::claim(Ipv4Addr::new(127, 0, 0, 2), self.number()).expect("the port is free on 127.0.0.2")
    }

    fn claim(host: Ipv4Addr, number: u16) -> Option<Self> {
        let address = SocketAddr::from((host, number));
        let lock = UdpSocket::bind(address).ok()?;
        // The probe never listens: a copy inherited by another thread's fork must not block the real server.
        let probe = Socket::new(Domain::IPV4, Type::STREAM, None).ok()?;
        probe.set_reuse_address(true).ok()?;
        probe.bind(&address.into()).ok()?;
        Some(Self { address, _lock: lock })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn number(&self) -> u16 {
        self.address.port()
    }

    pub fn url(&self) -> String {
        format!("redis://{self}")
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}
