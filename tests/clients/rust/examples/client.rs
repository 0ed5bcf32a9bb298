//! redis-rs.

use std::collections::HashMap;
use std::env::var;

use redis::cluster::ClusterClient;
use redis::{Client, ConnectionLike, RedisResult, Script, TypedCommands};

fn main() -> RedisResult<()> {
    let url = format!("redis://127.0.0.1:{}", var("PORT").unwrap());
    let single = Client::open(url.as_str())?;
    match var("MODE").unwrap().as_str() {
        "cluster" => exercise(&single, || ClusterClient::new([url.as_str()])?.get_connection()),
        _ => exercise(&single, || single.get_connection()),
    }
}

/// The blocking cluster client has neither transactions nor subscriptions, so those use `single`.
fn exercise<C: ConnectionLike>(single: &Client, connect: impl Fn() -> RedisResult<C>) -> RedisResult<()> {
    let mut clients = (0..20).map(|_| connect()).collect::<RedisResult<Vec<_>>>()?;
    for (client, count) in clients.iter_mut().zip(1..) {
        assert_eq!(client.incr("visits", 1)?, count);
    }
    let [r, other, ..] = &mut clients[..] else { unreachable!() };

    for value in ["old", "\0é\r\n"] {
        r.set_ex("hot", value, 60)?;
        for _ in 0..20 {
            assert_eq!(other.get("hot")?.as_deref(), Some(value));
        }
    }
    r.hset("hash", "a", 1)?;
    r.zadd("scores", "a", 1.5)?;
    for _ in 0..5 {
        assert_eq!(r.mget(&["visits", "none"])?, [Some("20".into()), None]);
        assert_eq!(r.hgetall("hash")?, HashMap::from([("a".into(), "1".into())]));
        assert_eq!(r.zrange_withscores("scores", 0, -1)?, [("a".into(), 1.5)]);
    }

    let (mut connection, mut attempts) = (single.get_connection()?, 0);
    let (visits,): (i64,) = redis::transaction(&mut connection, &["visits"], |connection, transaction| {
        attempts += 1;
        if attempts == 1 {
            other.incr("visits", 1)?;
        }
        transaction.incr("visits", 1).query(connection)
    })?;
    assert_eq!((visits, attempts), (22, 2));
    let script = Script::new("return redis.call('INCRBY', KEYS[1], ARGV[1])");
    assert_eq!(script.key("visits").arg(8).invoke::<i64>(r)?, 30);

    other.rpush("jobs", "job")?;
    assert_eq!(r.blpop("jobs", 10.0)?, Some(["jobs".into(), "job".into()]));
    let mut subscriber = connection.as_pubsub();
    subscriber.subscribe("news")?;
    other.publish("news", "hello")?;
    assert_eq!(subscriber.get_message()?.get_payload::<String>()?, "hello");
    Ok(())
}
