import { Batcher } from 'nestjs-async/internal';
import { codeOf, isOutage, LOCK_NOT_AVAILABLE } from 'nestjs-async/internal/sql';
import type { Outcome, Settlement } from '../../engine/claim.js';
import type { EngineContext } from '../../engine/job-engine.js';
import { addAttempt, BECOME_DUE, CHANGED, changeJobs, expireAfter } from './changes.js';
import type { OnChange } from './changes.js';
import type { TicketClaim } from './claims.js';
import type { OutcomeCounts } from './outcome-counts.js';
import { byId, millis, type Store } from './store.js';
import type { Ticket, Tickets } from './tickets.js';

export interface TicketSettlement extends Settlement {
  readonly claim: TicketClaim;
}

const GIVEN = `json_to_recordset($1) g (id uuid, ticket uuid, delay float8, keep float8,
  attempt jsonb, error jsonb, recovered boolean, progress json, result json)`;

const RECORD = `settled_ticket = g.ticket, ${addAttempt('g.attempt')}, has_started = j.has_started OR g.attempt IS NOT NULL,
  recovered = coalesce(g.recovered, j.recovered),
  progress = CASE WHEN g.keep = 0 THEN NULL ELSE coalesce(g.progress, j.progress) END,
  result = CASE WHEN g.keep = 0 THEN NULL ELSE coalesce(g.result, j.result) END`;

const LET_GO = 'started_at = NULL, is_alone = false';
const KEEP_ERROR = 'error = coalesce(g.error, j.error)';
const PUT_OFF = `state = 'delayed', ticket = NULL, run_at = now() + ${millis('g.delay')}`;
const COMPLETE = `state = 'completed', finished_at = now(), error = g.error, ${expireAfter('g.keep')}`;

const UPDATES: Record<Outcome['type'], string> = {
  completed: `${COMPLETE}, ticket = NULL`,
  retry: `${PUT_OFF}, ${KEEP_ERROR}, attempt = j.attempt + 1, crashes = 0, lone_crashes = 0`,
  snooze: `${PUT_OFF}, ${KEEP_ERROR}, crashes = j.crashes * (g.attempt IS NULL)::int,
    lone_crashes = j.lone_crashes * (g.attempt IS NULL)::int`,
  requeue: `${BECOME_DUE}, ${KEEP_ERROR}`,
  dead: `state = 'dead', finished_at = now(), ticket = NULL, ${KEEP_ERROR}`,
};

const CRASH = `CASE WHEN j.started_at IS NOT NULL THEN jsonb_build_object(
  'attempt', j.attempt, 'outcome', 'crashed',
  'startedAt', round(extract(epoch FROM j.started_at) * 1000),
  'finishedAt', round(extract(epoch FROM now()) * 1000)) END`;

const RESCUES_AT_ONCE = 1_000;

/** Ends claims: those that their workers settle, and those of workers that have died. */
export class Outcomes {
  readonly #rescues = new Batcher<Ticket>({
    write: (lapsed) => this.#free(lapsed),
    // A row that someone has locked must not keep the others from being freed.
    isOutage: (error) => isOutage(error) && codeOf(error) !== LOCK_NOT_AVAILABLE,
  });

  constructor(
    private readonly store: Store,
    private readonly tickets: Tickets,
    private readonly counts: OutcomeCounts,
    private readonly context: EngineContext,
    private readonly onChange: OnChange,
  ) {}

  async settle(settlements: readonly TicketSettlement[]): Promise<boolean[]> {
    await this.#holdRates(settlements);
    const decided = new Set<TicketSettlement>();
    const apply = async (group: TicketSettlement[], set: string, where: string): Promise<void> => {
      const ids = await this.#update(
        group.map((each) => this.#rowOf(each)),
        set,
        where,
      );
      for (const settlement of group) {
        if (!ids.has(settlement.claim.id)) continue;
        decided.add(settlement);
        this.counts.note(settlement);
      }
    };
    for (const [type, set] of Object.entries(UPDATES)) {
      await apply(
        settlements.filter(({ outcome }) => outcome.type === type),
        `${set}, ${RECORD}, ${LET_GO}`,
        'j.ticket = g.ticket AND j.finished_at IS NULL',
      );
    }

    // The other jobs were finished by someone else meanwhile, or their claims have been lost.
    const late = settlements.filter((settlement) => !decided.has(settlement));
    await this.#update(
      late.map((each) => ({ ...this.#rowOf(each), keep: null })),
      `ticket = NULL, ${addAttempt('g.attempt')}, ${LET_GO}`,
      'j.ticket = g.ticket AND j.finished_at IS NOT NULL',
    );
    // A worker that has the job again keeps its ticket, and with it the job's keys, until it lets go.
    await apply(
      late.filter(({ outcome }) => outcome.type === 'completed'),
      `${COMPLETE}, ${RECORD}`,
      `j.finished_at IS NULL OR j.state || '' = 'dead'`,
    );
    for (const settlement of await this.#storedBefore(late)) decided.add(settlement);
    // The outcomes are stored. A ticket that stays behind is void, and goes when it lapses.
    const claims = settlements.map(({ claim }) => claim);
    await this.tickets.delete(claims).catch((error: unknown) => this.context.onTrouble(error));
    return settlements.map((settlement) => decided.has(settlement));
  }

  /** @returns whether there may be more */
  async rescue(): Promise<boolean> {
    const lapsed = await this.tickets.lapsed(RESCUES_AT_ONCE);
    await Promise.all(lapsed.map((ticket) => this.#rescues.add(ticket)));
    return lapsed.length === RESCUES_AT_ONCE;
  }

  async #storedBefore(settlements: TicketSettlement[]): Promise<TicketSettlement[]> {
    if (settlements.length === 0) return [];
    const rows = await this.store.rows<{ ticket: string }>(
      `SELECT settled_ticket AS ticket FROM ${this.store.jobs} WHERE id = ANY ($1::uuid[])`,
      [settlements.map(({ claim }) => claim.id)],
    );
    const settled = new Set(rows.map(({ ticket }) => ticket));
    return settlements.filter(({ claim }) => settled.has(claim.ticket));
  }

  async #free(lapsed: readonly Ticket[]): Promise<void> {
    await this.#update(
      lapsed,
      `${BECOME_DUE}, ${addAttempt(`(${CRASH})`)}, ${LET_GO}, has_lapsed = true,
       crashes = j.crashes + (j.started_at IS NOT NULL)::int,
       lone_crashes = j.lone_crashes + j.is_alone::int`,
      'j.ticket = g.ticket AND j.finished_at IS NULL',
    );
    await this.#update(lapsed, `ticket = NULL, ${LET_GO}`, 'j.ticket = g.ticket');
    await this.tickets.delete(lapsed);
  }

  async #update(rows: readonly { id: string }[], set: string, where: string): Promise<Set<string>> {
    if (rows.length === 0) return new Set();
    const change = await changeJobs(
      this.store,
      `changed AS (UPDATE ${this.store.jobs} j SET ${set} FROM ${GIVEN}
                    WHERE j.id = g.id AND (${where}) RETURNING ${CHANGED})`,
      [JSON.stringify(rows.toSorted(byId))],
    );
    this.onChange(change);
    return new Set(change.ids);
  }

  #rowOf({ claim, outcome, ...record }: TicketSettlement): { id: string } {
    const { id, ticket, queue } = claim;
    const keep = outcome.type === 'completed' ? this.context.keepFinished(queue) : undefined;
    const delay = 'delay' in outcome ? outcome.delay : undefined;
    return Object.assign(record, { id, ticket, keep, delay });
  }

  /** One key to a statement, which cannot deadlock with `Admission`. */
  async #holdRates(settlements: readonly TicketSettlement[]): Promise<void> {
    const holds = new Map<string, number>();
    for (const { claim, outcome } of settlements) {
      if (outcome.type !== 'snooze' || !claim.rateKey) continue;
      holds.set(claim.rateKey, Math.max(outcome.delay, holds.get(claim.rateKey) ?? 0));
    }
    for (const hold of holds) {
      await this.store.rows(
        `INSERT INTO ${this.store.schema}.durable_rates AS r (key, held_until)
         VALUES ($1, now() + ${millis('$2::float8')})
             ON CONFLICT (key) DO UPDATE SET held_until = greatest(r.held_until, excluded.held_until)`,
        hold,
      );
    }
  }
}
