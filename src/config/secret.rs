//! Passwords, and the credentials made of them.
//! Nothing here prints a password, in `Debug` or in an error.

use std::hash::{Hash, Hasher};
use std::path::Path;
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
use secrecy::{ExposeSecret, SecretSlice};
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use subtle::ConstantTimeEq;

/// A password. Equality takes the same time wherever two of one length differ.
#[derive(Clone)]
pub struct Secret(SecretSlice<u8>);

/// What AUTH is given. Without a user, Redis assumes `default`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Credentials {
    pub user: Option<Vec<u8>>,
    pub password: Secret,
}

impl Credentials {
    /// The arguments of the AUTH that presents them.
    pub fn command(&self) -> Vec<&[u8]> {
        [Some(&b"AUTH"[..]), self.user.as_deref(), Some(self.password.expose())].into_iter().flatten().collect()
    }
}

impl Secret {
    pub fn expose(&self) -> &[u8] {
        self.0.expose_secret()
    }
}

impl From<&[u8]> for Secret {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.to_vec().into())
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.expose().ct_eq(other.expose()).into()
    }
}

impl Eq for Secret {}

impl Hash for Secret {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.expose().hash(state);
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[redacted]")
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Asking for a string would turn an unquoted 1.50 into the password "1.5".
        match config::Value::deserialize(deserializer)?.kind {
            config::ValueKind::String(text) if !text.is_empty() => Ok(text.as_bytes().into()),
            _ => Err(D::Error::custom("expected a quoted, non-empty password")),
        }
    }
}

/// Sets `password` from `file`, if the key `file_key` names one. `rival` is the other way to give that password.
pub(super) fn read(password: &mut Option<Secret>, file: Option<&Path>, file_key: &str, rival: &str) -> Result<()> {
    let Some(path) = file else { return Ok(()) };
    ensure!(password.is_none(), "give either {rival} or `{file_key}`, not both");
    let content = fs::read(path).with_context(|| format!("`{file_key}`: cannot read {}", path.display()))?;
    let line = content.strip_suffix(b"\r\n").or(content.strip_suffix(b"\n")).unwrap_or(&content);
    ensure!(!line.is_empty(), "`{file_key}`: {} is empty", path.display());
    *password = Some(line.into());
    Ok(())
}
