//! Reads that missed on guarded keys: asked together, judged key by key, and answered in order.

use bytes::Bytes;
use tokio::time::Instant;

use super::leases::Claims;
use super::rule_for;
use crate::client::{Client, Outcome};
use crate::command::{Command, Kind, MGET};
use crate::config::{Config, Rule};
use crate::engine::lease::{self, Attempt};
use crate::engine::{Closed, Handle};
use crate::resp::{self, Encode, OwnedRequest};

/// One key of one read.
pub(super) struct Cell<'a> {
    /// Which of the reads it belongs to.
    pub read: usize,
    pub key: &'a [u8],
    pub rule: Option<&'a Rule>,
    /// What the client is told, in its protocol.
    pub reply: Bytes,
    /// It has a value that is due to be rebuilt.
    pub is_due: bool,
    pub attempt: Option<Attempt>,
}

fn cells<'a>(config: &'a Config, reads: &'a [OwnedRequest]) -> Vec<Cell<'a>> {
    let keys =
        reads.iter().enumerate().flat_map(|(read, it)| Command::new(it.view()).keys().map(move |key| (read, key)));
    let cell = |(read, key)| Cell {
        read,
        key,
        rule: rule_for(config, key),
        reply: Bytes::new(),
        is_due: false,
        attempt: None,
    };
    keys.map(cell).collect()
}

impl Client {
    /// A read that waits is asked again with all those behind it, so that none shows an older state than it does.
    pub(super) async fn guarded_reads(&mut self, mut reads: &[OwnedRequest]) -> Outcome {
        let config = self.config.clone();
        let mut claims = Claims { holder: lease::new_token(), since: Instant::now(), rounds: 0, has_waited: false };
        while !reads.is_empty() {
            // A handle of its own can be abandoned with replies outstanding.
            let (mut twin, mut cells) = (self.handle.twin(), cells(&config, reads));
            self.meanwhile(look(&mut twin, reads, &mut cells)).await??;
            self.meanwhile(claims.ask(twin, &mut cells)).await?;
            let unsettled = self.first_unsettled(&claims, &cells);
            let settled = unsettled.map_or(reads.len(), |index| cells[index].read);
            let split = cells.partition_point(|cell| cell.read < settled);
            let (done, waiting) = cells.split_at_mut(split);
            self.hand_out_nils(&claims, done);
            for cells in done.chunk_by(|a, b| a.read == b.read) {
                self.reply(assemble(&reads[cells[0].read], cells))?;
            }
            if let Some(index) = unsettled {
                self.meanwhile(claims.wait(&mut waiting[index - done.len()])).await?;
            }
            reads = &reads[settled..];
        }
        Ok(())
    }
}

/// Gives each cell its reply from the local tier or from Redis, and learns which values are due.
async fn look(handle: &mut Handle, reads: &[OwnedRequest], cells: &mut [Cell<'_>]) -> Result<(), Closed> {
    let within = |cell: &Cell| cell.rule.map_or(0, |rule| rule.rebuild_within().as_millis() as i64);
    let ttls = cells.iter().filter(|cell| within(cell) > 0).map(|cell| OwnedRequest::of(&[b"PTTL", cell.key]));
    let ttls: Vec<_> = ttls.collect();
    // The client never sees these TTLs, so they neither coordinate nor become logical ones.
    let probes = ttls.iter().map(|ttl| Command { kind: Kind::Echo, ..Command::new(ttl.view()) });
    let commands: Vec<_> = reads.iter().map(|read| Command::new(read.view())).chain(probes).collect();
    let replies = handle.ask_commands(&commands).await?;
    for cells in cells.chunk_by_mut(|a, b| a.read == b.read) {
        let reply = &replies[cells[0].read];
        let mut values =
            resp::elements(reply).filter(|_| commands[cells[0].read].spec.id == MGET.id).collect::<Vec<_>>();
        values.resize(cells.len(), reply);
        cells.iter_mut().zip(values).for_each(|(cell, value)| cell.reply = reply.slice_ref(value));
    }
    for (cell, ttl) in cells.iter_mut().filter(|cell| within(cell) > 0).zip(&replies[reads.len()..]) {
        let is_value = !resp::is_error(&cell.reply) && !resp::is_null(&cell.reply);
        cell.is_due = is_value && resp::integer(ttl).is_some_and(|ttl| (0..within(cell)).contains(&ttl));
    }
    Ok(())
}

fn assemble(read: &OwnedRequest, cells: &[Cell]) -> Bytes {
    match cells.iter().find(|cell| resp::is_error(&cell.reply)) {
        Some(failed) => failed.reply.clone(),
        None if Command::new(read.view()).spec.id != MGET.id => cells[0].reply.clone(),
        None => {
            let mut reply = Vec::new();
            reply.array(cells.len());
            cells.iter().for_each(|cell| reply.extend_from_slice(&cell.reply));
            reply.into()
        }
    }
}
