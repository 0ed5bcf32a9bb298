//! Invalidates whole rules, beside the binlog, which goes on meanwhile.

use anyhow::{Context, Result, anyhow, ensure};
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::{RETRY, Term};
use crate::config::Mapping;
use crate::engine::lease;
use crate::resp::{self, Protocol};

/// Runs for as long as the term does.
pub async fn run(term: &Term) {
    loop {
        match pay_debts(term).await {
            Ok(0) => term.progress.new_debt.notified().await,
            Ok(_) => {}
            Err(error) => {
                warn!("cannot invalidate a rule: {error:#}");
                sleep(RETRY).await;
            }
        }
    }
}

async fn pay_debts(term: &Term) -> Result<usize> {
    let owed = term.progress.owed().await?;
    term.origin.metrics().rules_owed.set(owed.len() as i64);
    for (rule, mark) in &owed {
        let mapping = &term.tables[*rule];
        // Leases go first: a load that began before the change is then either void, or stored for the second pass.
        let glob = mapping.template.glob();
        delete_matching(term, mapping, &lease::records(&glob), key_of_record).await?;
        delete_matching(term, mapping, &glob, |key| Some(key)).await?;
        term.progress.settle(*rule, mark).await?;
    }
    Ok(owed.len())
}

fn key_of_record(name: &[u8]) -> Option<&[u8]> {
    Some(&name[memchr::memmem::find(name, b"}:")? + 2..]).filter(|key| lease::record(key) == name)
}

async fn delete_matching(
    term: &Term,
    mapping: &Mapping,
    glob: &[u8],
    key_of: fn(&[u8]) -> Option<&[u8]>,
) -> Result<()> {
    let shared = &term.origin.redis.0;
    let owners = || {
        let engine = shared.lock();
        Vec::from_iter((0..crate::upstream::SLOTS as u16).map(|slot| engine.topology().owner(slot)))
    };
    let (masters, before) = ({ shared.lock().topology().masters() }, owners());
    for node in masters {
        let target = {
            let engine = shared.lock();
            engine.target(node, &engine.own_login()).context("a node has left")?
        };
        let mut connection =
            shared.dialer.pinned(&target, Protocol::Resp2).await.map_err(|error| anyhow!("{error}"))?;
        let mut cursor = b"0".to_vec();
        loop {
            let scan: [&[u8]; 6] = [b"SCAN", &cursor, b"MATCH", glob, b"COUNT", b"2000"];
            let reply = timeout(term.config.upstream.timeout, connection.call(&scan)).await??;
            let [next, names] = resp::elements(&reply).collect::<Vec<_>>()[..] else {
                anyhow::bail!("SCAN: {}", resp::text(&reply).escape_ascii());
            };
            // A key that an earlier rule claims is not this rule's to delete.
            let keys = resp::elements(names).map(resp::text).filter_map(key_of);
            term.origin.invalidate(keys.filter(|key| term.config.is_key_of(mapping, key))).await?;
            cursor = resp::text(next).into();
            if cursor == b"0" {
                break;
            }
        }
    }
    ensure!(owners() == before, "slots moved meanwhile, and a key may have been missed");
    Ok(())
}
