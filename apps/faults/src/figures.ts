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
  hung: 'silent connections still waited on after 15 s',
  strayed: 'jobs of an added or removed method that never ran',
  disordered: 'orders whose webhooks were out of order',
  crowded: 'webhooks over the concurrency limit',
  rushed: 'webhooks over the rate limit',
} as const;

export type Figure = keyof typeof FIGURES;

export interface Audit {
  /** A figure is absent where the engine makes no such promise. */
  readonly figures: Partial<Record<Figure, number>>;
  /** Shows that the faults struck work in progress. None may be zero in a full run. */
  readonly evidence: Record<string, number>;
}
