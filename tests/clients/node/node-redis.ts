import { deepEqual, rejects } from "node:assert/strict";
import { createClient, createCluster, WatchError } from "redis";
import { isClusterClient, port } from "./sidecar.ts";

const node = { url: `redis://127.0.0.1:${port}` };
const connect = () => (isClusterClient ? createCluster({ rootNodes: [node] }) : createClient(node)).connect();
const clients = await Promise.all(Array.from({ length: 20 }, connect));
deepEqual(Math.max(...(await Promise.all(clients.map((client) => client.incr("visits"))))), 20);
const [r, other] = clients;

for (const value of ["old", "\0é\r\n"]) {
  await r.setEx("hot", 60, value);
  for (let read = 0; read < 20; read++) deepEqual(await other.get("hot"), value);
}
await r.hSet("hash", { a: 1, b: 2 });
await r.zAdd("scores", { value: "a", score: 1.5 });
for (let read = 0; read < 5; read++) {
  deepEqual(await r.get("none"), null);
  deepEqual({ ...(await r.hGetAll("hash")) }, { a: "1", b: "2" });
  deepEqual(await r.zRangeWithScores("scores", 0, -1), [{ value: "a", score: 1.5 }]);
}

const numbers = Array.from({ length: 100 }, (_, number) => String(number));
const pipelined = numbers.map((number) => Promise.all([r.set(`key:${number}`, number), r.get(`key:${number}`)]));
deepEqual(
  await Promise.all(pipelined),
  numbers.map((number) => ["OK", number]),
);

// The cluster client has no WATCH.
const watcher = await createClient(node).connect();
await watcher.watch("visits");
await other.incr("visits");
await rejects(watcher.multi().set("visits", 0).exec(), WatchError);
deepEqual(await r.multi().incr("visits").exec(), [22]);
deepEqual(await r.eval("return redis.call('INCRBY', KEYS[1], ARGV[1])", { keys: ["visits"], arguments: ["8"] }), 30);

setTimeout(() => other.rPush("jobs", "job"), 100);
deepEqual(await r.blPop("jobs", 10), { key: "jobs", element: "job" });
const message = new Promise((deliver) => r.subscribe("news", deliver).then(() => other.publish("news", "hello")));
deepEqual(await message, "hello");
await Promise.all([watcher, ...clients].map((client) => client.close()));
