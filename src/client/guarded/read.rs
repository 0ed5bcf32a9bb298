//! Reads that missed on guarded keys: asked together, judged key by key, and answered in order.

use bytes::Bytes;
use tokio::time::{Instant, sleep_until, timeout};

use super::leases::Claims;
use crate::client::{Client, Outcome};
use crate::command::{Command, GET, Kind, MGET};
use crate::config::{Config, Rule};
use crate::engine::lease::{self, Attempt};
use crate::engine::{Closed, Handle, is_unavailable};
use crate::resp::{self, Encode, OwnedRequest};

const SILENT: &[u8] = b"-ERR nearcache: upstream gave no reply within upstream.breaker\r\n";

/// One key of a GET or MGET, or the whole of any other read.
pub(super) struct Cell<'a> {
    /// Which of the reads it belongs to.
    pub read: usize,
    pub command: Command<'a>,
    pub key: &'a [u8],
    pub rule: Option<&'a Rule>,
    /// What the client is told, in its protocol.
    pub reply: Bytes,
    /// The reply is not Redis's, and is final.
    pub is_sheltered: bool,
    /// It has a value that is due to be rebuilt.
    pub is_due: bool,
    pub attempt: Option<Attempt>,
}

impl Cell<'_> {
    pub fn is_get(&self) -> bool {
        self.command.spec.id == GET.id || self.is_mget()
    }

    fn is_mget(&self) -> bool {
        self.command.spec.id == MGET.id
    }
}

fn cells<'a>(config: &'a Config, reads: &'a [OwnedRequest]) -> Vec<Cell<'a>> {
    let mut cells = Vec::new();
    for (read, command) in reads.iter().map(|read| Command::new(read.view())).enumerate() {
        let cell = |key| {
            let (rule, reply) = (config.rule_for(key), Bytes::new());
            Cell { read, command, key, rule, reply, is_sheltered: false, is_due: false, attempt: None }
        };
        if command.spec.id == MGET.id {
            cells.extend(command.keys().map(cell));
        } else {
            let is_refused = |key: &&[u8]| config.rule_for(key).is_some_and(|rule| rule.degrade || !rule.allows(key));
            cells.push(cell(command.keys().find(is_refused).or(command.keys().next()).unwrap_or_default()));
        }
    }
    cells
}

impl Client {
    /// A read that waits is asked again with all those behind it, so that none shows an older state than it does.
    pub(super) async fn guarded_reads(&mut self, mut reads: &[OwnedRequest]) -> Outcome {
        let config = self.config.clone();
        let mut claims = Claims { holder: lease::new_token(), since: Instant::now(), rounds: 0, has_waited: false };
        while !reads.is_empty() {
            let mut cells = cells(&config, reads);
            self.turn_away(&mut cells);
            self.look_up(&mut cells).await?;
            self.meanwhile(claims.ask(self.handle.twin(), &mut cells)).await?;
            let unsettled = self.first_unsettled(&claims, &cells);
            let settled = unsettled.map_or(reads.len(), |index| cells[index].read);
            let split = cells.partition_point(|cell| cell.read < settled);
            self.answer(&claims, &mut cells[..split]).await?;
            if let Some(index) = unsettled {
                self.meanwhile(claims.wait(&mut cells[index])).await?;
            }
            reads = &reads[settled..];
        }
        Ok(())
    }

    async fn look_up(&mut self, cells: &mut [Cell<'_>]) -> Result<(), Closed> {
        let mut asked: Vec<_> = cells.iter_mut().filter(|cell| !cell.is_sheltered).collect();
        self.look_in_time(&mut asked, false).await?;
        // One shard that is down fails a whole MGET, although the others can answer for their keys.
        asked.retain(|cell| cell.is_mget() && is_unavailable(&cell.reply) && cell.reply != SILENT);
        if !asked.is_empty() && self.is_cluster() {
            self.look_in_time(&mut asked, true).await?;
        }
        self.read_through(cells).await?;
        self.cover_outage(cells);
        Ok(())
    }

    async fn look_in_time(&mut self, cells: &mut [&mut Cell<'_>], apart: bool) -> Result<(), Closed> {
        let breaker = self.config.upstream.breaker;
        // A handle of its own can be abandoned with replies outstanding.
        let looked = look(self.handle.twin(), cells, apart);
        if breaker.is_zero() {
            return self.meanwhile(looked).await?;
        }
        self.meanwhile(timeout(breaker, looked)).await?.unwrap_or_else(|_| {
            cells.iter_mut().for_each(|cell| cell.reply = Bytes::from_static(SILENT));
            Ok(())
        })
    }

    async fn answer(&mut self, claims: &Claims, cells: &mut [Cell<'_>]) -> Outcome {
        let (mut unused, same_read) = (Vec::new(), |a: &Cell, b: &Cell| a.read == b.read);
        let turns: Vec<_> = cells.chunk_by_mut(same_read).map(|cells| self.pace(cells, &mut unused)).collect();
        self.release_leases(&unused).await;
        self.hand_out_nils(claims, cells);
        for (cells, turn) in cells.chunk_by(same_read).zip(turns) {
            if turn > Instant::now() {
                self.meanwhile(sleep_until(turn)).await?;
            }
            self.reply(assemble(cells))?;
        }
        Ok(())
    }
}

/// Gives each cell its reply from the local tier or from Redis, and learns which values are due.
/// The keys of an MGET are asked for together unless `apart`.
async fn look(mut handle: Handle, cells: &mut [&mut Cell<'_>], apart: bool) -> Result<(), Closed> {
    let together = |a: &&mut Cell, b: &&mut Cell| a.read == b.read && !apart;
    let request = |cells: &[&mut Cell]| {
        let mut args: Vec<_> = cells[0].command.request.args().collect();
        if cells[0].is_mget() {
            args.splice(1.., cells.iter().map(|cell| cell.key));
        }
        OwnedRequest::of(&args)
    };
    let reads: Vec<_> = cells.chunk_by(together).map(request).collect();
    let within =
        |cell: &Cell| cell.rule.filter(|_| cell.is_get()).map_or(0, |it| it.rebuild_within().as_millis() as i64);
    let ttls = cells.iter().filter(|cell| within(cell) > 0).map(|cell| OwnedRequest::of(&[b"PTTL", cell.key]));
    let ttls: Vec<_> = ttls.collect();
    // The client never sees these TTLs, so they neither coordinate nor become logical ones.
    let probes = ttls.iter().map(|ttl| Command { kind: Kind::Echo, ..Command::new(ttl.view()) });
    let commands: Vec<_> = reads.iter().map(|read| Command::new(read.view())).chain(probes).collect();
    let replies = handle.ask_commands(&commands).await?;
    for (cells, reply) in cells.chunk_by_mut(together).zip(&replies) {
        let mut values: Vec<_> = resp::elements(reply).take_while(|_| cells[0].is_mget()).collect();
        values.resize(cells.len(), reply);
        cells.iter_mut().zip(values).for_each(|(cell, value)| cell.reply = reply.slice_ref(value));
    }
    for (cell, ttl) in cells.iter_mut().filter(|cell| within(cell) > 0).zip(&replies[reads.len()..]) {
        let is_value = !resp::is_error(&cell.reply) && !resp::is_null(&cell.reply);
        cell.is_due = is_value && resp::integer(ttl).is_some_and(|ttl| (0..within(cell)).contains(&ttl));
    }
    Ok(())
}

fn assemble(cells: &[Cell]) -> Bytes {
    match cells.iter().find(|cell| resp::is_error(&cell.reply)) {
        Some(failed) => failed.reply.clone(),
        None if !cells[0].is_mget() => cells[0].reply.clone(),
        None => {
            let mut reply = Vec::new();
            reply.array(cells.len());
            cells.iter().for_each(|cell| reply.extend_from_slice(&cell.reply));
            reply.into()
        }
    }
}
