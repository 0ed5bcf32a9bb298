//! The one table of commands. A command that it lacks, such as a module's, is forwarded on a pinned connection.

use super::Channels::{Exact, Pattern, Shard};
use super::Kind::{Blind, Cached, Echo, Pinned, Pop, Read, Script, Session, Signal, Store};
use super::Pinned::*;
use super::Session::*;
use super::keys::stream_options;
use super::{Fields, Keys, Kind, Spec};
use crate::resp::{Name, Request, Shape};

/// Commands that are alike, each with its arity.
type Group = (Kind, Keys, Shape, &'static [(&'static str, i8)]);

#[rustfmt::skip]
const GROUPS: &[Group] = &[
    (Cached(Fields::None), Keys::One, Shape::Plain, &[
        ("get", 2), ("getrange", 4), ("substr", 4), ("strlen", 2), ("getbit", 3), ("bitcount", -2), ("bitpos", -3),
        ("bitfield_ro", -2), ("type", 2), ("lindex", 3), ("llen", 2), ("lpos", -3), ("lrange", 4), ("scard", 2),
        ("sismember", 3), ("smembers", 2), ("smismember", -3), ("zcard", 2), ("zcount", 4), ("zlexcount", 4),
        ("zmscore", -3), ("zscore", 3), ("zrangebylex", -4), ("zrevrangebylex", -4),
    ]),
    (Cached(Fields::None), Keys::One, Shape::Pairs, &[
        ("zrange", -4), ("zrangebyscore", -4), ("zrevrange", -4), ("zrevrangebyscore", -4),
    ]),
    (Cached(Fields::None), Keys::One, Shape::NullArrays, &[("zrank", -3), ("zrevrank", -3)]),
    (Cached(Fields::None), Keys::Two, Shape::Plain, &[("lcs", -3)]),
    (Cached(Fields::None), Keys::From(1), Shape::Plain, &[
        ("mget", -2), ("exists", -2), ("sdiff", -2), ("sinter", -2), ("sunion", -2),
    ]),
    (Cached(Fields::None), Keys::Counted(1), Shape::Plain, &[("sintercard", -3), ("zintercard", -3)]),
    (Cached(Fields::None), Keys::Counted(1), Shape::Pairs, &[("zdiff", -3), ("zinter", -3), ("zunion", -3)]),
    (Cached(Fields::Named), Keys::One, Shape::Plain, &[("hget", 3), ("hmget", -3), ("hexists", 3), ("hstrlen", 3)]),
    (Cached(Fields::Listed(2)), Keys::One, Shape::Plain, &[("hgetall", 2)]),
    (Cached(Fields::Listed(1)), Keys::One, Shape::Plain, &[("hkeys", 2)]),
    (Cached(Fields::Counted), Keys::One, Shape::Plain, &[("hlen", 2), ("hvals", 2)]),
    (Read, Keys::None, Shape::Plain, &[("time", 1)]),
    (Read, Keys::One, Shape::Plain, &[
        ("ttl", 2), ("pttl", 2), ("expiretime", 2), ("pexpiretime", 2), ("httl", -5), ("hpttl", -5),
        ("hexpiretime", -5), ("hpexpiretime", -5), ("dump", 2), ("hscan", -3), ("sscan", -3), ("zscan", -3),
        ("srandmember", -2), ("sort_ro", -2), ("geodist", -4), ("geohash", -2), ("georadius_ro", -6),
        ("georadiusbymember_ro", -5), ("geosearch", -7), ("xlen", 2),
    ]),
    (Read, Keys::One, Shape::Pairs, &[("hrandfield", -2), ("zrandmember", -2)]),
    (Read, Keys::One, Shape::NullArrays, &[("geopos", -2), ("xrange", -4), ("xrevrange", -4)]),
    (Read, Keys::One, Shape::Pending, &[("xpending", -3)]),
    (Read, Keys::Second, Shape::Plain, &[("object", -2), ("xinfo", -2)]),
    (Read, Keys::From(1), Shape::Plain, &[("touch", -2)]),
    (Read, Keys::Counted(2), Shape::Plain, &[("eval_ro", -3), ("evalsha_ro", -3), ("fcall_ro", -3)]),
    (Read, Keys::Streams, Shape::Streams, &[("xread", -4)]),
    (Echo, Keys::None, Shape::Plain, &[("ping", -1), ("echo", 2)]),
    (Blind, Keys::One, Shape::Plain, &[("set", -3), ("setex", 4), ("psetex", 4), ("hmset", -4), ("ltrim", 4)]),
    (Blind, Keys::Pairs, Shape::Plain, &[("mset", -3)]),
    (Store, Keys::One, Shape::Plain, &[
        ("append", 3), ("setrange", 4), ("setbit", 4), ("bitfield", -2), ("incr", 2), ("incrby", 3),
        ("incrbyfloat", 3), ("decr", 2), ("decrby", 3), ("getex", -2), ("expire", -3), ("expireat", -3),
        ("pexpire", -3), ("pexpireat", -3), ("persist", 2), ("restore", -4), ("hset", -4), ("hdel", -3),
        ("hincrby", 4), ("hincrbyfloat", 4), ("hgetex", -5), ("hexpire", -6), ("hexpireat", -6), ("hpexpire", -6),
        ("hpexpireat", -6), ("hpersist", -5), ("lset", 4), ("sadd", -3), ("srem", -3), ("zadd", -4), ("zincrby", 4),
        ("zremrangebylex", 4), ("zremrangebyrank", 4), ("zremrangebyscore", 4), ("pfadd", -2), ("geoadd", -5),
        ("xtrim", -4), ("xdel", -3),
    ]),
    (Store, Keys::Two, Shape::Plain, &[("zrangestore", -5), ("geosearchstore", -8)]),
    (Store, Keys::From(1), Shape::Plain, &[
        ("pfcount", -2), ("pfmerge", -2), ("sdiffstore", -3), ("sinterstore", -3), ("sunionstore", -3),
    ]),
    (Store, Keys::From(2), Shape::Plain, &[("bitop", -4)]),
    (Store, Keys::StoreCounted, Shape::Plain, &[("zdiffstore", -4), ("zinterstore", -4), ("zunionstore", -4)]),
    (Signal, Keys::None, Shape::Plain, &[("publish", 3)]),
    (Signal, Keys::One, Shape::Plain, &[
        ("spublish", 3), ("setnx", 3), ("getset", 3), ("getdel", 2), ("delex", -2), ("delifeq", 3), ("move", 3),
        ("hsetnx", 4), ("hsetex", -6), ("hgetdel", -5), ("lpush", -3), ("lpushx", -3), ("rpush", -3), ("rpushx", -3),
        ("linsert", 5), ("lrem", 4), ("zrem", -3), ("xadd", -5), ("xack", -4), ("xclaim", -6), ("xautoclaim", -6),
        ("xsetid", -3),
    ]),
    (Signal, Keys::Two, Shape::Plain, &[("copy", -3), ("rename", 3), ("renamenx", 3), ("smove", 4)]),
    (Signal, Keys::Second, Shape::Plain, &[("xgroup", -2)]),
    (Signal, Keys::From(1), Shape::Plain, &[("del", -2), ("unlink", -2)]),
    (Signal, Keys::Pairs, Shape::Plain, &[("msetnx", -3)]),
    (Signal, Keys::CountedPairs, Shape::Plain, &[("msetex", -4)]),
    (Pop, Keys::One, Shape::Plain, &[("spop", -2)]),
    (Pop, Keys::One, Shape::NullArrays, &[("lpop", -2), ("rpop", -2)]),
    (Pop, Keys::One, Shape::Pairs, &[("zpopmax", -2), ("zpopmin", -2)]),
    (Pop, Keys::Two, Shape::Plain, &[("lmove", 5), ("rpoplpush", 3)]),
    (Pop, Keys::Counted(1), Shape::NullArrays, &[("lmpop", -4), ("zmpop", -4)]),
    (Pop, Keys::Streams, Shape::Streams, &[("xreadgroup", -7)]),
    (Script, Keys::One, Shape::Plain, &[("sort", -2), ("georadius", -6), ("georadiusbymember", -5)]),
    (Script, Keys::Counted(2), Shape::Plain, &[("eval", -3), ("evalsha", -3), ("fcall", -3)]),
    (Pinned(Blocking), Keys::AllButLast, Shape::Plain, &[
        ("blpop", -3), ("brpop", -3), ("bzpopmax", -3), ("bzpopmin", -3),
    ]),
    (Pinned(Blocking), Keys::Two, Shape::Plain, &[("blmove", 6), ("brpoplpush", 4)]),
    (Pinned(Blocking), Keys::Counted(2), Shape::Plain, &[("blmpop", -5), ("bzmpop", -5)]),
    (Pinned(Admin), Keys::None, Shape::Plain, &[
        ("acl", -2), ("bgrewriteaof", 1), ("bgsave", -1), ("client", -2), ("cluster", -2), ("command", -1),
        ("commandlog", -2), ("config", -2), ("dbsize", 1), ("failover", -1), ("function", -2), ("info", -1),
        ("lastsave", 1), ("latency", -2), ("lolwut", -1), ("memory", -2), ("pubsub", -2), ("role", 1), ("save", 1),
        ("script", -2), ("shutdown", -1), ("slowlog", -2),
    ]),
    (Pinned(Unannounced), Keys::None, Shape::Plain, &[
        ("debug", -2), ("flushall", -1), ("flushdb", -1), ("module", -2), ("replicaof", 3), ("slaveof", 3),
        ("swapdb", 3),
    ]),
    (Pinned(Keyspace), Keys::None, Shape::Plain, &[("keys", 2), ("randomkey", 1), ("scan", -2)]),
    (Pinned(Multi), Keys::None, Shape::Plain, &[("multi", 1)]),
    (Pinned(Exec), Keys::None, Shape::Plain, &[("exec", 1)]),
    (Pinned(Discard), Keys::None, Shape::Plain, &[("discard", 1)]),
    (Pinned(Watch), Keys::From(1), Shape::Plain, &[("watch", -2)]),
    (Pinned(Unwatch), Keys::None, Shape::Plain, &[("unwatch", 1)]),
    (Pinned(Subscribe(Exact)), Keys::None, Shape::Plain, &[("subscribe", -2)]),
    (Pinned(Subscribe(Pattern)), Keys::None, Shape::Plain, &[("psubscribe", -2)]),
    (Pinned(Subscribe(Shard)), Keys::None, Shape::Plain, &[("ssubscribe", -2)]),
    (Pinned(Unsubscribe(Exact)), Keys::None, Shape::Plain, &[("unsubscribe", -1)]),
    (Pinned(Unsubscribe(Pattern)), Keys::None, Shape::Plain, &[("punsubscribe", -1)]),
    (Pinned(Unsubscribe(Shard)), Keys::None, Shape::Plain, &[("sunsubscribe", -1)]),
    (Pinned(Private), Keys::None, Shape::Plain, &[("asking", 1), ("readonly", 1), ("readwrite", 1)]),
    (Pinned(Opaque), Keys::None, Shape::Plain, &[("monitor", 1), ("psync", -3), ("replconf", -1), ("sync", 1)]),
    (Session(Hello), Keys::None, Shape::Plain, &[("hello", -1)]),
    (Session(Auth), Keys::None, Shape::Plain, &[("auth", -2)]),
    (Session(Select), Keys::None, Shape::Plain, &[("select", 2)]),
    (Session(Reset), Keys::None, Shape::Plain, &[("reset", 1)]),
    (Session(Quit), Keys::None, Shape::Plain, &[("quit", -1)]),
    (Session(Wait), Keys::None, Shape::Plain, &[("wait", 3), ("waitaof", 4)]),
    (Session(Nearcache), Keys::None, Shape::Plain, &[("nearcache", -2)]),
    (Session(Http), Keys::None, Shape::Plain, &[("post", -1), ("host:", -1)]),
];

/// What depends on the arguments.
pub(super) fn refine(spec: &Spec, request: Request) -> Kind {
    let any = |position, words: &[&str]| words.iter().any(|word| request.is(position, word));
    match spec.name {
        "set" => {
            let expiry = |at| any(at, &["ex", "px", "exat", "pxat"]);
            let plain = (request.count() == 5 && expiry(3)) || (request.count() == 4 && request.is(3, "keepttl"));
            if plain { Blind } else { Signal }
        }
        // The proxy's own scripts name all their keys. One that peeks changes no client's key and can be repeated.
        "eval" if request.arg(1).starts_with(b"--nearcache:peek\n") => Echo,
        "eval" if request.arg(1).starts_with(b"--nearcache:read\n") => Read,
        "eval" if request.arg(1).starts_with(b"--nearcache:store\n") => Store,
        "xread" | "xreadgroup" if stream_options(request).any(|at| request.is(at, "block")) => Pinned(Blocking),
        "acl" if any(1, &["setuser", "deluser", "load"]) => Pinned(Unannounced),
        "config" if request.is(1, "set") && request.args().any(|arg| arg.eq_ignore_ascii_case(b"requirepass")) => {
            Pinned(Unannounced)
        }
        "script" if request.is(1, "debug") => Pinned(Opaque),
        "client" if request.is(1, "setname") && request.count() == 3 => Session(SetName),
        "client" if request.is(1, "getname") && request.count() == 2 => Session(GetName),
        "client" if request.is(1, "setinfo") && request.count() == 4 => Session(SetInfo),
        "client" if request.is(1, "reply") && !request.is(2, "on") => Pinned(Opaque),
        "client" if any(1, &["tracking", "no-touch"]) && request.is(2, "on") => Pinned(Sticky),
        "client" if request.is(1, "maint_notifications") => Session(Maintenance),
        "client" if any(1, &["id", "info", "list", "kill", "reply", "no-evict", "no-touch"]) => Pinned(Private),
        "client" if any(1, &["tracking", "trackinginfo", "caching", "getredir"]) => Pinned(Private),
        "client" if !any(1, &["pause", "unpause", "unblock", "help"]) => Pinned(Unknown),
        _ => spec.kind,
    }
}

pub const GET: &Spec = named("get");
pub const MGET: &Spec = named("mget");

/// A module command's first argument is usually its key.
const UNKNOWN: Spec = Spec {
    name: "",
    word: 0,
    is_word: true,
    id: 0,
    arity: -1,
    kind: Pinned(Unknown),
    keys: Keys::One,
    shape: Shape::Plain,
};

const SLOTS: usize = 1024;

/// Open addressing by name. A command's id is its position.
static TABLE: [Spec; SLOTS] = {
    let mut table = [UNKNOWN; SLOTS];
    let mut group = 0;
    while group < GROUPS.len() {
        let (kind, keys, shape, commands) = GROUPS[group];
        let mut index = 0;
        while index < commands.len() {
            let (name, arity) = commands[index];
            let (word, is_word) = (Name::new(name.as_bytes()).word, is_word(name.as_bytes()));
            let mut slot = home(Name::new(name.as_bytes()));
            while !table[slot].name.is_empty() {
                slot = (slot + 1) % SLOTS;
            }
            table[slot] = Spec { name, word, is_word, id: slot as u16, arity, kind, keys, shape };
            index += 1;
        }
        group += 1;
    }
    table
};

#[inline(always)]
const fn home(name: Name) -> usize {
    (name.word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 54) as usize
}

/// The word alone decides for a short name of letters, as most are.
#[inline(always)]
pub const fn find(name: Name) -> &'static Spec {
    let mut slot = home(name);
    loop {
        let spec = &TABLE[slot];
        if spec.word == name.word && spec.name.len() == name.text.len() {
            if spec.is_word || spec.name.as_bytes().eq_ignore_ascii_case(name.text) {
                return spec;
            }
        } else if spec.name.is_empty() {
            return spec;
        }
        slot = (slot + 1) % SLOTS;
    }
}

const fn is_word(name: &[u8]) -> bool {
    match name {
        [] => true,
        [first, rest @ ..] => name.len() <= 8 && first.is_ascii_lowercase() && is_word(rest),
    }
}

const fn named(name: &str) -> &'static Spec {
    find(Name::new(name.as_bytes()))
}
