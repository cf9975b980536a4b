import { setTimeout as sleep } from 'node:timers/promises';
import type { Gateway } from './gateway.js';
import { Instance } from './instance.js';
import { environmentWith, type Patch } from './patches.js';
import { query, type PostgresServer } from './postgres-server.js';
import type { RedisServer } from './redis-server.js';
import type { Relay } from './relay.js';
import { patchFor, type Release } from './releases.js';
import { waitFor, waitForZero } from './support.js';

export type Fault =
  | 'SIGTERM'
  | 'SIGTERM, too slow'
  | 'SIGKILL'
  | 'SIGSTOP'
  | 'SIGSTOP between chunks'
  | 'PostgreSQL restart'
  | 'Redis restart'
  | 'silent connections'
  | 'rolling deploy';

export interface Services {
  readonly postgres: PostgresServer;
  /** Its URL, past the relay. */
  readonly database: string;
  readonly gateway: Gateway;
  readonly relay: Relay;
  readonly redis: RedisServer | undefined;
}

const SIZE = 3;
const ROWS_A_DAY = 3_000;
/** Longer than a lease, and than the heartbeat of a durable job. */
const PAUSE_MILLIS = 14_000;

const OPEN_CHUNKS = `
  SELECT FROM pg_locks WHERE relation = 'settlements'::regclass AND mode = 'RowExclusiveLock'
  UNION ALL SELECT FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ShareLock'`;

/** Three instances of the demo on one database, and what can be done to them. */
export class Cluster {
  readonly current: Instance[] = [];
  /** Every life so far. */
  readonly all: Instance[] = [];
  #release: Release | undefined;
  #days = 0;

  constructor(
    private readonly services: Services,
    private readonly patches: readonly Patch[],
    private readonly environment: NodeJS.ProcessEnv,
  ) {}

  /** They boot together, on an empty database. */
  async start(release: Release | undefined): Promise<void> {
    const { database } = this.services;
    this.#release = release;
    await Promise.all(Array.from({ length: SIZE }, (_, place) => this.#launch(place)));
    // With its primary key, the table would hide a repeated row behind a failed step.
    await query(database, 'ALTER TABLE settlements DROP CONSTRAINT settlements_pkey');
    await query(database, 'CREATE INDEX ON settlements (order_id)');
  }

  async stop(): Promise<void> {
    await Promise.all(this.current.map((instance) => instance.end('SIGTERM')));
  }

  /** Strikes while an instance is in the middle of a batch job, and then restores the cluster. */
  async suffer(fault: Fault): Promise<void> {
    const { postgres, gateway, relay, redis } = this.services;
    await waitForZero('the settlement', () => this.unsettledRows());
    gateway.isStalled = fault === 'SIGTERM, too slow';
    const victim = await this.#beginSettlement();
    switch (fault) {
      case 'SIGTERM':
      case 'SIGTERM, too slow':
        return this.#replace(victim, 'SIGTERM');
      case 'SIGKILL':
        return this.#replace(victim, 'SIGKILL');
      case 'SIGSTOP':
        return victim.freeze(PAUSE_MILLIS);
      case 'SIGSTOP between chunks':
        await this.#stopBetweenChunks(victim);
        return victim.freeze(PAUSE_MILLIS);
      case 'PostgreSQL restart':
        return restart(postgres);
      case 'Redis restart':
        return restart(redis!);
      case 'silent connections':
        return relay.silenceAtRandom();
      case 'rolling deploy':
        this.#release = 'new';
        for (const instance of [...this.current]) await this.#replace(instance, 'SIGTERM');
    }
  }

  async rollOneBack(): Promise<void> {
    this.#release = 'old';
    await this.#replace(this.current[0]!, 'SIGTERM');
  }

  async unsettledRows(): Promise<number> {
    const [row] = await query<{ count: number }>(
      this.services.database,
      `SELECT count(*)::int FROM orders
        WHERE customer = 'past' AND NOT EXISTS (SELECT FROM settlements WHERE order_id = id)`,
    );
    return row!.count;
  }

  async #replace(instance: Instance, signal: 'SIGTERM' | 'SIGKILL'): Promise<void> {
    await instance.end(signal);
    this.services.gateway.isStalled = false;
    await this.#launch(this.current.indexOf(instance));
  }

  async #launch(place: number): Promise<void> {
    const release = this.#release;
    const instance = new Instance(release, {
      ...this.environment,
      ...this.services.gateway.environmentOf(this.all.length),
      ...environmentWith(release ? [...this.patches, patchFor(release)] : this.patches),
    });
    this.current[place] = instance;
    this.all.push(instance);
    await waitFor('an instance to listen', () => instance.url !== undefined);
  }

  /** A successor ends the chunk that is open, which would stop its owner before the fence does. */
  async #stopBetweenChunks(victim: Instance): Promise<void> {
    for (;;) {
      victim.signal('SIGSTOP');
      await sleep(20);
      if ((await query(this.services.database, OPEN_CHUNKS)).length === 0) return;
      victim.signal('SIGCONT');
      await sleep(5);
    }
  }

  /** Makes up a past day, which the next tick settles. @returns the instance that is at it */
  async #beginSettlement(): Promise<Instance> {
    const { database } = this.services;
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
}

async function restart(server: PostgresServer | RedisServer): Promise<void> {
  await server.crash();
  await sleep(2_000);
  await server.resume();
}
