import { deepEqual } from "node:assert/strict";
import { once } from "node:events";
import { ioredis, port } from "./sidecar.ts";

const clients = [];
while (clients.length < 20) {
  const client = ioredis(port);
  deepEqual(await client.incr("visits"), clients.push(client));
}
const [r, other] = clients;

for (const value of [Buffer.from("old"), Buffer.from([0, 255, 13, 10])]) {
  await r.set("hot", value, "EX", 60);
  for (let read = 0; read < 20; read++) deepEqual(await other.getBuffer("hot"), value);
}
await r.hset("hash", { a: 1, b: 2 });
await r.zadd("scores", 1.5, "a");
for (let read = 0; read < 5; read++) {
  deepEqual(await r.get("none"), null);
  deepEqual(await r.hgetall("hash"), { a: "1", b: "2" });
  deepEqual(await r.zrange("scores", "0", "-1", "WITHSCORES"), ["a", "1.5"]);
}

const pipeline = r.pipeline();
for (let number = 0; number < 100; number++) pipeline.set(`key:${number}`, number).get(`key:${number}`);
deepEqual((await pipeline.exec())?.at(-1), [null, "99"]);

await r.watch("visits");
await other.incr("visits");
deepEqual(await r.multi().set("visits", 0).exec(), null);
deepEqual(await r.multi().incr("visits").exec(), [[null, 22]]);
deepEqual(await r.eval("return redis.call('INCRBY', KEYS[1], ARGV[1])", 1, "visits", 8), 30);

setTimeout(() => other.rpush("jobs", "job"), 100);
deepEqual(await r.blpop("jobs", 10), ["jobs", "job"]);
await r.subscribe("news");
const [message] = await Promise.all([once(r, "message"), other.publish("news", "hello")]);
deepEqual(message, ["news", "hello"]);
await Promise.all(clients.map((client) => client.quit()));
