import { setTimeout as sleep } from 'node:timers/promises';
import type { Gateway } from './gateway.js';
import { Instance } from './instance.js';
import { query, type PostgresServer } from './postgres-server.js';
import { waitFor } from './support.js';

export type Fault = 'SIGTERM' | 'SIGTERM, too slow' | 'SIGKILL' | 'SIGSTOP' | 'PostgreSQL restart';

const SIZE = 3;
const ROWS_A_DAY = 10_000;
/** Longer than a lease, and than the heartbeat of a durable job. */
const PAUSE_MILLIS = 14_000;

/** Three instances of the demo on one database, and what can be done to them. */
export class Cluster {
  readonly current: Instance[] = [];
  /** Every life so far. */
  readonly all: Instance[] = [];
  #days = 0;

  constructor(
    private readonly server: PostgresServer,
    private readonly database: string,
    private readonly gateway: Gateway,
    private readonly environment: NodeJS.ProcessEnv,
  ) {}

  /** They boot together, on an empty database. */
  async start(): Promise<void> {
    await Promise.all(Array.from({ length: SIZE }, (_, place) => this.#launch(place)));
    // With its primary key, the table would hide a repeated row behind a failed step.
    await query(this.database, 'ALTER TABLE settlements DROP CONSTRAINT settlements_pkey');
    await query(this.database, 'CREATE INDEX ON settlements (order_id)');
  }

  async stop(): Promise<void> {
    await Promise.all(this.current.map((instance) => instance.end('SIGTERM')));
  }

  /** Strikes the instance that is in the middle of a batch job, and then restores the cluster. */
  async suffer(fault: Fault): Promise<void> {
    this.gateway.isStalled = fault === 'SIGTERM, too slow';
    const victim = await this.#beginSettlement();
    if (fault === 'PostgreSQL restart') {
      await this.server.crash();
      await sleep(2_000);
      await this.server.resume();
    } else if (fault === 'SIGSTOP') {
      const { url } = victim;
      victim.signal('SIGSTOP');
      victim.url = undefined;
      await sleep(PAUSE_MILLIS);
      victim.signal('SIGCONT');
      victim.url = url;
    } else {
      await victim.end(fault === 'SIGKILL' ? fault : 'SIGTERM');
      this.gateway.isStalled = false;
      await this.#launch(this.current.indexOf(victim));
    }
  }

  async #launch(place: number): Promise<void> {
    const instance = new Instance({ ...this.environment, DATABASE_URL: this.database });
    this.current[place] = instance;
    this.all.push(instance);
    await waitFor('an instance to listen', () => instance.url !== undefined);
  }

  /** Makes up a past day, which the next tick settles. @returns the instance that is at it */
  async #beginSettlement(): Promise<Instance> {
    const day = new Date(Date.UTC(2020, 0, ++this.#days)).toISOString().slice(0, 10);
    await query(
      this.database,
      `INSERT INTO orders (customer, item, quantity, amount_cents, request_id, placed_by, placed_at)
       SELECT 'past', 'tea', 1, 450, '', '', $1 FROM generate_series(1, $2)`,
      [`${day}T12:00:00Z`, ROWS_A_DAY],
    );
    await query(this.database, 'ANALYZE orders');
    await waitFor(`the settlement of ${day}`, async () => {
      const begun = 'SELECT FROM settlements WHERE day = $1 LIMIT 1';
      return (await query(this.database, begun, [day])).length > 0;
    });
    return this.current.reduce((one, other) =>
      one.lastSettlement > other.lastSettlement ? one : other,
    );
  }
}
