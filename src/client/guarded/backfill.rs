//! The SET that follows a nil. It runs in a script, which takes its value out again if its load began before a DEL.

use std::time::Duration;

use bytes::Bytes;

use super::leases::is_forbidden;
use crate::client::{Client, Outcome};
use crate::command::Command;
use crate::engine::lease::Backfill;
use crate::engine::{Placement, UNSETTLED};
use crate::guard::Write;
use crate::resp::{self, OK, OwnedRequest};

impl Client {
    pub(super) async fn backfill(&mut self, writes: &[OwnedRequest]) -> Outcome {
        let parts: Vec<_> = writes.iter().map(|write| self.by_slot(write)).collect();
        let scripts: Vec<_> = parts.iter().flatten().map(|part| self.checked(part, true)).collect();
        let mut replies = self.handle.ask_all(&scripts).await?.into_iter();
        for parts in &parts {
            let mut merged: Option<Bytes> = None;
            for (part, reply) in parts.iter().zip(&mut replies) {
                let reply = self.conclude_backfill(part, &reply).await?;
                merged = merged.filter(|known| resp::is_error(known)).or(Some(reply));
            }
            self.reply(merged.expect("a write has a part"))?;
        }
        Ok(())
    }

    /// In a transaction the reply has to be the write's own, so the outcome is not learned.
    pub(super) async fn backfill_on_pin(&mut self, write: &OwnedRequest) -> Outcome {
        let parts = self.by_slot(write);
        if parts.len() > 1 && self.pins.transaction.is_none() {
            return self.backfill(std::slice::from_ref(write)).await;
        }
        let script = self.checked(write, false);
        self.pass_on(&script).await
    }

    /// An MSET across slots becomes one for each key.
    fn by_slot(&self, write: &OwnedRequest) -> Vec<OwnedRequest> {
        let (request, command) = (write.view(), Command::new(write.view()));
        if self.engine().place([command]) != Placement::Scattered {
            return vec![write.clone()];
        }
        command
            .key_positions()
            .map(|at| OwnedRequest::of(&[request.arg(0), request.arg(at), request.arg(at + 1)]))
            .collect()
    }

    /// Ends the loads of a write's keys, and returns the script that stands for it.
    fn checked(&self, write: &OwnedRequest, counted: bool) -> OwnedRequest {
        let (command, mut engine) = (Command::new(write.view()), self.engine());
        let (rewritten, now) = (engine.rewrite(command), engine.now());
        engine.note_write(self.handle.id, command);
        let claim = |key| {
            let load = engine.load_key(self.handle.id, key);
            let claim = engine.loads().end(load, self.handle.id, now);
            claim.inspect(|claim| self.handle.shared.metrics.guards.load_time.observe(claim.took.as_secs_f64()))
        };
        let keys = command.keys().zip(command.keys().map(claim)).collect();
        drop(engine);
        let rule = self.config.rule_for(command.request.arg(1));
        let backfill = Backfill {
            request: rewritten.as_ref().unwrap_or(write).view(),
            write: Write::of(command).expect("only writes are backfills"),
            keys,
            rebuild_within: rule.map_or(Duration::ZERO, |rule| rule.rebuild_within()),
        };
        backfill.script(counted)
    }

    async fn conclude_backfill(&mut self, write: &OwnedRequest, reply: &Bytes) -> Outcome<Bytes> {
        let (command, (stored, mut refused, mut reply)) = (Command::new(write.view()), Backfill::outcome(reply));
        if is_forbidden(&reply) {
            reply = self.handle.ask_commands(&[command]).await?.remove(0);
        } else if reply == UNSETTLED && command.kind == crate::command::Kind::Blind {
            // A slot that stays half migrated takes no script of two keys, and absent is always safe.
            let keys: Vec<_> = command.keys().collect();
            reply =
                crate::engine::lease::delete(&mut self.handle, &keys).await?.err().unwrap_or(Bytes::from_static(OK));
            refused = keys.len() as u64;
        }
        self.handle.shared.metrics.redis_backfills.inc_by(stored);
        self.handle.shared.metrics.guards.refused_backfills.inc_by(refused);
        Ok(reply)
    }
}
