// Workers behind both sidecars share one queue, with delays, priorities, a retry and a flow.
import { deepEqual } from "node:assert/strict";
import { FlowProducer, type Job, Queue, QueueEvents, Worker } from "bullmq";
import { hasClusterUpstream, ioredis, isClusterClient, port, secondPort } from "./sidecar.ts";

const connections = [port, secondPort].map((port) => ioredis(port, { maxRetriesPerRequest: null }));
// BullMQ's scripts name several keys, which must share a slot.
const prefix = hasClusterUpstream || isClusterClient ? "{bull}" : undefined;
const options = { connection: connections[0], ...(prefix && { prefix }) };

let runs = 0;
async function work(job: Job<number, number>): Promise<number> {
  runs++;
  if (job.name === "flaky" && job.attemptsMade === 0) throw new Error("the first attempt fails");
  if (job.name !== "total") return job.data ** 2;
  return Object.values(await job.getChildrenValues<number>()).reduce((sum, value) => sum + value);
}

const queue = new Queue<number, number>("work", options);
const [events, flows] = [new QueueEvents("work", options), new FlowProducer(options)];
queue.setMaxListeners(200);
await events.waitUntilReady();
const workers = connections.map((connection) => new Worker("work", work, { ...options, connection, concurrency: 4 }));

const numbers = Array.from({ length: 100 }, (_, number) => number);
const jobs = await queue.addBulk(
  numbers.map((data) => ({ name: "square", data, opts: { delay: (data % 3) * 50, priority: data % 4 } })),
);
jobs.push(await queue.add("flaky", 100, { attempts: 2 }));
const results = await Promise.all(jobs.map((job) => job.waitUntilFinished(events)));
deepEqual(
  results,
  [...numbers, 100].map((number) => number ** 2),
);
const children = [3, 4].map((data) => ({ name: "square", queueName: "work", data }));
const flow = await flows.add({ name: "total", queueName: "work", children });
deepEqual(await flow.job.waitUntilFinished(events), 25);
deepEqual([runs, await queue.getCompletedCount(), await queue.getWorkersCount()], [105, 104, 2]);

await Promise.all([...workers, events, flows, queue].map((part) => part.close()));
await Promise.all(connections.map((connection) => connection.quit()));
