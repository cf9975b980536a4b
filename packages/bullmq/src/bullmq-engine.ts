import { AsyncConfigurationError } from 'nestjs-async';
import { invalidOption, loadPeer, parseText, readOptions } from 'nestjs-async/internal';
import type { JobEngineFactory } from 'nestjs-async/internal/engine';
import { BullmqEngine } from './engine.js';
import { clientFactory, isCluster, parseConnection } from './redis/clients.js';
import { Store } from './store.js';

export interface BullmqEngineOptions {
  /**
   * A `redis://` URL, or what BullMQ takes: ioredis options, or an ioredis client or cluster.
   * A client is only copied, so it stays yours to close.
   */
  readonly connection: string | object;
  /** What every key starts with. Default `'nestjs-async'`, or `'{nestjs-async}'` on a cluster. */
  readonly prefix?: string;
}

/** Keeps durable jobs in Redis, on BullMQ. It is the `engine` of `DurableModule.forRoot`. */
export function bullmqEngine(options: BullmqEngineOptions): JobEngineFactory {
  const parsers = { connection: parseConnection, prefix: parseText };
  const given = readOptions(options, parsers, 'bullmqEngine');
  const connection = given.connection ?? parseConnection(undefined, 'bullmqEngine.connection');
  const prefix = given.prefix ?? (isCluster(connection) ? '{nestjs-async}' : 'nestjs-async');
  if (isCluster(connection) && !/^[^{]*\{[^}]+\}/.test(prefix)) {
    throw invalidOption('bullmqEngine.prefix', "a hash tag on a cluster, such as '{jobs}'", prefix);
  }

  return {
    async open(context) {
      const store = new Store({
        bull: await loadPeer('bullmqEngine', 'bullmq', () => import('bullmq')),
        createClient: await clientFactory(connection),
        prefix,
        onTrouble: (error) => context.onTrouble(error),
      });
      try {
        checkEviction(await store.use(({ connection }) => connection.client.info()));
      } catch (error) {
        store.close();
        throw error;
      }
      return new BullmqEngine(store, context);
    },
  };
}

/** The `volatile-` policies evict only keys that expire, and no key of a job does. */
function checkEviction(info: string): void {
  const policy = /^maxmemory_policy:(allkeys-\S+)/m.exec(info)?.[1];
  if (policy === undefined) return;
  throw new AsyncConfigurationError(
    `Redis has the maxmemory-policy '${policy}', so it deletes jobs when its memory is full. ` +
      "Set the policy to 'noeviction', or give bullmqEngine a Redis that is not used as a cache.",
  );
}
