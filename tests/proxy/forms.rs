//! Command forms whose replies depend only on the data, so that two servers given the same history agree.
//! `#` stands for a digit that picks a key, and `?` for a digit that picks a value.

/// Sets hold only integers and hashes stay small, since other encodings order their members by a random seed.
const FORMS: &[&str] = &[
    // Strings
    "SET s# ?; SET s# v? NX; SET s# ? XX GET; SET s# ? KEEPTTL; SET s# ? EX 9000; SETNX s# ?; SETEX s# 9000 ?",
    "GET s#; GET s#; get s#; GETSET s# ?; GETDEL s#; GETEX s# PERSIST; GETRANGE s# 0 ?; SUBSTR s# -? -1; STRLEN s#",
    "APPEND s# ?; SETRANGE s# ? x; INCR s#; DECRBY s# ?; INCRBYFLOAT s# 0.?; LCS s# s#; LCS s# s# IDX WITHMATCHLEN",
    "MGET s#; MGET s# s# s#; MGET s# h# none; MSET s# ? s# ?; MSETNX s# ? s# ?",
    // Keys
    "DEL s# h#; UNLINK l# z#; DEL t# b#; EXISTS s#; EXISTS s# h# s#; TYPE z#; TOUCH s# l#; DBSIZE; KEYS s1",
    "RENAME s# s#; RENAMENX l# l#; COPY h# h# REPLACE; COPY s# s# DB # REPLACE; MOVE s# #; OBJECT ENCODING l#",
    "EXPIRE s# 9000; EXPIRE h# 0; PEXPIRE l# 9000000 NX; PERSIST s#; TTL none; PTTL t#",
    "SET e# ? EXAT 9000000000; EXPIREAT e# 900000000?; EXPIRETIME e#; PEXPIRETIME e#; GET e#",
    // Hashes
    "HSET h# f? ?; HSET h# f? ? f? ?; HMSET h# f? ?; HSETNX h# f? ?; HDEL h# f?; HINCRBY h# f? ?; HINCRBYFLOAT h# f? 0.5",
    "HGET h# f?; HMGET h# f? f?; HGETALL h#; HKEYS h#; HVALS h#; HLEN h#; HEXISTS h# f?; HSTRLEN h# f?; HSCAN h# 0",
    "HRANDFIELD none; HRANDFIELD none 2 WITHVALUES; HRANDFIELD h# 9 WITHVALUES",
    "HEXPIRE h# 9000 FIELDS 1 f?; HPERSIST h# FIELDS 1 f?; HTTL none FIELDS 1 f?; HGETDEL h# FIELDS 1 f?",
    // Lists
    "RPUSH l# ? ?; LPUSH l# ? ? ?; RPUSHX l# ?; LPOP l#; RPOP l#; LPOP l# 2; RPOP l# #; LSET l# # ?; LREM l# 0 ?",
    "LTRIM l# 0 ?; LINSERT l# BEFORE ? ?; LMOVE l# l# LEFT RIGHT; RPOPLPUSH l# l#; LMPOP 2 l# l# LEFT COUNT 2",
    "LRANGE l# 0 -1; LRANGE l# # ?; LLEN l#; LINDEX l# ?; LPOS l# ?; LPOS l# ? COUNT 0",
    "SORT l#; SORT l# DESC STORE l#; SORT_RO l# LIMIT 0 2 GET s*",
    "BLPOP l# l# 0.002; BRPOPLPUSH l# l# 0.002; BLMOVE l# l# LEFT LEFT 0.002; BLMPOP 0.002 1 l# RIGHT",
    // Sets
    "SADD t# ? ?; SREM t# ?; SMOVE t# t# ?; SPOP none; SPOP none 2; SRANDMEMBER none 2; SSCAN t# 0",
    "SMEMBERS t#; SISMEMBER t# ?; SMISMEMBER t# ? ?; SCARD t#; SINTER t# t#; SUNION t# t#; SDIFF t# t#",
    "SINTERCARD 2 t# t#; SINTERSTORE t# t# t#; SUNIONSTORE t# t# t#; SDIFFSTORE t# t# t#",
    // Sorted sets
    "ZADD z# ?.25 m?; ZADD z# ? m? ?e20 m?; ZADD z# -inf m?; ZADD z# NX INCR 0.? m?; ZINCRBY z# 0.1 m?; ZREM z# m?",
    "ZSCORE z# m?; ZMSCORE z# m? m?; ZCARD z#; ZCOUNT z# (1 ?; ZLEXCOUNT z# - +; ZSCAN z# 0",
    "ZRANK z# m?; ZREVRANK z# m?; ZRANK z# m? WITHSCORE; ZREVRANK z# m? withscore",
    "ZRANGE z# 0 -1; ZRANGE z# 0 -1 WITHSCORES; ZRANGE z# +inf 0 BYSCORE REV LIMIT 0 ? withscores",
    "ZREVRANGE z# 0 ? WITHSCORES; ZRANGEBYSCORE z# -inf ? WITHSCORES LIMIT 0 2; ZREVRANGEBYSCORE z# +inf ? WITHSCORES",
    "ZRANGEBYLEX z# - +; ZUNION 2 z# z# WITHSCORES; ZINTER 2 z# z# WEIGHTS 1 ? WITHSCORES; ZDIFF 2 z# z# WITHSCORES",
    "ZUNION 2 z# t#; ZINTERCARD 2 z# z#; ZUNIONSTORE z# 2 z# z#; ZRANGESTORE z# z# 0 ?; ZREMRANGEBYRANK z# 0 0",
    "ZPOPMIN z#; ZPOPMAX z#; ZPOPMIN z# 1; ZPOPMAX z# 2; ZMPOP 2 z# z# MIN; BZPOPMIN z# 0.002; BZMPOP 0.002 1 z# MAX",
    // Bitmaps, HyperLogLogs and places
    "SETBIT b# ?? 1; GETBIT b# ??; BITCOUNT b#; BITCOUNT b# 0 ? BIT; BITPOS b# 1; BITOP XOR b# b# b#; GET b#",
    "BITFIELD b# OVERFLOW FAIL INCRBY u2 0 ?; BITFIELD_RO b# GET u8 ?; PFADD p# ?; PFCOUNT p# p#; PFMERGE p# p#",
    "GEOADD g# ?.5 ?.5 m?; GEOPOS g# m? m?; GEODIST g# m? m? km; GEOHASH g# m? none",
    "GEOSEARCH g# FROMLONLAT 3 3 BYRADIUS 300 km ASC WITHCOORD WITHDIST WITHHASH",
    // Streams
    "XADD x# ?-* f ?; XADD x# NOMKSTREAM 6-* f ?; XDEL x# ?-0; XTRIM x# MAXLEN ?; XLEN x#; DEL x#",
    "XRANGE x# - +; XRANGE x# - + COUNT #; XREVRANGE x# + - COUNT 1; XREAD STREAMS x# 0; XREAD STREAMS x0 x1 ? ?",
    "XREAD BLOCK 2 STREAMS x# ?; XGROUP CREATE x# g 0 MKSTREAM; XREADGROUP GROUP g c# COUNT 1 STREAMS x# >",
    "XREADGROUP GROUP g c# STREAMS x# 0; XPENDING x# g; XACK x# g ?-0; XAUTOCLAIM x# g c# 0 0 JUSTID",
    // Scripts and functions
    "EVAL return(redis.call('GET',KEYS[1])) 1 s#; EVAL return(redis.call('SET','s#',?)) 0; EVALSHA none 0",
    "EVAL_RO return(redis.call('HGETALL',KEYS[1])) 1 h#; EVAL return{?,'a',{false},{ok='b'},{err='c'}} 0",
    "EVAL redis.setresp(3)return(redis.call('ZRANGE',KEYS[1],0,-1,'WITHSCORES')) 1 z#; EVAL error('no') 0",
    "FCALL put 1 s# ?; FCALL_RO take 1 s#; FCALL none 0; SCRIPT LOAD return(?); SCRIPT EXISTS none",
    // The connection and the server
    "PING; PING ?; ECHO ?; SELECT #; SELECT 0; SELECT 0; SELECT 99; SELECT x; PUBLISH c ?; CONFIG GET maxmemory",
    "CLIENT SETNAME n?; CLIENT GETNAME; WATCH s#; UNWATCH; DISCARD; EXEC; COMMAND GETKEYS SET s# ?",
    // Mistakes
    "GET h#; HGETALL s#; LRANGE z# 0 -1; SMEMBERS l#; ZRANGE h# 0 -1 WITHSCORES; INCR l#; LPOP s# 2; XLEN s#",
    "GET; GET s# s#; MGET; SET s#; MSET s# ? s#; HGET h#; PING ? ?; ECHO; SELECT; CLIENT; EVAL x; EVAL x 3 s#",
    "NOSUCH; NOSUCH ? s#; CLIENT NOSUCH; OBJECT NOSUCH s#; SET s# ? NX XX; LRANGE l# a b; ZADD z# x m?; ZUNION 9 z#",
];

/// The functions that the forms call.
pub const LIBRARY: &str = "#!lua name=forms
redis.register_function('put', function(keys, args) return redis.call('SET', keys[1], args[1]) end)
redis.register_function{
  function_name = 'take', flags = {'no-writes'}, callback = function(keys) return redis.call('GET', keys[1]) end
}";

pub fn all() -> Vec<&'static str> {
    FORMS.iter().flat_map(|row| row.split("; ")).collect()
}

pub fn fill(form: &str, rng: &mut fastrand::Rng) -> String {
    let pick = |symbol| match symbol {
        '#' => rng.char('0'..='2'),
        '?' => rng.char('1'..='6'),
        other => other,
    };
    form.chars().map(pick).collect()
}
