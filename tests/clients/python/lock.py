"""redis-py's lock guards a cached counter, which eight workers on two sidecars read and then write."""

from concurrent.futures import ThreadPoolExecutor

from sidecar import PORTS, connect

ROUNDS = 50


def work(port: int) -> None:
    r = connect(port)
    for _ in range(ROUNDS):
        # These keep the counter in the sidecar's cache.
        for _ in range(10):
            r.get("counter")
        with r.lock("lock", timeout=60, sleep=0.002):
            r.set("counter", int(r.get("counter") or 0) + 1)


with ThreadPoolExecutor(8) as pool:
    list(pool.map(work, PORTS * 4))
assert int(connect().incr("counter", 0)) == 8 * ROUNDS
