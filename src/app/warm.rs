//! The warm start: the keys that the settings list, and those that were hot in the previous run.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};
use tracing::{info, warn};

use crate::engine::{self, Shared};
use crate::resp::{self, Protocol};

/// The first line of `warm.file`. Each further line is a key's name, percent-encoded.
const HEADER: &str = "nearcache hot keys 1";
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b' ');
const SAVE_EVERY: Duration = Duration::from_secs(30);
const RETRY_EVERY: Duration = Duration::from_millis(100);

/// Returns within `warm.timeout`, whatever the upstream does.
pub async fn start(shared: &Arc<Shared>) {
    let (config, login) = {
        let engine = shared.lock();
        (engine.config().clone(), engine.own_login())
    };
    let mut keys: Vec<Bytes> = config.warm.keys.iter().map(|key| key.clone().into()).collect();
    match config.warm.file.as_deref().map(load) {
        Some(Ok(saved)) => keys.extend(saved),
        Some(Err(error)) if error.kind() != ErrorKind::NotFound => warn!(%error, "cannot read warm.file"),
        _ => {}
    }
    if keys.is_empty() {
        return;
    }
    let mut cause = Bytes::from_static(b"-the keys took too long\r\n");
    let attempts = async {
        loop {
            match engine::warm(shared, &login, &[Protocol::Resp2, Protocol::Resp3], &keys).await {
                Ok(count) => return count,
                Err(reply) => cause = reply,
            }
            tokio::time::sleep(RETRY_EVERY).await;
        }
    };
    match tokio::time::timeout(config.warm.timeout, attempts).await {
        Ok(keys) => info!(keys, "warmed the local tier"),
        Err(_) => warn!(cause = %resp::text(&cause).escape_ascii(), "serving before the warm start has finished"),
    }
}

fn load(path: &Path) -> io::Result<Vec<Bytes>> {
    let text = std::fs::read_to_string(path)?;
    let mut lines = text.lines();
    if lines.next() != Some(HEADER) {
        return Err(io::Error::other(format!("its first line is not `{HEADER}`, so it is neither used nor replaced")));
    }
    Ok(lines.map(|line| percent_decode(line.as_bytes()).collect()).collect())
}

pub async fn keep_saving(shared: Arc<Shared>) {
    loop {
        tokio::time::sleep(SAVE_EVERY).await;
        save(&shared);
    }
}

/// Only the keys that the sidecar's own credentials read are saved, since only those can be fetched again.
pub fn save(shared: &Shared) {
    let engine = shared.lock();
    let Some(path) = engine.config().warm.file.clone() else { return };
    let (login, rows) = (engine.own_login(), engine.hot_keys());
    drop(engine);
    let names =
        rows.iter().filter(|row| row.login == login).map(|row| format!("{}\n", percent_encode(&row.key, ESCAPED)));
    let names: String = names.collect();
    // A quiet spell does not erase what a busy one saved, and a file that is not ours is left alone.
    if names.is_empty() || load(&path).is_err_and(|error| error.kind() != ErrorKind::NotFound) {
        return;
    }
    let partial = path.with_added_extension("partial");
    let written =
        std::fs::write(&partial, format!("{HEADER}\n{names}")).and_then(|()| std::fs::rename(&partial, &path));
    if let Err(error) = written {
        warn!(%error, "cannot write warm.file");
    }
}
