"""The sidecars that the test has started."""

import os
from typing import Any

import redis

PORTS = [int(os.environ["PORT"]), int(os.environ["SECOND_PORT"])]
IS_CLUSTER_CLIENT = os.environ["MODE"] == "cluster"
HAS_CLUSTER_UPSTREAM = os.environ["UPSTREAM"] == "cluster"


# The library's annotations make each reply a union with an awaitable.
def connect(port: int = PORTS[0]) -> Any:  # noqa: ANN401
    return redis.RedisCluster("127.0.0.1", port) if IS_CLUSTER_CLIENT else redis.Redis("127.0.0.1", port)
