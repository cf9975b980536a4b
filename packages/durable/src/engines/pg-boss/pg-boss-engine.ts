import { coalesce, endsWithin } from 'nestjs-async/internal';
import { isOutage, openDatabase } from 'nestjs-async/internal/sql';
import type { DatabaseSource, Statements } from 'nestjs-async/internal/sql';
import type { PgBoss } from 'pg-boss';
import { waitOutUnaskedStarts, type Claim, type Settlement } from '../../engine/claim.js';
import type { EngineContext, JobEngine, JobEngineFactory } from '../../engine/job-engine.js';
import type { MethodDeclaration, QueueControls } from '../../engine/job-engine.js';
import type { StoredQueue, Watcher } from '../../engine/job-engine.js';
import { dependsOnEarlierCalls, type NewJob } from '../../engine/job.js';
import { PostgresOutboxTable } from '../../outbox/postgres-table.js';
import { Relay } from '../../outbox/relay.js';
import { Admission } from './admission.js';
import { startBoss } from './boss.js';
import type { Change } from './changes.js';
import { Claims, type TicketClaim } from './claims.js';
import { attendLanes } from './deserted-lanes.js';
import { JobControls } from './job-controls.js';
import { JobQueries } from './job-queries.js';
import { JobWriter, type Written } from './job-writer.js';
import { Lanes } from './lanes.js';
import { OutcomeCounts } from './outcome-counts.js';
import { Outcomes, type TicketSettlement } from './outcomes.js';
import { QueueTable } from './queue-table.js';
import { ScheduleTable } from './schedule-table.js';
import { INBOX_TABLE } from './schema.js';
import { Store } from './store.js';
import { LEASE_MILLIS, Tickets } from './tickets.js';
import { clearTables, fastForward } from './time-travel.js';
import { Version1 } from './version-1.js';
import { Watch } from './watch.js';

export function pgBossEngine(source: DatabaseSource, schema: string): JobEngineFactory {
  return {
    async open(context) {
      const database = await openDatabase(source, 'DurableModule');
      let boss: PgBoss | undefined;
      try {
        boss = await startBoss(database, schema, (error) => context.onTrouble(error));
        const inbox = await PostgresOutboxTable.open(database, schema, INBOX_TABLE, {
          isInbox: true,
        });
        return new PgBossEngine(new Store(database, schema), boss, inbox, context);
      } catch (error) {
        await boss?.stop({ graceful: false });
        await database.close();
        throw error;
      }
    },
  };
}

/** At boot, a large store of format 1 is moved this many steps. Workers move the rest. */
const ADOPTIONS_AT_BOOT = 25;

/** How long upkeep that is under way may delay a shutdown. Any other process can finish it. */
const CLOSE_WAIT_MILLIS = 1_000;

/**
 * Jobs in PostgreSQL. A caller's transaction writes only to the inbox, a plain table with no keys,
 * from which a relay moves the jobs on after the commit.
 */
class PgBossEngine implements JobEngine {
  readonly leaseDuration = LEASE_MILLIS;
  readonly isOutage = isOutage;
  readonly schedules: ScheduleTable;
  readonly #lanes: Lanes;
  readonly #tickets: Tickets;
  readonly #writer: JobWriter;
  readonly #claims: Claims;
  readonly #counts: OutcomeCounts;
  readonly #outcomes: Outcomes;
  readonly #queries: JobQueries;
  readonly #controls: JobControls;
  readonly #queues: QueueTable;
  readonly #version1: Version1;
  readonly #relay: Relay<Statements, Written>;
  readonly #watch: Watch;
  readonly #admissions = coalesce(() => this.#admit());
  readonly #methods = new Set<string>();

  constructor(
    private readonly store: Store,
    private readonly boss: PgBoss,
    private readonly inbox: PostgresOutboxTable,
    private readonly context: EngineContext,
  ) {
    const onChange = (change: Change): void => this.#follow(change);
    const onTrouble = (error: unknown): void => context.onTrouble(error);
    this.#lanes = new Lanes(store);
    this.#tickets = new Tickets(store, boss);
    this.#writer = new JobWriter(this.#lanes);
    this.#claims = new Claims(store, this.#tickets, onChange);
    this.#counts = new OutcomeCounts(store);
    this.#outcomes = new Outcomes(store, this.#tickets, this.#counts, context, onChange);
    this.#queries = new JobQueries(store);
    this.#controls = new JobControls(store, context, onChange, () => this.#watch.tell('cancelled'));
    this.#queues = new QueueTable(store);
    this.#version1 = new Version1(store, this.#tickets, this.#lanes, this.#writer, onChange);
    this.schedules = new ScheduleTable(store, (delay) => this.#watch.tellDueIn(delay));
    this.#relay = new Relay(inbox, {
      isOutage,
      onTrouble,
      onStuckJob: (job, error) => context.onStuckJob(job, error),
      deliver: (jobs, tx) => this.#writer.add(store.through(tx), jobs),
      onDelivered: ({ changes }) => changes.forEach(onChange),
    });
    this.#watch = new Watch(store, this.#lanes, inbox.hasRowsSql, onTrouble, {
      relay: () => this.#relay.flush(),
      admit: () => this.#admissions.add(),
      promote: () => this.#controls.promoteDue(),
      purge: () => this.#controls.purgeExpired(),
      rescue: () => this.#outcomes.rescue(),
      attend: (served, others) => attendLanes(store, served, others).then(onChange),
      count: () => this.#counts.write(),
      adopt: (isSteady) => this.#version1.adopt([...this.#methods], isSteady),
    });
  }

  async declare(queues: readonly string[], methods: readonly MethodDeclaration[]): Promise<void> {
    for (const { name } of methods) this.#methods.add(name);
    await this.#queues.declare(queues, methods);
    const { isSingleProcess } = this.store.database;
    for (let step = 0; step < ADOPTIONS_AT_BOOT; step++) {
      if (!(await this.#version1.adopt([...this.#methods], isSingleProcess))) break;
    }
  }

  async close(): Promise<void> {
    const finish = async (): Promise<void> => {
      await Promise.all([this.#relay.stop(), this.unwatch()]);
      await this.#admissions.idle();
      await this.#watch.idle();
    };
    await endsWithin(CLOSE_WAIT_MILLIS, finish());
    await this.boss.stop().finally(() => this.store.database.close());
  }

  async ping(): Promise<{ backlog: number }> {
    return { backlog: await this.inbox.backlog() };
  }

  joins: JobEngine['joins'] = (transaction) => this.#relay.joins(transaction);
  addIn: JobEngine['addIn'] = (transaction, jobs) => this.#relay.addIn(transaction, jobs);

  async add(jobs: readonly NewJob[]): Promise<string[]> {
    // A job with the same key that has been committed must come first.
    if (jobs.some(dependsOnEarlierCalls)) {
      await this.#relay.flush();
    }
    const { ids, changes } = await this.#writer.add(this.store, jobs);
    for (const change of changes) this.#follow(change);
    return ids;
  }

  watch(watcher: Watcher): Promise<void> {
    return this.#watch.start(watcher);
  }

  async unwatch(): Promise<void> {
    const stopped = this.#watch.stop().then(() => this.#counts.write());
    await endsWithin(
      CLOSE_WAIT_MILLIS,
      stopped.catch((error: unknown) => this.context.onTrouble(error)),
    );
  }

  async catchUp(): Promise<void> {
    await this.#watch.catchUp();
    await this.#admissions.idle();
    await this.#lanes.load();
  }

  claim(queue: string, limit: number): Promise<Claim[]> {
    return this.#claims.claim(this.#watch.runnableLanes(queue), limit);
  }

  start: JobEngine['start'] = (claims) => this.#claims.start(claims as TicketClaim[]);
  renew: JobEngine['renew'] = (claims) => this.#claims.renew(claims as TicketClaim[]);
  save: JobEngine['save'] = (claim, patch) => this.#claims.save(claim as TicketClaim, patch);

  settle(settlements: readonly Settlement[]): Promise<boolean[]> {
    return this.#outcomes.settle(settlements as TicketSettlement[]);
  }

  get: JobEngine['get'] = (ids) => this.#afterRelay(() => this.#queries.get(ids));
  list: JobEngine['list'] = (...args) => this.#afterRelay(() => this.#queries.list(...args));
  count: JobEngine['count'] = (filter) => this.#afterRelay(() => this.#queries.count(filter));
  listIds: JobEngine['listIds'] = (...args) =>
    this.#afterRelay(() => this.#queries.listIds(...args));
  deadLetters: JobEngine['deadLetters'] = (...args) => this.#queries.deadLetters(...args);
  deadLetterGroups: JobEngine['deadLetterGroups'] = () => this.#queries.deadLetterGroups();

  async queues(): Promise<StoredQueue[]> {
    const counts = await this.#afterRelay(() => this.#queries.countsByQueue());
    const lastHourOf = await this.#counts.lastHour();
    const empty = { waiting: 0, delayed: 0, running: 0, dead: 0, oldestWaiting: 0 };
    return (await this.#queues.all()).map((queue) => ({
      ...(counts.get(queue.queue) ?? empty),
      ...queue,
      lastHour: lastHourOf(queue.queue),
    }));
  }

  async queueNames(): Promise<string[]> {
    return (await this.#queues.all()).map(({ queue }) => queue);
  }

  cancel: JobEngine['cancel'] = (ids) => this.#changeAndRecount(() => this.#controls.cancel(ids));
  promote: JobEngine['promote'] = (ids) =>
    this.#changeAndRecount(() => this.#controls.promote(ids));
  retry: JobEngine['retry'] = (ids) => this.#changeAndRecount(() => this.#controls.retry(ids));
  delete: JobEngine['delete'] = (...args) =>
    this.#changeAndRecount(() => this.#controls.delete(...args));

  async control(queue: string, change: QueueControls): Promise<void> {
    await this.#queues.control(queue, change);
    this.#watch.tellDueIn(0);
    if (change.isPaused) await waitOutUnaskedStarts();
  }

  fastForward(limit: number): Promise<number> {
    return this.#changeAndRecount(() => fastForward(this.store, limit));
  }

  async clear(): Promise<void> {
    await this.#counts.write();
    await this.#changeAndRecount(() => clearTables(this.store, this.#tickets));
    this.#watch.tellDueIn(0);
  }

  /** A job can be found as soon as its transaction has committed. */
  async #afterRelay<Result>(read: () => Promise<Result>): Promise<Result> {
    await this.#relay.flush();
    return read();
  }

  #changeAndRecount<Result>(change: () => Promise<Result>): Promise<Result> {
    return this.#afterRelay(change).finally(() => this.#queries.forgetCounts());
  }

  #follow({ lanes, hasSignals, dueIn }: Omit<Change, 'ids'>): void {
    for (const lane of lanes) this.#watch.tell(lane);
    if (dueIn !== null) this.#watch.tellDueIn(dueIn);
    if (hasSignals) this.#admissions.add().catch((error) => this.context.onTrouble(error));
  }

  async #admit(): Promise<void> {
    const { isUnfinished, ...admitted } = await Admission.pass(this.store);
    this.#follow({ ...admitted, hasSignals: isUnfinished });
  }
}
