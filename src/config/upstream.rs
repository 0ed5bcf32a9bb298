//! `[upstream]`: the Redis behind the sidecar, and how to reach it.
//! Its credentials serve the clients that send no AUTH of their own.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::value::{self, HOUR, MILLISECOND};
use super::{Credentials, Secret, Url, secret};

/// The server, Cluster or Sentinel group to proxy.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Upstream {
    #[serde(deserialize_with = "value::parsed")]
    pub url: Url,
    /// Holds the password, in place of one in the URL.
    pub password_file: Option<PathBuf>,
    /// The user on the sentinels. The URL's credentials are for the data nodes alone.
    pub sentinel_username: Option<String>,
    /// After loading, this holds the content of `sentinel_password_file` too.
    pub sentinel_password: Option<Secret>,
    pub sentinel_password_file: Option<PathBuf>,
    /// How long one attempt to connect may take.
    #[serde(deserialize_with = "value::duration")]
    pub connect_timeout: Duration,
    /// A link that owes replies and stays silent this long is closed.
    #[serde(deserialize_with = "value::duration")]
    pub timeout: Duration,
    /// After a node has owed replies for this long, its commands fail at once. Zero turns this off.
    #[serde(deserialize_with = "value::duration")]
    pub breaker: Duration,
    pub tls: Tls,
}

/// `[upstream.tls]`, for a `rediss` URL.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tls {
    /// PEM roots to trust, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// The PEM client certificate, which comes with `key_file`.
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    /// The name that the server's certificate must bear, in place of the host's.
    pub server_name: Option<String>,
    /// Whether the server's certificate is checked.
    pub verify: bool,
}

impl Default for Upstream {
    fn default() -> Self {
        Self {
            url: Url::default(),
            password_file: None,
            sentinel_username: None,
            sentinel_password: None,
            sentinel_password_file: None,
            connect_timeout: Duration::from_secs(2),
            timeout: Duration::from_secs(10),
            breaker: Duration::ZERO,
            tls: Tls::default(),
        }
    }
}

impl Default for Tls {
    fn default() -> Self {
        Self { ca_file: None, cert_file: None, key_file: None, server_name: None, verify: true }
    }
}

impl Upstream {
    /// The sidecar's own credentials on the data nodes.
    pub fn credentials(&self) -> Option<Credentials> {
        let Url { user, password, .. } = &self.url;
        // Redis accepts any password, even an empty one, for a `nopass` user.
        let password = password.clone().or_else(|| user.as_ref().map(|_| Secret::from(&b""[..])))?;
        Some(Credentials { user: user.clone(), password })
    }

    /// The sidecar's credentials on the sentinels.
    pub fn sentinel_credentials(&self) -> Option<Credentials> {
        let password = self.sentinel_password.clone()?;
        Some(Credentials { user: self.sentinel_username.clone().map(String::into_bytes), password })
    }

    pub(super) fn read_passwords(&mut self) -> Result<()> {
        let file = self.password_file.as_deref();
        secret::read(&mut self.url.password, file, "upstream.password_file", "a password in `upstream.url`")?;
        let file = self.sentinel_password_file.as_deref();
        let rival = "`upstream.sentinel_password`";
        secret::read(&mut self.sentinel_password, file, "upstream.sentinel_password_file", rival)
    }

    pub(super) fn check(&self) -> Result<()> {
        ensure!(
            self.sentinel_username.is_none() || self.sentinel_password.is_some(),
            "`upstream.sentinel_username` needs `upstream.sentinel_password` or `upstream.sentinel_password_file`"
        );
        ensure!(
            self.tls.cert_file.is_some() == self.tls.key_file.is_some(),
            "give both `upstream.tls.cert_file` and `upstream.tls.key_file`, or neither"
        );
        ensure!(
            self.url.tls || self.tls == Tls::default(),
            "`upstream.tls` is set, but `upstream.url` would connect without TLS: use rediss://"
        );
        let is_sooner = self.breaker < self.timeout;
        ensure!(is_sooner || self.breaker.is_zero(), "`upstream.breaker` must be shorter than `upstream.timeout`");
        value::duration_within("upstream.connect_timeout", self.connect_timeout, MILLISECOND..=HOUR)?;
        value::duration_within("upstream.timeout", self.timeout, MILLISECOND..=HOUR)
    }
}
