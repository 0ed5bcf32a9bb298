"""Django's Redis cache backend, under its page cache and its sessions."""

import time

import django
import redis
from django.conf import settings
from django.contrib.sessions.backends.cache import SessionStore
from django.core.cache import cache
from django.http import HttpRequest, HttpResponse
from django.test import RequestFactory
from django.views.decorators.cache import cache_page
from sidecar import HAS_CLUSTER_UPSTREAM, PORTS

backend = {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": f"redis://127.0.0.1:{PORTS[0]}"}
settings.configure(CACHES={"default": backend}, SECRET_KEY="test", ALLOWED_HOSTS=["testserver"])
django.setup()


@cache_page(60)
def view(_: HttpRequest) -> HttpResponse:
    return HttpResponse(f"render {cache.incr('renders')}")


assert cache.add("renders", 0) and not cache.add("renders", 7)
for expected in (b"render 1", b"render 2"):
    assert {view(RequestFactory().get("/page")).content for _ in range(20)} == {expected}
    renders = cache.get("renders")
    cache.clear()
    cache.set("renders", renders)

session = SessionStore()
for items in range(10):
    session["cart"] = items
    session.save()
    assert [SessionStore(session.session_key)["cart"] for _ in range(5)] == [items] * 5

values = {f"key{number}": [number] for number in range(20)}
try:
    cache.set_many(values)
except redis.ResponseError as error:
    # It is one transaction, which a Cluster can't run over several slots.
    assert HAS_CLUSTER_UPSTREAM and "same slot" in str(error), error
    for key, value in values.items():
        cache.set(key, value)
assert all(cache.get_many(values) == values for _ in range(5))
cache.delete_many(values)
assert cache.get_many(values) == {}

cache.set("brief", "value", 2)
assert [cache.get("brief") for _ in range(5)] == ["value"] * 5
time.sleep(2.01)
assert cache.get("brief") is None
