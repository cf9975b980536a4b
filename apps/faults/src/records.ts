import type { GatewayCall } from './gateway.js';
import type { Instance } from './instance.js';
import type { JobStore } from './job-store.js';
import type { Traffic } from './traffic.js';

export type Engine = 'PostgreSQL' | 'BullMQ';

/** What a run has left behind, for the audits. The instances have stopped, and the stores are up. */
export interface Records {
  readonly engine: Engine;
  readonly database: string;
  readonly jobs: JobStore;
  readonly calls: readonly GatewayCall[];
  readonly traffic: Traffic;
  /** By their numbers. */
  readonly instances: readonly Instance[];
  /** The names of those that have struck. */
  readonly faults: readonly string[];
}
