import { AsyncConfigurationError } from 'nestjs-async';
import { invalidOption, loadPeer, parseText, readOptions } from 'nestjs-async/internal';
import type { JobEngineFactory } from 'nestjs-async/internal/engine';
import { BullmqEngine } from './engine.js';
import { clientFactory, isCluster, parseConnection, type Client } from './redis/clients.js';
import { isDenied } from './redis/subscriber.js';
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
      const bull = await loadPeer('bullmqEngine', 'bullmq', () => import('bullmq'));
      const store = new Store({
        createClient: await clientFactory(connection),
        prefix,
        onTrouble: (error) => context.onTrouble(error),
        onWarning: (message) => context.onWarning?.(message),
      });
      try {
        await checkServer(store);
        await store.migrate();
      } catch (error) {
        store.close();
        throw error;
      }
      return new BullmqEngine(store, bull);
    },
  };
}

const CANNOT_READ_INFO =
  'Redis denies INFO, so bullmqEngine could not check that the maxmemory-policy deletes no jobs. ' +
  "Make sure that it is 'noeviction', or allow INFO.";

const CANNOT_COUNT_SUBSCRIBERS =
  'Redis denies PUBSUB NUMSUB, so bullmqEngine cannot check whether a worker is still connected. ' +
  'One that is silent for its `lease` is taken for dead, even if it is only busy. Allow PUBSUB NUMSUB.';

async function checkServer(store: Store): Promise<void> {
  const ask = <Value>(
    command: (client: Client) => Promise<Value>,
    ifDenied: string,
  ): Promise<Value | void> =>
    store.use(command).catch((error: Error) => {
      if (/DB index|SELECT is not allowed|not an integer/.test(error.message)) {
        throw new AsyncConfigurationError(
          'bullmqEngine.connection names a database that the server lacks. Use a lower number, or ' +
            `leave it out. (${error.message})`,
        );
      }
      if (!isDenied(error)) throw error;
      store.warn(ifDenied);
    });
  checkEviction((await ask((client) => client.info(), CANNOT_READ_INFO)) ?? '');
  await ask((client) => client.pubsub('NUMSUB', `${store.base}work`), CANNOT_COUNT_SUBSCRIBERS);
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
