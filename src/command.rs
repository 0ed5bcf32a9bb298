//! What each command is: how it travels, which keys it names, and what its reply can tell a client.

mod keys;
mod table;

pub use keys::Keys;
pub use table::{GET, MGET, find};

use crate::resp::{Request, Shape};

#[derive(Debug)]
pub struct Spec {
    pub name: &'static str,
    word: u64,
    is_word: bool,
    pub id: u16,
    /// The number of arguments with the name; a negative number is the least.
    arity: i8,
    pub kind: Kind,
    pub keys: Keys,
    shape: Shape,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A deterministic read.
    Cached(Fields),
    /// Any other read.
    Read,
    /// Touches no data.
    Echo,
    /// A write whose reply says nothing about the data.
    Blind,
    /// A write that stores data and hands nothing to another client.
    Store,
    /// A write that may take or release a lock, or hand over a job or a message.
    Signal,
    /// A `Signal` that has taken nothing if its reply is empty.
    Pop,
    /// A write to keys that it need not name.
    Script,
    /// Needs a connection of the client's own.
    Pinned(Pinned),
    /// Acts on the client or on the proxy.
    Session(Session),
}

/// The hash fields that a read depends on. Each may have a TTL of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fields {
    None,
    /// The arguments after the key.
    Named,
    /// All of them, and every n-th element of the reply is a name.
    Listed(u8),
    /// All of them, and the reply tells only how many.
    Counted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pinned {
    Blocking,
    Admin,
    /// May change data or rights without an invalidation.
    Unannounced,
    /// Lists keys.
    Keyspace,
    Multi,
    Exec,
    Discard,
    Watch,
    Unwatch,
    Subscribe(Channels),
    Unsubscribe(Channels),
    /// Leaves state on its connection, or names it.
    Private,
    /// Changes how every later command runs.
    Sticky,
    /// Ends the rule of one reply to a request.
    Opaque,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channels {
    Exact,
    Pattern,
    Shard,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Session {
    Hello,
    Auth,
    Select,
    Reset,
    Quit,
    SetName,
    GetName,
    SetInfo,
    /// Asks for notices that would send the client straight to a server.
    Maintenance,
    Wait,
    Nearcache,
    /// The start of an HTTP request, which Redis answers by closing.
    Http,
}

/// A request and what the table says of it.
#[derive(Clone, Copy)]
pub struct Command<'a> {
    pub spec: &'static Spec,
    pub kind: Kind,
    pub request: Request<'a>,
}

impl<'a> Command<'a> {
    #[inline(always)]
    pub fn new(request: Request<'a>) -> Self {
        let spec = find(request.name());
        let kind = match spec.kind {
            Kind::Cached(_) => spec.kind,
            Kind::Blind if request.count() == 3 => spec.kind,
            _ => table::refine(spec, request),
        };
        Self { spec, kind, request }
    }

    pub fn has_valid_arity(self) -> bool {
        let (count, arity) = (self.request.count(), usize::from(self.spec.arity.unsigned_abs()));
        count == arity || (self.spec.arity < 0 && count > arity)
    }

    /// The positions of its keys.
    #[inline]
    pub fn key_positions(self) -> impl Iterator<Item = usize> + Clone + use<> {
        self.spec.keys.positions(self.request)
    }

    #[inline]
    pub fn keys(self) -> impl Iterator<Item = &'a [u8]> + Clone {
        self.key_positions().map(move |position| self.request.arg(position))
    }

    pub fn shape(self) -> Shape {
        // LPOP, RPOP, ZRANK and ZREVRANK answer with an array only when given their optional argument.
        let optional = matches!(self.spec.name, "lpop" | "rpop" | "zrank" | "zrevrank");
        match self.spec.shape {
            Shape::NullArrays if optional && self.request.count() == usize::from(self.spec.arity.unsigned_abs()) => {
                Shape::Plain
            }
            shape => shape,
        }
    }
}

impl Kind {
    /// Whether a shared link can carry it.
    #[inline]
    pub fn is_shared(self) -> bool {
        !matches!(self, Self::Pinned(_) | Self::Session(_))
    }
}
