import { setTimeout as sleep } from 'node:timers/promises';
import type { Gateway } from './gateway.js';
import { Instance } from './instance.js';
import { environmentWith, type Patch } from './patches.js';
import { query } from './postgres-server.js';
import { patchesFor, type Release } from './releases.js';
import { waitFor } from './support.js';

const SIZE = 3;
const ROWS_A_DAY = 3_000;

const OPEN_CHUNKS = `
  SELECT FROM pg_locks JOIN pg_database ON oid = database AND datname = current_database()
   WHERE relation = 'settlements'::regclass AND mode = 'RowExclusiveLock'
      OR locktype = 'advisory' AND mode = 'ShareLock'`;

/** Three instances of the demo on one database. */
export class Cluster {
  readonly current: Instance[] = [];
  /** Every life so far. */
  readonly all: Instance[] = [];
  /** Of the instances that are launched from now on. */
  release: Release | undefined;
  #days = 0;

  constructor(
    private readonly database: string,
    private readonly gateway: Gateway,
    private readonly patches: readonly Patch[],
    private readonly environment: NodeJS.ProcessEnv,
  ) {}

  /** They boot together, on an empty database. */
  async start(release: Release | undefined): Promise<void> {
    const { database } = this;
    this.release = release;
    await Promise.all(Array.from({ length: SIZE }, (_, place) => this.#launch(place)));
    // With its primary key, the table would hide a repeated row behind a failed step.
    await query(database, 'ALTER TABLE settlements DROP CONSTRAINT settlements_pkey');
    await query(database, 'CREATE INDEX ON settlements (order_id)');
  }

  async stop(): Promise<void> {
    await Promise.all(this.current.map((instance) => instance.end('SIGTERM')));
  }

  async unsettledRows(): Promise<number> {
    const [row] = await query<{ count: number }>(
      this.database,
      `SELECT count(*)::int FROM orders
        WHERE customer = 'past' AND NOT EXISTS (SELECT FROM settlements WHERE order_id = id)`,
    );
    return row!.count;
  }

  async replace(
    instance: Instance,
    signal: 'SIGTERM' | 'SIGKILL',
    onEnded?: () => void,
  ): Promise<void> {
    await instance.end(signal);
    onEnded?.();
    await this.#launch(this.current.indexOf(instance));
  }

  /** A successor ends the chunk that is open, which would stop its owner before the fence does. */
  async stopBetweenChunks(victim: Instance): Promise<void> {
    for (;;) {
      victim.signal('SIGSTOP');
      await sleep(20);
      if ((await query(this.database, OPEN_CHUNKS)).length === 0) return;
      victim.signal('SIGCONT');
      await sleep(5);
    }
  }

  /** Makes up a past day, which the next tick settles. @returns the instance that is at it */
  async beginSettlement(): Promise<Instance> {
    const { database } = this;
    const day = new Date(Date.UTC(2020, 0, ++this.#days)).toISOString().slice(0, 10);
    await query(
      database,
      `INSERT INTO orders (customer, item, quantity, amount_cents, request_id, placed_by, placed_at)
       SELECT 'past', 'tea', 1, 450, '', '', $1 FROM generate_series(1, $2)`,
      [`${day}T12:00:00Z`, ROWS_A_DAY],
    );
    await query(database, 'ANALYZE orders');
    await waitFor(`the settlement of ${day}`, async () => {
      const begun = 'SELECT FROM settlements WHERE day = $1 LIMIT 1';
      return (await query(database, begun, [day])).length > 0;
    });
    return this.current.reduce((one, other) =>
      one.lastSettlement > other.lastSettlement ? one : other,
    );
  }

  async #launch(place: number): Promise<void> {
    const release = this.release;
    const instance = new Instance(this.all.length, release, {
      ...this.environment,
      ...this.gateway.environmentOf(this.all.length),
      ...environmentWith(release ? [...this.patches, ...patchesFor(release)] : this.patches),
    });
    this.current[place] = instance;
    this.all.push(instance);
    await waitFor('an instance to listen', () => instance.url !== undefined);
  }
}
