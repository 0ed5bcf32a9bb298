"""redis-py."""

import threading

import redis
from sidecar import connect

clients = [connect() for _ in range(20)]
assert [client.incr("visits") for client in clients] == list(range(1, 21))
r, other = clients[:2]

for value in (b"old", b"\x00\xff\r\n"):
    r.set("hot", value, ex=60)
    assert [other.get("hot") for _ in range(20)] == [value] * 20
r.hset("hash", mapping={"a": 1, "b": 2})
r.zadd("scores", {"a": 1.5})
for _ in range(5):
    assert r.get("none") is None
    assert r.hgetall("hash") == {b"a": b"1", b"b": b"2"}
    assert [tuple(pair) for pair in r.zrange("scores", 0, -1, withscores=True)] == [(b"a", 1.5)]

pipeline = r.pipeline(transaction=False)
for number in range(100):
    pipeline.set(f"key:{number}", number).get(f"key:{number}")
assert pipeline.execute()[1::2] == [b"%d" % number for number in range(100)]
assert len(set(r.scan_iter("key:*"))) == 100

with r.pipeline(transaction=True) as transaction:
    transaction.watch("visits")
    other.incr("visits")
    transaction.multi()
    transaction.set("visits", 0)
    try:
        transaction.execute()
        raise AssertionError("WATCH missed a write")
    except redis.WatchError:
        pass
assert r.pipeline(transaction=True).incr("visits").get("visits").execute() == [22, b"22"]
assert r.register_script("return redis.call('INCRBY', KEYS[1], ARGV[1])")(["visits"], [8]) == 30

threading.Timer(0.1, other.rpush, ["jobs", "job"]).start()
assert tuple(r.blpop(["jobs"], 4)) == (b"jobs", b"job")
subscriber = r.pubsub()
subscriber.subscribe("news")
assert subscriber.get_message(timeout=10)["type"] == "subscribe"
other.publish("news", "hello")
assert subscriber.get_message(timeout=10)["data"] == b"hello"
