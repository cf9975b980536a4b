import type { Heartbeat, WorkerSigns } from './worker-store.js';

/** How often a worker shows that it is alive, and looks at the others. */
export const HEARTBEAT_MILLIS = 1_000;

/** The silence after which a worker whose connection has closed is taken to have been killed. */
const KILLED_MILLIS = 3_000;

/** A live worker has this long to replace a connection that has broken. */
const RECONNECT_MILLIS = 750;

/** A worker that is still connected may block its event loop for a minute. */
const BLOCKED_MILLIS = 65_000;

/** An outage has silenced every worker. After it, they get this long to be heard again. */
const GRACE_MILLIS = 5_000;

/** For an operator, who sees a dead worker until another one has evicted it. */
export function isAlive({ lease, silentFor, isConnected }: WorkerSigns): boolean {
  if (isConnected === undefined) return silentFor < lease;
  return (
    silentFor < (isConnected ? Math.max(lease, BLOCKED_MILLIS) : Math.min(lease, KILLED_MILLIS))
  );
}

/** The arguments of `WorkerStore.evict`. */
export interface Eviction {
  readonly id: string;
  readonly silentFor: number;
}

/**
 * Decides which other workers are dead, from what one worker's heartbeats bring back. Each `now` is
 * in milliseconds, on any steady clock.
 */
export class Liveness {
  /** When each worker was first seen without its connection. */
  #disconnectedAt = new Map<string, number>();
  #outageEndedAt = -Infinity;
  #isInOutage = false;

  /** A heartbeat has failed, or the store has kept it waiting. */
  noteOutage(): void {
    this.#isInOutage = true;
  }

  findDead({ others, uptime }: Pick<Heartbeat, 'others' | 'uptime'>, now: number): Eviction[] {
    if (this.#isInOutage) this.#outageEndedAt = now;
    this.#isInOutage = false;
    this.#disconnectedAt = new Map(
      others
        .filter(({ isConnected }) => isConnected === false)
        .map(({ id }) => [id, this.#disconnectedAt.get(id) ?? now]),
    );
    if (Math.min(uptime, now - this.#outageEndedAt) < GRACE_MILLIS) return [];
    return others.flatMap((worker) => {
      const silentFor = this.#allowedSilence(worker, now);
      return worker.silentFor >= silentFor ? [{ id: worker.id, silentFor }] : [];
    });
  }

  #allowedSilence({ id, lease, isConnected }: WorkerSigns, now: number): number {
    if (isConnected) return Math.max(lease, BLOCKED_MILLIS);
    const disconnectedFor = now - (this.#disconnectedAt.get(id) ?? now);
    // The lease needs no earlier look, so a process that lives for one heartbeat can apply it.
    return disconnectedFor >= RECONNECT_MILLIS ? Math.min(lease, KILLED_MILLIS) : lease;
  }
}
