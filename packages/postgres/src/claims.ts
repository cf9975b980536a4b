import { MAX_BATCH_BYTES } from 'nestjs-async/internal';
import type { Payload } from 'nestjs-async/internal/codec';
import { settlementOf } from 'nestjs-async/internal/engine';
import type { Claim, ClaimPatch, Settlement } from 'nestjs-async/internal/engine';
import type { Kinds } from './kinds.js';
import { asJson, byId, SLOW, type Store } from './store.js';

interface PostgresClaim extends Claim {
  call: Payload;
  /** Tells the job from a later one with its id. */
  readonly seq: number;
  /** The keys whose locks its settlement will need. A stray claim that is handed back has none. */
  readonly locks?: readonly string[];
}

/** What few jobs have. */
type Details = [
  attempt: number,
  crashes: number,
  loneCrashes: number,
  hasLapsed: boolean,
  scheduledFor: number | null,
  hasHistory: boolean,
  locks: readonly string[],
];

/** What `durable_take` gives. Its first jobs are marked as running. */
export interface ClaimedPart {
  readonly started: number;
  readonly jobs: [
    id: string,
    kind: number,
    seq: number,
    call: Payload | null,
    priority: number,
    Details | null,
  ][];
}

const USUAL: Details = [1, 0, 0, false, null, false, []];

/** Stands for the call of a job that was deleted after its claim, and so will not be started. */
const NO_CALL: Payload = { payload: '' };

const nameOf = ({ id, token }: Settlement['claim']): string => `${token} ${id}`;

/** Reads the claims that the server has given, and writes what becomes of them. */
export class Claims {
  constructor(
    private readonly store: Store,
    private readonly kinds: Kinds,
  ) {}

  async read(parts: readonly ClaimedPart[], token: number): Promise<Claim[]> {
    const claims: PostgresClaim[] = [];
    for (const { started, jobs } of parts) {
      jobs.forEach(([id, kind, seq, call, priority, details], index) => {
        const { queue, name } = this.kinds.find(kind)!;
        const [attempt, crashes, loneCrashes, hasLapsed, tick, hasHistory, locks] =
          details ?? USUAL;
        const isStarted = index < started;
        claims.push({
          id,
          seq,
          token,
          queue,
          name,
          call: call ?? NO_CALL,
          priority,
          attempt,
          crashes,
          loneCrashes,
          isStarted,
          mustAsk: hasLapsed && !isStarted,
          scheduledFor: tick ?? undefined,
          hasHistory: hasHistory || undefined,
          locks,
        });
      });
    }
    if (parts.length > 1) {
      claims.sort((a, b) => b.priority - a.priority || Number(b.isStarted) - Number(a.isStarted));
    }
    return this.#withLargeCalls(claims);
  }

  async start(claims: readonly Claim[]): Promise<boolean[]> {
    if (claims.length === 0) return [];
    const sorted = claims.toSorted(byId);
    const values = [sorted.map(({ id }) => id), sorted.map(({ token }) => token)];
    const started = new Set(await this.store.call<string[] | null>('durable_start', values));
    return claims.map((claim) => started.has(nameOf(claim)));
  }

  async save(patches: readonly ClaimPatch[]): Promise<void> {
    const rows = patches.map(({ claim: { id, token }, startedAt, isAlone, progress }) => {
      return { id, token, started_at: startedAt, is_alone: isAlone, progress };
    });
    if (rows.length > 0) await this.store.call('durable_save', [asJson(rows.sort(byId))]);
  }

  async settle(settlements: readonly Settlement[]): Promise<boolean[]> {
    if (settlements.length === 0) return [];
    const ending: { id: string }[] = [];
    const waiting: { id: string }[] = [];
    const locks: string[] = [];
    for (const settlement of settlements) {
      (settlement.state === 'waiting' ? waiting : ending).push(rowOf(settlement));
      locks.push(...((settlement.claim as PostgresClaim).locks ?? []));
    }
    const values = [asJson(ending.sort(byId)), asJson(waiting.sort(byId)), locks];
    const late = new Set(await this.store.call<string[]>('durable_settle', values));
    return settlements.map(({ claim }) => late.size === 0 || !late.has(nameOf(claim)));
  }

  /** Prefetched jobs whose calls are too much to hold go back, with the prefetched ones behind them. */
  async #withLargeCalls(claims: PostgresClaim[]): Promise<Claim[]> {
    const large = claims.filter(({ call }) => call === NO_CALL);
    if (large.length === 0) return claims;
    const needed = large.findLastIndex(({ isStarted }) => isStarted) + 1;
    const rows = await this.store.rows<{ call: Payload | null }>(
      `SELECT call FROM ${this.store.schema}.durable_calls($1, $2, $3) call`,
      [large.map(({ id }) => id), needed, MAX_BATCH_BYTES],
      SLOW,
    );
    rows.forEach(({ call }, index) => (large[index]!.call = call ?? NO_CALL));
    if (rows.length === large.length) return claims;

    const rest = claims.splice(claims.indexOf(large[rows.length]!));
    const prefetched = rest.filter(({ isStarted }) => !isStarted);
    await this.settle(prefetched.map((claim) => settlementOf(claim, { type: 'requeue' }, {}, 0)));
    return claims.concat(rest.filter(({ isStarted }) => isStarted));
  }
}

/** As the SQL type `durable_settlement`. */
function rowOf(settlement: Settlement): { id: string } {
  const { claim, state, keep, attempt, error, recovered, progress, result } = settlement;
  const { id, seq, token } = claim as PostgresClaim;
  const row = { id, seq, token, state, keep, attempt, error, recovered, progress, result };
  if (state !== 'waiting') return row;
  return Object.assign(row, {
    delay: settlement.delay,
    spends_attempt: settlement.spendsAttempt,
    resets_crashes: settlement.resetsCrashes,
    holds_rate: settlement.holdsRate,
    gives_way: settlement.givesWay,
    suspended_for: settlement.suspension?.reason,
    until: settlement.suspension?.until,
    seen: settlement.suspension?.seen,
  });
}
