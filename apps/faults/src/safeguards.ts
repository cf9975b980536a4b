import type { LoadHook } from 'node:module';
import type { Figure } from './audit.js';
import type { Fault } from './cluster.js';

interface Safeguard {
  readonly name: string;
  /** The fault that it guards against, if it needs one to show. */
  readonly faults: readonly Fault[];
  /** How to take it out of the built code. */
  readonly file: string;
  readonly find: string;
  readonly replace: string;
}

export const SAFEGUARDS: Record<Figure, Safeguard> = {
  uncharged: {
    name: 'keeping a job stored until it has run',
    faults: ['SIGKILL'],
    file: 'durable/dist/esm/worker/job-runner.js',
    find: 'async #occupySlot(job, handler) {',
    replace: 'async #occupySlot(job, handler) { await this.store.complete(job.claim);',
  },
  phantom: {
    name: "heeding the transaction's outcome",
    faults: [],
    file: 'transactions/dist/esm/track-transaction.js',
    find: "'rolled-back'",
    replace: "'committed'",
  },
  lost: {
    name: 'the drain at shutdown',
    faults: ['SIGTERM, too slow'],
    file: 'core/dist/esm/lifecycle/lifecycle.js',
    find: 'async #drain(stopping) {',
    replace: 'async #drain(stopping) { return;',
  },
  doubled: {
    name: 'the cluster lock',
    faults: [],
    file: 'scheduling/dist/esm/schedule/tick-runner.js',
    find: 'await this.#acquire(tick)',
    replace: 'UNLOCKED',
  },
  misbatched: {
    name: 'resuming from the checkpoint',
    faults: ['SIGKILL'],
    file: 'batch/dist/esm/step/step-run.js',
    find: 'get position() {',
    replace: 'get position() { return undefined;',
  },
  misplaced: {
    name: 'a fresh context for each task',
    faults: [],
    file: 'core/dist/esm/context/context-carrier.js',
    find: 'run(snapshot, work) {',
    replace: 'run(snapshot, work) { return work();',
  },
};

let removed: Safeguard;

// A module hook, so that the library needs no switch that turns its safety off.
export function initialize(figure: Figure): void {
  removed = SAFEGUARDS[figure];
}

export const load: LoadHook = async (url, context, next) => {
  const loaded = await next(url, context);
  if (!url.endsWith(removed.file)) return loaded;
  const source = new TextDecoder().decode(loaded.source as Uint8Array);
  if (!source.includes(removed.find)) throw new Error(`${url} no longer has: ${removed.find}`);
  return { ...loaded, source: source.replace(removed.find, removed.replace) };
};
