// The sidecars that the test has started.
import { Cluster, Redis } from "ioredis";

export const port = Number(process.env.PORT);
export const secondPort = Number(process.env.SECOND_PORT);
export const isClusterClient = process.env.MODE === "cluster";
export const hasClusterUpstream = process.env.UPSTREAM === "cluster";

export function ioredis(port: number, options: { maxRetriesPerRequest?: null } = {}): Redis | Cluster {
  const node = { host: "127.0.0.1", port };
  return isClusterClient ? new Cluster([node]) : new Redis({ ...node, ...options });
}
