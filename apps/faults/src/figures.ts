/** Each must be zero. */
export const FIGURES = {
  uncharged: 'committed orders left uncharged',
  untold: 'committed orders with a webhook missing',
  chargedInVain: 'rolled-back orders charged',
  notifiedInVain: 'rolled-back orders notified',
  lost: 'in-memory tasks lost without a report on SIGTERM',
  doubled: 'ticks run twice',
  misbatched: 'batch rows missing or repeated',
  misplaced: "tasks in another request's context",
  overlapped: 'jobs that ran on two workers at once',
  stuck: 'jobs left unfinished',
  slow: 'jobs of a killed worker that waited for its lease',
  unreminded: 'committed orders whose delayed job is lost or repeated',
  decided: 'jobs that FATAL errors made dead letters, or made run again',
  undrained: 'payments that a full Redis left waiting',
  unmoved: 'reshards that did not finish',
  hung: 'silent connections still waited on after 15 s',
  strayed: 'jobs of an added or removed method that never ran',
  stranded: 'jobs of a moved and renamed method that never ran',
  unlimited: 'jobs over the limit that a deploy has added',
  disordered: 'orders whose webhooks were out of order',
  crowded: 'webhooks over the concurrency limit',
  rushed: 'webhooks over the rate limit',
  unfinished: 'workflows left unfinished',
  wrong: 'workflows with a wrong result',
  rebooked: 'atomic steps that were repeated',
  unreleased: 'undos that were missed',
  misjoined: 'joins that ended early or twice',
} as const;

export type Figure = keyof typeof FIGURES;

export interface Audit {
  /** A figure is absent where the engine makes no such promise, or its fault has not struck. */
  readonly figures: Partial<Record<Figure, number>>;
  /** Shows that the faults struck work in progress. None may be zero, unless a safeguard is cut. */
  readonly evidence: Record<string, number>;
}

/** Adds up the counts of several audits. */
export function sumOf(audits: readonly Partial<Audit>[]): Audit {
  const sum = (part: keyof Audit): Record<string, number> => {
    const sums: Record<string, number> = {};
    for (const [name, count] of audits.flatMap((audit) => Object.entries(audit[part] ?? {}))) {
      sums[name] = (sums[name] ?? 0) + count;
    }
    return sums;
  };
  return { figures: sum('figures'), evidence: sum('evidence') };
}
