//! `[listen]` and `[admin]`: where the sidecar accepts connections, and from whom.
//! Both default to loopback.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::{Secret, secret, value};

/// The listeners for clients.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Listen {
    pub addresses: Vec<Address>,
    pub mode: Mode,
    /// What clients must give to AUTH. After loading, this holds the content of `password_file` too.
    pub password: Option<Secret>,
    pub password_file: Option<PathBuf>,
    /// Admits clients that send no AUTH on a listener beyond loopback, where they act with the upstream's credentials.
    pub allow_anonymous: bool,
    /// The interval at which a worker looks at its sockets while many clients with time to spare keep it busy.
    #[serde(deserialize_with = "value::duration")]
    pub gather: Duration,
}

/// What kind of server clients see.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(variant_identifier, rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Standalone,
    /// One node that owns every slot, for cluster clients.
    Cluster,
}

/// `host:port` or `unix:/path`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

/// The HTTP listener for /metrics, /healthz and /readyz.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Admin {
    #[serde(deserialize_with = "socket_address")]
    pub address: SocketAddr,
}

impl Default for Listen {
    fn default() -> Self {
        Self {
            addresses: vec![Address::Tcp((Ipv4Addr::LOCALHOST, 6380).into())],
            mode: Mode::default(),
            password: None,
            password_file: None,
            allow_anonymous: false,
            gather: Duration::from_micros(100),
        }
    }
}

impl Default for Admin {
    fn default() -> Self {
        Self { address: (Ipv4Addr::LOCALHOST, 9380).into() }
    }
}

impl Listen {
    pub(super) fn read_password(&mut self) -> Result<()> {
        secret::read(&mut self.password, self.password_file.as_deref(), "listen.password_file", "`listen.password`")
    }

    pub(super) fn check(&self) -> Result<()> {
        value::duration_within("listen.gather", self.gather, Duration::ZERO..=value::MILLISECOND)?;
        ensure!(!self.addresses.is_empty(), "`listen.addresses` needs at least one address");
        Ok(())
    }
}

impl FromStr for Address {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some(path) = text.strip_prefix("unix:") else {
            return resolve(text).map(Self::Tcp).context("expected an address such as 127.0.0.1:6380 or unix:/path");
        };
        ensure!(!path.is_empty(), "expected a path after unix:");
        Ok(Self::Unix(path.into()))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

impl<'de> Deserialize<'de> for Address {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        value::parsed(deserializer)
    }
}

fn socket_address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SocketAddr, D::Error> {
    resolve(&String::deserialize(deserializer)?)
        .ok_or_else(|| D::Error::custom("expected an address such as 127.0.0.1:9380"))
}

/// IPv4 sorts first, so `localhost` is 127.0.0.1 whatever the resolver's order.
fn resolve(text: &str) -> Option<SocketAddr> {
    text.to_socket_addrs().ok()?.min()
}
