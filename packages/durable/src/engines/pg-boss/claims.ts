import type { Claim, ClaimPatch, ClaimStatus } from '../../engine/claim.js';
import { CHANGED, signalSql, SUMMARY, type Change, type OnChange } from './changes.js';
import { byId, instant, type Store } from './store.js';
import type { Ticket, Tickets } from './tickets.js';

/** Every write names the ticket, so a worker that has lost a job cannot disturb the next. */
export interface TicketClaim extends Claim, Ticket {
  readonly rateKey: string;
  scheduledFor?: number;
}

/** Short, so that a silent connection leaves time for another try before the lease lapses. */
const RENEWAL_TIMEOUT = 2_000;

const isPaused = (schema: string): string =>
  `j.queue = ANY (ARRAY(SELECT name FROM ${schema}.durable_queues WHERE is_paused))`;

const GIVEN = 'unnest($1::uuid[], $2::uuid[]) g (id, ticket)';

function idsAndTickets(tickets: readonly Ticket[]): string[][] {
  const sorted = tickets.toSorted(byId);
  return [sorted.map(({ id }) => id), sorted.map(({ ticket }) => ticket)];
}

/** Hands jobs to this process's workers, and keeps them there. */
export class Claims {
  constructor(
    private readonly store: Store,
    private readonly tickets: Tickets,
    private readonly onChange: OnChange,
  ) {}

  async claim(lanes: readonly string[], limit: number): Promise<TicketClaim[]> {
    const tickets = lanes.length > 0 ? await this.tickets.fetch(lanes, limit) : [];
    if (tickets.length === 0) return [];
    const [loaded] = await this.store.rows<{ claims: TicketClaim[] | null }>(
      `SELECT json_agg(claim) AS claims FROM (
         SELECT j.id, j.ticket, j.lane, j.queue, j.name, j.priority, j.attempt, j.crashes,
                -- One that was cancelled and keeps nothing has no call, and will not be started.
                coalesce(j.call, '{"payload": ""}') AS call,
                j.lone_crashes AS "loneCrashes", j.rate_key AS "rateKey",
                round(extract(epoch FROM j.scheduled_for) * 1000) AS "scheduledFor",
                j.is_limited OR j.has_lapsed OR j.finished_at IS NOT NULL
                  OR ${isPaused(this.store.schema)} AS "mustAsk"
           FROM ${GIVEN} JOIN ${this.store.jobs} j USING (id, ticket)
          ORDER BY j.priority DESC, j.run_at, j.position) claim`,
      idsAndTickets(tickets),
    );
    const claims = loaded!.claims ?? [];
    for (const claim of claims) claim.scheduledFor ??= undefined;
    if (claims.length === tickets.length) return claims;

    // The others are void: their jobs were changed or deleted after they had been issued.
    const valid = new Set(claims.map(({ ticket }) => ticket));
    await this.tickets.delete(tickets.filter(({ ticket }) => !valid.has(ticket)));
    if (tickets.length < limit) return claims;
    return [...claims, ...(await this.claim(lanes, limit - claims.length))];
  }

  async start(claims: readonly TicketClaim[]): Promise<boolean[]> {
    const { schema, jobs } = this.store;
    // Only jobs with a rate limit signal `Admission`, because a start spends their token.
    const [change] = await this.store.rows<Change>(
      `WITH started AS (
         UPDATE ${jobs} j SET state = 'running', started_at = now(), has_started = true,
                settled_ticket = NULL
           FROM ${GIVEN}
          WHERE j.id = g.id AND j.ticket = g.ticket AND j.finished_at IS NULL
            AND NOT ${isPaused(schema)}
            AND NOT EXISTS (SELECT FROM ${schema}.durable_rates
                             WHERE key = j.rate_key AND held_until > now())
         RETURNING ${CHANGED}),
       changed AS (SELECT * FROM started WHERE rate_key <> ''), ${signalSql(schema)}
       SELECT ${SUMMARY} FROM started`,
      idsAndTickets(claims),
    );
    if (claims.some(({ rateKey }) => rateKey)) this.onChange(change!);
    const started = new Set(change!.ids);
    return claims.map(({ id }) => started.has(id));
  }

  /** On the reserved connection, since the pool may be full. If that one fails, on the pool. */
  renew(claims: readonly TicketClaim[]): Promise<ClaimStatus[]> {
    const { store } = this;
    return this.#renewThrough(store.through(store.database.reserved), claims).catch(() =>
      this.#renewThrough(store, claims),
    );
  }

  async save({ id, ticket }: TicketClaim, patch: ClaimPatch): Promise<void> {
    const { startedAt, isAlone, progress } = patch;
    await this.store.rows(
      `UPDATE ${this.store.jobs}
          SET state = 'running', has_started = true, started_at = coalesce(${instant('$3::float8')}, started_at),
              is_alone = coalesce($4, is_alone), progress = coalesce($5::json, progress)
        WHERE id = $1 AND ticket = $2 AND finished_at IS NULL`,
      [id, ticket, startedAt, isAlone, progress].map((value) => value ?? null),
    );
  }

  async #renewThrough(store: Store, claims: readonly TicketClaim[]): Promise<ClaimStatus[]> {
    await this.tickets.touch(claims, store, RENEWAL_TIMEOUT);
    const rows = await store.rows<{ ticket: string; status: ClaimStatus }>(
      `SELECT j.ticket, CASE WHEN j.finished_at IS NULL THEN 'held' ELSE 'finished' END AS status
         FROM ${GIVEN} JOIN ${store.jobs} j USING (id, ticket)`,
      idsAndTickets(claims),
      { timeout: RENEWAL_TIMEOUT },
    );
    const statuses = new Map(rows.map(({ ticket, status }) => [ticket, status]));
    return claims.map(({ ticket }) => statuses.get(ticket) ?? 'lost');
  }
}
