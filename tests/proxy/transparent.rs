//! Transparent: the proxy's replies equal a twin server's byte for byte, in RESP2 and RESP3.
//! The random runs are seeded; `TEST_SEED` picks another history.

use fastrand::Rng;

use crate::forms;
use crate::rig::Twins;
use crate::support::Request;

fn compare_random_history(protocol: u8) {
    let seed = std::env::var("TEST_SEED").map_or(u64::from(protocol), |seed| seed.parse().unwrap());
    let (mut rng, twins) = (Rng::with_seed(seed), Twins::start());
    for redis in [&twins.upstream, &twins.twin] {
        assert_eq!(redis.call(["FUNCTION", "LOAD", forms::LIBRARY]), "forms");
    }
    // Two clients of one protocol and one of the other, since they share entries.
    let connect = |index: usize| {
        let mut pair = twins.pair([protocol, protocol, 5 - protocol][index]);
        pair.context += &format!(", seed {seed}");
        pair
    };
    let mut pairs = [0, 1, 2].map(connect);

    let mut deck: Vec<_> = forms::all().repeat(8);
    rng.shuffle(&mut deck);
    let mut recent = Vec::new();
    while !deck.is_empty() {
        let size = [1, 1, 3, 8][rng.usize(..4)];
        // Half the commands repeat a recent one, so that reads become hits and writes then outdate them.
        let pick = |_| {
            if recent.is_empty() || rng.bool() {
                recent.push(forms::fill(deck.pop().unwrap_or("PING"), &mut rng));
                return recent[recent.len() - 1].clone();
            }
            recent[rng.usize(recent.len().saturating_sub(25)..recent.len())].clone()
        };
        let batch = (0..size).map(pick).collect::<Vec<String>>().join(";");
        let index = rng.usize(..3);
        // Some commands pin a client for good, and a pinned client tests no cache.
        if rng.u8(..40) == 0 {
            pairs[index] = connect(index);
        }
        let pair = &mut pairs[index];
        match rng.u8(..20) {
            0 | 1 => pair.pipeline(&format!("MULTI;{batch};EXEC")),
            2 => pair.step(&format!("MULTI;{batch};EXEC")),
            3 => pair.pipeline(&format!("{batch};MULTI;{batch};DISCARD;{batch}")),
            4..8 => pair.step(&[batch.as_str(); 3].join(";")),
            8..11 => pair.pipeline(&[batch.as_str(); 3].join(";")),
            _ => pair.pipeline(&batch),
        }
    }
    let hits = twins.proxy.metric("hits_total");
    assert!(hits > 100, "{hits} hits are too few to test the cache");
}

#[test]
fn a_random_history_matches_redis_in_resp2() {
    compare_random_history(2);
}

#[test]
fn a_random_history_matches_redis_in_resp3() {
    compare_random_history(3);
}

const DATA: &str = "FLUSHALL; SET s v; HSET h f 1; RPUSH l a b c; ZADD z 1.5 a 2 b 1e30 c inf d; ZADD one 0.1 a; \
    GEOADD g 1.5 2.5 a; XADD x 1-0 f 1; XADD x 2-0 f 2; XGROUP CREATE x fresh 0; XGROUP CREATE x done $; \
    XGROUP CREATE x holed 0; XREADGROUP GROUP holed c STREAMS x >; XDEL x 1-0; ZADD withscores 1 withscores";

/// Each command is compared alone, often enough to hit, and inside both kinds of transaction.
fn compare_every_way(commands: &[&str]) {
    let twins = Twins::start();
    for protocol in [2, 3] {
        let mut pair = twins.pair(protocol);
        for command in commands.iter().flat_map(|row| row.split("; ")) {
            pair.pipeline(DATA);
            pair.step(&[command; 4].join(";"));
            pair.pipeline(&format!("{DATA};MULTI;{command};GET s;{command};EXEC"));
            pair.pipeline(DATA);
            pair.step(&format!("MULTI;{command};EXEC"));
        }
    }
}

#[test]
fn pairs_are_flat_in_resp2_and_nested_in_resp3() {
    compare_every_way(&[
        "ZRANGE z 0 -1 WITHSCORES; ZREVRANGE z 0 -1 withscores; ZRANGE none 0 -1 WITHSCORES",
        "ZRANGEBYSCORE z -inf +inf WITHSCORES LIMIT 1 2; ZREVRANGEBYSCORE z +inf -inf WITHSCORES",
        "ZUNION 2 z one WITHSCORES; ZINTER 2 z one WITHSCORES; ZDIFF 2 z one WITHSCORES",
        "ZRANDMEMBER one 1 WITHSCORES; ZRANDMEMBER one -2 WITHSCORES; ZRANDMEMBER one 1",
        "HRANDFIELD h 1 WITHVALUES; HRANDFIELD h -2 WITHVALUES; HRANDFIELD h 1; HRANDFIELD h",
        "ZPOPMIN z; ZPOPMIN z 1; ZPOPMAX z 2; ZPOPMAX none 2; ZMPOP 1 z MIN COUNT 2; BZPOPMAX z 0.002",
        "ZRANGE withscores 0 -1; ZUNION 1 withscores; ZRANK withscores withscores",
    ]);
}

#[test]
fn stream_reads_are_pairs_in_resp2_and_maps_in_resp3() {
    compare_every_way(&[
        "XREAD STREAMS x 0; XREAD COUNT 1 STREAMS x none 0 0; XREAD BLOCK 2 STREAMS x 0",
        "XREADGROUP GROUP fresh c STREAMS x >; XREADGROUP GROUP done c STREAMS x 0; HGETALL h; HGETALL none",
    ]);
}

#[test]
fn each_null_has_the_type_that_redis_gives_it() {
    compare_every_way(&[
        "GET none; LPOP none; LPOP none 2; RPOP none 2; LPOP l 0; LMPOP 1 none LEFT; ZMPOP 1 none MIN",
        "BLPOP none 0.002; BRPOPLPUSH none l 0.002; BLMOVE none l LEFT LEFT 0.002; BLMPOP 0.002 1 none LEFT",
        "BZPOPMIN none 0.002; BZMPOP 0.002 1 none MIN; XREAD STREAMS x 9; XREAD BLOCK 2 STREAMS x $",
        "XREADGROUP GROUP done c STREAMS x >; XREADGROUP GROUP holed c STREAMS x 0; XPENDING x done; XPENDING x holed",
        "XRANGE x - + COUNT 0; XREVRANGE x + - COUNT 0; XRANGE none - + COUNT 0; XADD none NOMKSTREAM 1-0 f 1",
        "ZRANK z none; ZRANK z none WITHSCORE; ZREVRANK none a WITHSCORE; ZRANK z a WITHSCORE; ZMSCORE z a none",
        "GEOPOS g a none; GEOPOS none a; GEOHASH g a none; GEODIST g a none; HMGET h f none; MGET s none h",
        "ZADD z NX INCR 1 a; SET s w NX; LPOS l none; OBJECT ENCODING none; SORT l BY none GET none_*",
    ]);
}

#[test]
fn doubles_keep_their_text() {
    compare_every_way(&[
        "ZSCORE z c; ZSCORE z d; ZSCORE one a; ZINCRBY one 0.2 a; ZADD z INCR -1e-7 new; GEODIST g a a",
    ]);
}

#[test]
fn script_replies_of_every_type_match() {
    compare_every_way(&[
        "EVAL return(true) 0; EVAL return(false) 0; EVAL return(nil) 0; EVAL return{1,false,{2.5,'a'}} 0",
        "EVAL redis.setresp(3)return(true) 0; EVAL redis.setresp(3)return{false,true} 0; EVAL return{double=1.5} 0",
        "EVAL return{map={a=1}} 0; EVAL return{set={a=true}} 0; EVAL return{big_number='12345678901234567890123'} 0",
        "EVAL return{verbatim_string={format='txt',string='hi'}} 0; EVAL return{err='MINE'} 0; EVAL return{ok='a'} 0",
        "EVAL redis.setresp(3)return(redis.call('ZRANGE','z',0,-1,'WITHSCORES')) 0; EVAL return(redis.call('LPOP','n',2)) 0",
    ]);
}

#[test]
fn replies_about_the_server_match() {
    let twins = Twins::start();
    for protocol in [2, 3] {
        twins.pair(protocol).step(
            "COMMAND INFO get nosuch; COMMAND DOCS get; COMMAND COUNT; CONFIG GET appendonly; ACL WHOAMI; \
             ACL GETUSER default; FUNCTION LIST; LATENCY DOCTOR; PUBSUB NUMSUB c; INFO keyspace; CLUSTER INFO; \
             DEBUG PROTOCOL attrib; DEBUG PROTOCOL verbatim; DEBUG PROTOCOL bignum; SWAPDB 0 1; FLUSHDB ASYNC",
        );
    }
}

#[test]
fn binary_and_empty_arguments_survive_the_cache() {
    let twins = Twins::start();
    let every_byte: Vec<u8> = (0..=255).collect();
    let mut pair = twins.pair(2);
    for bytes in [&every_byte[..], b"", b"\r\n", b">2\r\n$10\r\ninvalidate\r\n_\r\n"] {
        let hits = twins.proxy.metric("hits_total");
        for command in [&[&b"SET"[..], bytes, bytes][..], &[b"APPEND", bytes, b"x"]] {
            pair.write(&command.encode());
            pair.expect(1);
            for _ in 0..6 {
                pair.write(&[&b"GET"[..], bytes].encode());
                pair.expect(1);
            }
        }
        assert!(twins.proxy.metric("hits_total") > hits);
    }
}
