//! Where settings come from: the file, variables and flags, merged in that order.
//! Each source is first read alone, so that an error names the one at fault.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use anyhow::{Context, Result, anyhow, ensure};
use config::{ConfigError, File, FileFormat, Value};

use super::Config;

const PREFIX: &str = "NEARCACHE_";
const SECTIONS: [&str; 12] = [
    "database", "journal", "sync", "locks", "warm", "shutdown", "listen", "admin", "upstream", "cache", "limits", "log",
];
/// Keys whose variables are comma-separated. Any other value stays whole, as a password must.
const LISTS: [&str; 3] = ["locks.nodes", "warm.keys", "listen.addresses"];

/// The command-line flags that every subcommand takes.
#[derive(Clone, Default, clap::Args)]
pub struct Flags {
    /// Read settings from this TOML file
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Accept clients on HOST:PORT or unix:PATH; may be repeated [default: 127.0.0.1:6380]
    #[arg(long, global = true, value_name = "ADDR")]
    pub listen: Vec<String>,
    /// The Redis to proxy [default: redis://127.0.0.1:6379]
    // Left as text, because clap quotes a value that it fails to parse.
    #[arg(long, global = true, value_name = "URL")]
    pub upstream: Option<String>,
    /// Serve /metrics, /healthz and /readyz on HOST:PORT [default: 127.0.0.1:9380]
    #[arg(long, global = true, value_name = "ADDR")]
    pub admin: Option<String>,
    /// Threads that serve clients [default: the CPU quota, at most 4]
    #[arg(long, global = true, value_name = "N")]
    pub workers: Option<usize>,
}

impl fmt::Debug for Flags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Flags")
            .field("config", &self.config)
            .field("listen", &self.listen)
            .field("upstream", &self.upstream.as_ref().map(|_| "[redacted]"))
            .field("admin", &self.admin)
            .field("workers", &self.workers)
            .finish()
    }
}

/// One key set by a variable or a flag.
struct Override {
    /// The variable or flag, as the operator wrote it.
    origin: String,
    key: String,
    value: Value,
}

impl Override {
    fn check(&self) -> Result<Config, ConfigError> {
        config::Config::builder().set_override(&self.key, self.value.clone())?.build()?.try_deserialize()
    }
}

pub(super) fn merge(flags: &Flags, env: impl IntoIterator<Item = (String, String)>) -> Result<Config> {
    let mut builder = config::Config::builder();
    if let Some(path) = &flags.config {
        builder = builder.add_source(from_file(path).with_context(|| path.display().to_string())?);
    }
    for setting in from_variables(env)?.into_iter().chain(from_flags(flags)) {
        setting.check().context(setting.origin)?;
        builder = builder.set_override(setting.key, setting.value)?;
    }
    // Unannounced writes show only when an entry ends, so entries end sooner.
    if builder.build_cloned()?.get_string("cache.coherence").is_ok_and(|coherence| coherence == "pubsub") {
        builder = builder.set_default("cache.max_age", "5s")?;
    }
    Ok(builder.build()?.try_deserialize()?)
}

fn from_file(path: &Path) -> Result<config::Config> {
    let source = File::from_str(&fs::read_to_string(path)?, FileFormat::Toml);
    let file = config::Config::builder().add_source(source).build().map_err(without_excerpt)?;
    for section in SECTIONS {
        // serde's own message would quote the value, as in `upstream = "redis://:password@host"`.
        ensure!(file.get_string(section).is_err(), "`{section}` is a section: put its keys under [{section}]");
    }
    ensure!(file.get_table("rule").is_err(), "start each rule with [[rule]], in double brackets");
    file.clone().try_deserialize::<Config>()?;
    Ok(file)
}

/// A syntax error quotes its line behind a `|` gutter, and that line may hold a password.
fn without_excerpt(error: ConfigError) -> anyhow::Error {
    let text = error.to_string();
    let prose: Vec<_> = text.lines().filter(|line| !line.contains(" |")).collect();
    anyhow!(prose.join(": "))
}

fn from_variables(env: impl IntoIterator<Item = (String, String)>) -> Result<Vec<Override>> {
    let mut overrides = Vec::new();
    for (name, text) in BTreeMap::from_iter(env) {
        let Some(path) = name.strip_prefix(PREFIX).filter(|_| !is_service_link(&name, &text)) else { continue };
        let key = path.to_ascii_lowercase().replace("__", ".");
        let first_word = key.split(['.', '_']).next().unwrap_or_default();
        ensure!(first_word != "rule", "{name}: rules can be set only in the file");
        if key != "workers" && !key.contains('.') {
            let section = first_word.to_ascii_uppercase();
            ensure!(!SECTIONS.contains(&first_word), "{name}: write {PREFIX}{section}__KEY, with two underscores");
            continue;
        }
        let value = if LISTS.contains(&key.as_str()) {
            text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect::<Vec<_>>().into()
        } else {
            text.into()
        };
        overrides.push(Override { origin: name, key, value });
    }
    Ok(overrides)
}

/// Whether Kubernetes could have derived this variable from a Service. No key may be named like one of these.
fn is_service_link(name: &str, value: &str) -> bool {
    let is_socket = ["tcp://", "udp://", "sctp://"].iter().any(|scheme| value.starts_with(scheme));
    (name.ends_with("_PORT") && is_socket)
        || ["_SERVICE_HOST", "_SERVICE_PORT"].iter().any(|part| name.contains(part))
        || name.split("_PORT_").skip(1).any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

fn from_flags(flags: &Flags) -> impl Iterator<Item = Override> {
    [
        ("--listen", "listen.addresses", (!flags.listen.is_empty()).then(|| Value::from(flags.listen.clone()))),
        ("--upstream", "upstream.url", flags.upstream.clone().map(Value::from)),
        ("--admin", "admin.address", flags.admin.clone().map(Value::from)),
        ("--workers", "workers", flags.workers.map(|count| Value::from(count as u64))),
    ]
    .into_iter()
    .filter_map(|(flag, key, value)| Some(Override { origin: flag.into(), key: key.into(), value: value? }))
}
