import type * as BullMQ from 'bullmq';
import { SCRIPTS, type ScriptName } from '../lua/scripts.js';
import type { Client } from './clients.js';
import { Connection } from './connection.js';

export type BullModule = Pick<typeof BullMQ, 'Job' | 'Queue' | 'Worker'>;

/** A connection with our scripts and BullMQ's objects on it. They end when it does. */
export class Session {
  readonly connection: Connection;
  readonly #queues = new Map<string, BullMQ.Queue>();
  readonly #workers = new Map<string, BullMQ.Worker>();
  readonly #options: BullMQ.QueueOptions;

  constructor(
    readonly bull: BullModule,
    client: Client,
    prefix: string,
  ) {
    for (const { name, lua } of SCRIPTS) {
      client.defineCommand(`nestjsAsync:${name}`, { numberOfKeys: 1, lua });
    }
    // One listener for each queue is no leak.
    client.setMaxListeners(Infinity);
    this.connection = new Connection(client, () => this.#closeWorkers());
    // Its check prints a warning for each queue under any policy but `noeviction`. We have our own.
    this.#options = { connection: client, prefix, skipVersionCheck: true };
  }

  script(name: ScriptName, ...args: string[]): Promise<string> {
    type Commands = Record<`nestjsAsync:${ScriptName}`, (...args: string[]) => Promise<string>>;
    return (this.connection.client as unknown as Commands)[`nestjsAsync:${name}`](...args);
  }

  queue(name: string): BullMQ.Queue {
    let queue = this.#queues.get(name);
    if (!queue) {
      // A failure also rejects the command that meets it.
      queue = new this.bull.Queue(name, this.#options).on('error', () => {});
      this.#queues.set(name, queue);
    }
    return queue;
  }

  /** A worker with no loop and no timers of its own: it fetches when it is told to. */
  worker(name: string): BullMQ.Worker {
    let worker = this.#workers.get(name);
    if (!worker) {
      const options = { ...this.#options, autorun: false };
      worker = new this.bull.Worker(name, null, options).on('error', () => {});
      this.#workers.set(name, worker);
    }
    return worker;
  }

  /** Each has opened a connection of its own. */
  #closeWorkers(): void {
    for (const worker of this.#workers.values()) worker.close(true).catch(() => {});
  }
}
