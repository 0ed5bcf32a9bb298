//! Loads the settings again on SIGHUP, or when a file that they come from has changed.

use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::Signal;
use tracing::{error, info, warn};

use crate::config::{Config, Flags};
use crate::engine::Shared;

/// Comparing contents sees through a swapped symlink, which is how Kubernetes updates a ConfigMap or a Secret.
const POLL: Duration = Duration::from_millis(500);

/// The contents of the files, each `None` if it can't be read.
pub type Contents = Vec<Option<Vec<u8>>>;

pub fn contents(flags: &Flags, config: &Config) -> Contents {
    // Reading a pipe, as with `--config <(...)`, would find it empty or wait for ever.
    flags.config.iter().chain(config.files()).map(|path| path.is_file().then(|| std::fs::read(path).ok())?).collect()
}

/// `loaded` is what the files held when the settings were read.
pub async fn watch(shared: Arc<Shared>, flags: Flags, mut hangup: Signal, mut loaded: Contents) {
    let mut seen = loaded.clone();
    let may_be_empty = loaded.first().is_some_and(|file| file.as_ref().is_some_and(Vec::is_empty));
    shared.metrics.config_valid.set(1);
    loop {
        let is_signalled = tokio::time::timeout(POLL, hangup.recv()).await.is_ok();
        let running = shared.lock().config().clone();
        let before = std::mem::replace(&mut seen, contents(&flags, &running));
        // A file that is being written looks different the next time.
        if !is_signalled && (seen == loaded || seen != before) {
            continue;
        }
        loaded = seen.clone();
        let outcome = load(&flags, &running, may_be_empty).and_then(|config| shared.reload(config));
        match &outcome {
            Ok(()) => info!("reloaded the settings"),
            Err(cause) => error!("keeping the old settings: {cause:#}"),
        }
        shared.metrics.config_valid.set(outcome.is_ok().into());
        shared.metrics.config_reloads.with_label_values(&[if outcome.is_ok() { "ok" } else { "error" }]).inc();
    }
}

fn load(flags: &Flags, running: &Config, may_be_empty: bool) -> anyhow::Result<Config> {
    if let Some(path) = &flags.config {
        anyhow::ensure!(path.is_file(), "{} is not a file that can be read again", path.display());
        // A failed export leaves such a file, and the defaults would drop every rule and `listen.password`.
        let is_emptied = !may_be_empty && path.metadata()?.len() == 0;
        anyhow::ensure!(!is_emptied, "{} is empty: to return to the defaults, leave a comment in it", path.display());
    }
    let mut config = Config::from_process(flags)?;
    for key in config.keep_fixed(running) {
        warn!("`{key}` changes only at a restart");
    }
    Ok(config)
}
