"""Celery, with Redis as broker and result store. The worker is behind one sidecar, and the caller behind the other."""

import os
import subprocess
import sys

from celery import Celery, chord
from sidecar import HAS_CLUSTER_UPSTREAM, PORTS, connect

url = f"redis://127.0.0.1:{PORTS[__name__ == '__main__']}"
app = Celery("tasks", broker=url, backend=url)
if HAS_CLUSTER_UPSTREAM:
    # Celery pops several lists at once and changes several keys in a transaction, so they must share a slot.
    app.conf.broker_transport_options = app.conf.result_backend_transport_options = {"global_keyprefix": "{celery}"}


@app.task(name="square")
def square(number: int) -> int:
    connect().incr("runs")
    return number * number


@app.task(name="total")
def total(numbers: list[int]) -> int:
    return sum(numbers)


if __name__ == "__main__":
    command = [sys.executable, "-m", "celery", "--app", "tasks", "worker", "--concurrency", "2"]
    with subprocess.Popen(command, cwd=os.path.dirname(__file__)) as worker:
        try:
            results = [square.delay(number) for number in range(50)]
            assert [result.get(60) for result in results] == [number * number for number in range(50)]
            assert chord([square.s(number) for number in range(10)])(total.s()).get(30) == 285
            assert square.apply_async((3,), countdown=0.2).get(30) == 9
            assert len(app.control.ping(timeout=20, limit=1) or []) == 1
            assert connect().incr("runs", 0) == 61
        finally:
            worker.terminate()
