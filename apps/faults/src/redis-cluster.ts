import { REDIS_PREFIX } from './job-store.js';
import type { Patch } from './patches.js';
import { redisCli, RedisServer } from './redis-server.js';
import { freePort, waitFor } from './support.js';

const LAST_SLOT = 16_383;
const TASKS_MODULE = 'apps/orders-api/dist/tasks/tasks.module.js';

/** They make the demo read its `REDIS_URL` as the nodes of a cluster. */
export const ON_A_CLUSTER: Patch[] = [
  {
    file: TASKS_MODULE,
    find: 'function jobStore(',
    replace: "import { Cluster } from 'ioredis';\n$&",
  },
  {
    file: TASKS_MODULE,
    find: 'connection: settings.REDIS_URL',
    replace: "connection: new Cluster(settings.REDIS_URL.split(','), { lazyConnect: true })",
  },
];

/** Three masters. The jobs' slot moves between two of them, and the third never has it. */
export class RedisCluster {
  bystander!: RedisServer;
  owner!: RedisServer;
  #heir!: RedisServer;

  get #nodes(): RedisServer[] {
    return [this.bystander, this.owner, this.#heir];
  }

  get url(): string {
    return this.#nodes.map(({ url }) => url).join();
  }

  async start(): Promise<void> {
    const buses: number[] = [];
    const startNode = async (): Promise<RedisServer> => {
      buses.push(await freePort());
      const settings = `--cluster-enabled yes --cluster-port ${buses.at(-1)} --cluster-node-timeout 2000`;
      const node = new RedisServer(settings.split(' '));
      await node.start();
      return node;
    };
    [this.bystander, this.owner, this.#heir] = [
      await startNode(),
      await startNode(),
      await startNode(),
    ];

    // A reshard takes a node's lowest slots, so the jobs' slot is the lowest on either of its nodes.
    const slot = Number(await this.owner.command('CLUSTER', 'KEYSLOT', REDIS_PREFIX));
    const ranges = [
      [0, slot - 1],
      [slot, slot + 1],
      [slot + 2, LAST_SLOT],
    ];
    for (const [index, node] of this.#nodes.entries()) {
      await node.command('CLUSTER', 'ADDSLOTSRANGE', ...ranges[index]!);
      await node.command('CLUSTER', 'SET-CONFIG-EPOCH', index + 1);
    }
    for (const [index, node] of this.#nodes.entries()) {
      for (const other of this.#nodes.slice(0, index)) {
        await other.command('CLUSTER', 'MEET', '127.0.0.1', node.port, buses[index]!);
      }
    }
    await this.agreed();
  }

  async crash(): Promise<void> {
    await Promise.all(this.#nodes.map((node) => node.crash()));
  }

  /** Waits until every node is up, and knows where each slot is. */
  agreed(): Promise<void> {
    const ask = (...args: string[]): Promise<string[]> =>
      Promise.all(this.#nodes.map((node) => node.command('CLUSTER', ...args)));
    return waitFor('the Redis Cluster', async () => {
      const isUp = (await ask('INFO')).every((info) => info.includes('cluster_state:ok'));
      return isUp && new Set(await ask('SLOTS')).size === 1;
    });
  }

  /** Moves the jobs' slot as an operator would, who mends the cluster if that fails. */
  async reshard(): Promise<{ hasFinished: boolean; keys: number }> {
    const [from, to] = [this.owner, this.#heir];
    const keys = Number(await from.command('DBSIZE'));
    const run = (verb: string, ...args: (string | number)[]): Promise<string> =>
      redisCli('--cluster', verb, `127.0.0.1:${from.port}`, '--cluster-yes', ...args);
    const ends = [
      '--cluster-from',
      await from.command('CLUSTER', 'MYID'),
      '--cluster-to',
      await to.command('CLUSTER', 'MYID'),
    ];
    const hasFinished = await run('reshard', ...ends, '--cluster-slots', 1).then(
      () => true,
      () => run('fix', '--cluster-replace').then(() => false),
    );
    [this.owner, this.#heir] = [to, from];
    await this.agreed();
    return { hasFinished, keys };
  }
}
