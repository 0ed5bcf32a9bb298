//! The upstream's URL, which unlike a standard one may list several hosts.
//! No error quotes the text: in a malformed URL, any part may be the password.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use url::Host;

use super::Secret;

const REDIS_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

/// `redis[s]://[user[:password]@]host[:port][,...][/db]` or `redis[s]+sentinel://[...@]host[:port][,...]/name[/db]`.
///
/// `Display` leaves out the credentials. The user goes too, since `redis://password@host` is a common slip.
#[derive(Clone, PartialEq, Eq)]
pub struct Url {
    /// The server, seeds of a Cluster, or the sentinels. Never empty.
    pub endpoints: Vec<Endpoint>,
    pub tls: bool,
    /// The master's name, if the endpoints are sentinels.
    pub sentinel: Option<String>,
    pub database: u32,
    pub(super) user: Option<Vec<u8>>,
    pub(super) password: Option<Secret>,
}

/// Where a node listens.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Endpoint {
    /// A name or an IP address, without brackets.
    pub host: String,
    pub port: u16,
}

impl Default for Url {
    fn default() -> Self {
        let endpoints = vec![Endpoint { host: "127.0.0.1".into(), port: REDIS_PORT }];
        Self { endpoints, tls: false, sentinel: None, database: 0, user: None, password: None }
    }
}

impl FromStr for Url {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (scheme, rest) = text.trim().split_once("://").context("expected a URL such as redis://host:6379")?;
        let (tls, has_sentinels) = match scheme.to_ascii_lowercase().as_str() {
            "redis" | "valkey" => (false, false),
            "rediss" | "valkeys" => (true, false),
            "redis+sentinel" | "valkey+sentinel" => (false, true),
            "rediss+sentinel" | "valkeys+sentinel" => (true, true),
            _ => bail!("expected the scheme redis, rediss, redis+sentinel or rediss+sentinel"),
        };
        // Splitting at the last `@` lets a password hold `/`, `#`, `?` and `@` unescaped.
        let (credentials, location) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        ensure!(!location.contains(['?', '#']), "expected a URL without a query or a fragment");

        let mut parts = location.trim_end_matches('/').split('/');
        let default_port = if has_sentinels { SENTINEL_PORT } else { REDIS_PORT };
        let hosts = parts.next().unwrap_or_default().split(',');
        let endpoints = hosts.map(|host| Endpoint::parse(host.trim(), default_port)).collect::<Result<_>>()?;
        let sentinel = has_sentinels.then(|| master_name(parts.next())).transpose()?;
        let database = parts.next().map_or(Ok(0), str::parse).context("expected a database number after the `/`")?;
        ensure!(parts.next().is_none(), "expected nothing after the database number");

        let password = decode(password).as_deref().map(Secret::from);
        Ok(Self { endpoints, tls, sentinel, database, user: decode(user), password })
    }
}

fn master_name(segment: Option<&str>) -> Result<String> {
    let name = segment.and_then(decode).and_then(|name| String::from_utf8(name).ok());
    name.context("expected the master's name, as in redis+sentinel://host:26379/name")
}

fn decode(part: &str) -> Option<Vec<u8>> {
    (!part.is_empty()).then(|| percent_decode_str(part).collect())
}

impl Endpoint {
    pub(super) fn parse(text: &str, default_port: u16) -> Result<Self> {
        const EXPECTED: &str = "expected host[:port] in the URL, with a port from 1 to 65535 and IPv6 in brackets";
        let url = url::Url::parse(&format!("redis://{text}")).context(EXPECTED)?;
        let host = match url.host().context(EXPECTED)? {
            Host::Ipv6(address) => address.to_string(),
            host => host.to_string(),
        };
        let port = url.port().unwrap_or(default_port);
        ensure!(port != 0, EXPECTED);
        Ok(Self { host, port })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.tls { "rediss" } else { "redis" })?;
        f.write_str(if self.sentinel.is_some() { "+sentinel://" } else { "://" })?;
        f.write_str(&self.endpoints.iter().map(Endpoint::to_string).collect::<Vec<_>>().join(","))?;
        if let Some(name) = &self.sentinel {
            write!(f, "/{name}")?;
        }
        if self.database != 0 {
            write!(f, "/{}", self.database)?;
        }
        Ok(())
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
