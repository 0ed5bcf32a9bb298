//! The decisions of the rules that shield a database. Time and randomness are arguments.

mod loads;
mod pace;
pub mod ttl;

pub use self::loads::{Claim, LoadKey, Loads, REMEMBERED_LEASES, Token};
pub use self::pace::Pace;
use crate::command::Command;
use crate::resp::{self, Request};

const CONDITIONS: [&str; 8] = ["nx", "xx", "ifeq", "ifne", "ifdeq", "ifdne", "fnx", "fxx"];

/// A write that replaces or removes whole keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write {
    Delete,
    Set,
    SetIfAbsent,
    /// Under any other condition.
    SetIf,
    /// One that no application uses to fill a missing key.
    Replace,
}

impl Write {
    pub fn of(command: Command) -> Option<Self> {
        let request = command.request;
        Some(match command.spec.name {
            _ if !command.has_valid_arity() => return None,
            "del" | "unlink" | "getdel" => Self::Delete,
            "expire" | "pexpire" if resp::number(request.arg(2))? <= 0 => Self::Delete,
            "set" => match condition(request, 3..request.count()) {
                None => Self::Set,
                Some("nx") => Self::SetIfAbsent,
                Some(_) => Self::SetIf,
            },
            "setex" | "psetex" => Self::Set,
            "mset" if request.count() % 2 == 1 => Self::Set,
            "setnx" => Self::SetIfAbsent,
            "getset" | "msetex" | "rename" | "delex" | "delifeq" => Self::Replace,
            _ => return None,
        })
    }

    /// Whether it may be the end of a load.
    pub fn can_backfill(self) -> bool {
        matches!(self, Self::Set | Self::SetIfAbsent | Self::SetIf)
    }

    /// Whether a value that was loaded before it is outdated.
    pub fn voids(self) -> bool {
        matches!(self, Self::Delete | Self::Set | Self::Replace)
    }
}

fn condition(request: Request, mut options: impl Iterator<Item = usize>) -> Option<&'static str> {
    options.find_map(|at| CONDITIONS.into_iter().find(|word| request.is(at, word)))
}
