import { randomInt, randomUUID } from 'node:crypto';
import { afterEach, beforeEach, expect } from '@jest/globals';
import {
  settlementOf,
  type AttemptRecord,
  type Claim,
  type ClaimPatch,
  type Declaration,
  type EngineContext,
  type JobEngine,
  type JobKind,
  type NewJob,
  type OtherKind,
  type Outcome,
  type OutcomeCount,
  type QueueControls,
  type QueueDeclaration,
  type StoredAttempt,
  type Watcher,
  type WorkerInfo,
} from 'nestjs-async/internal/engine';

export interface EngineUnderTest {
  /** A further call gives another process's engine on the same store. */
  open(context: EngineContext): Promise<JobEngine>;
  /** Empties the store before each test, while no engine is open. Default: `testing.clear()`. */
  reset?(): Promise<unknown>;
  readonly hasKeyedLimits: boolean;
  /** All its engines share one connection, so the store cannot tell that a worker has gone. */
  readonly sharesConnection?: boolean;
}

export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
const DECLARED: QueueDeclaration[] = [
  { name: 'mail', keepFinished: HOUR },
  { name: 'other', keepFinished: HOUR },
  { name: 'brief', keepFinished: 300 },
  { name: 'fleeting', keepFinished: 0 },
  { name: 'mortal', keepFinished: HOUR, keepDead: 300 },
];
export const QUEUES = DECLARED.map(({ name }) => name);
export const METHOD = {
  owner: 'Mail.send',
  name: 'Mail.send',
  queue: 'mail',
  setup: '',
  hasOrderKey: false,
};

export const payload = (text: string) => ({ payload: JSON.stringify([text]) });
export const failure = (name = 'Error') => ({ name, message: `A ${name} happened` });
export const idsOf = (items: readonly { id: string }[]) => items.map(({ id }) => id);

export function newJob(fields: Partial<NewJob> = {}): NewJob {
  return { id: randomUUID(), queue: 'mail', name: 'Mail.send', call: payload('hi'), ...fields };
}

export function attemptOf(claim: Claim, outcome: StoredAttempt['outcome']): StoredAttempt {
  return { attempt: claim.attempt, outcome, startedAt: Date.now(), finishedAt: Date.now() };
}

export function settlement(claim: Claim, outcome: Outcome, record: AttemptRecord = {}) {
  const keep = DECLARED.find(({ name }) => name === claim.queue)?.keepFinished ?? HOUR;
  return settlementOf(claim, outcome, record, keep);
}

/** It writes down what it is told, and cannot run a method or a class `Unknown`, or the setup `old`. */
class RecordingWatcher implements Watcher {
  served = [...QUEUES];
  knowsAll = false;
  readonly woken: string[] = [];
  /** The latest list. */
  otherKinds: readonly OtherKind[] = [];
  readonly controls = new Map<string, QueueControls>();
  claimsChanged = 0;
  schedulesDue = 0;

  canRun({ queue, name, classes, setup }: JobKind) {
    const isKnown =
      !name.startsWith('Unknown') && !classes.includes('class Unknown') && setup !== 'old';
    return this.served.includes(queue) && (this.knowsAll || isKnown);
  }
  onJobs = (queue: string) => void this.woken.push(queue);
  onOtherJobs = (kinds: readonly OtherKind[]) => void (this.otherKinds = kinds);
  onControls = (queue: string, controls: QueueControls) => void this.controls.set(queue, controls);
  onClaimsChanged = () => void this.claimsChanged++;
  onSchedulesDue = () => void this.schedulesDue++;
}

// Near the largest safe integer, so that a store which rounds a token is found out.
let nextToken = Number.MAX_SAFE_INTEGER - randomInt(2 ** 32, 2 ** 40);

/** One process: its engine, and the steps that a worker takes with it. */
export class Process {
  readonly id = randomUUID();
  readonly watcher = new RecordingWatcher();
  info: WorkerInfo = {
    ...{ id: this.id, host: 'pod-1', pid: 7, lease: 10_000, revision: 1 },
    ...{ queues: QUEUES, methods: { 'Mail.send': '' } },
  };
  lastToken = 0;
  #stopping: Promise<void> | undefined;

  constructor(readonly engine: JobEngine) {}

  declare(declaration: Partial<Declaration> = { queues: DECLARED, methods: [METHOD] }) {
    return this.engine.declare({ queues: [], methods: [], ...declaration });
  }

  /** Makes it a worker. */
  async watch() {
    await this.heartbeat();
    await this.engine.worker.watch(this.watcher);
  }

  heartbeat(outcomes: OutcomeCount[] = []) {
    return this.engine.worker.heartbeat(this.info, outcomes);
  }

  /** Tells the store of a change in itself. */
  announce(change: Partial<WorkerInfo>) {
    this.info = { ...this.info, ...change, revision: this.info.revision + 1 };
    return this.heartbeat();
  }

  evict({ id }: { id: string }) {
    return this.engine.worker.evict(id, 0);
  }

  /** What a heartbeat says of each claim. */
  async statusOf(claims: readonly Claim[]) {
    const held = (await this.heartbeat()).claims;
    return claims.map(({ id, token }) => {
      const found = held.find((each) => each.id === id && each.token === token);
      if (!found) return 'lost';
      return found.isFinished ? 'finished' : 'held';
    });
  }

  /** Stores the jobs in one call, and gives the ids that do their work. */
  add(...jobs: Partial<NewJob>[]) {
    return this.engine.writer.add(jobs.map(newJob));
  }

  async get(id: string) {
    return (await this.engine.reader.get([id], { withCall: true }))[0];
  }

  async stateOf(id: string) {
    return (await this.get(id))?.state;
  }

  async statesOf(ids: readonly string[]) {
    return (await this.engine.reader.get(ids)).map((job) => job?.state);
  }

  /** By default it only prefetches. */
  async claim(limit = 100, queue = 'mail', freeSlots = 0) {
    await this.engine.worker.catchUp();
    this.lastToken = nextToken++;
    return this.engine.worker.claim({ queue, token: this.lastToken, limit, freeSlots });
  }

  /** Claims the next job, which starts it. */
  async start(queue = 'mail') {
    const claims = await this.claim(1, queue, 1);
    expect(claims).toMatchObject([{ isStarted: true, mustAsk: false }]);
    return claims[0];
  }

  save(claim: Claim, patch: Omit<ClaimPatch, 'claim'>) {
    return this.engine.worker.save([{ claim, ...patch }]);
  }

  async settle(claim: Claim, outcome: Outcome, record: AttemptRecord = {}) {
    return (await this.engine.worker.settle([settlement(claim, outcome, record)]))[0];
  }

  complete(claim: Claim, record: AttemptRecord = {}) {
    const attempt = { ...attemptOf(claim, 'completed'), worker: this.id };
    return this.settle(claim, { type: 'completed' }, { attempt, ...record });
  }

  fail(claim: Claim, outcome: Outcome = { type: 'dead' }, error = failure()) {
    const attempt = { ...attemptOf(claim, 'failed'), worker: this.id, error };
    return this.settle(claim, outcome, { attempt, error });
  }

  /** Stores a job and lets it fail for good. No other job of its queue may be due. */
  async addDead(job: Partial<NewJob> = {}, error = failure()) {
    const [id] = await this.add(job);
    await this.fail(await this.start(job.queue), { type: 'dead' }, error);
    return id;
  }

  /** Lets all of `duration` pass, whatever becomes due on the way. */
  async skip(duration: number) {
    for (let left = duration, standstills = 0; left > 0;) {
      await this.engine.worker.catchUp();
      const passed = await this.engine.testing.fastForward(left);
      if (passed === 0 && ++standstills > 20)
        throw new Error('A due job or schedule keeps time from passing');
      left -= passed;
    }
  }

  async statsOf(queue = 'mail') {
    return (await this.engine.reader.queues()).find((stats) => stats.queue === queue)!;
  }

  /** It does not sign off, so to the store it is as if it had been killed. */
  stop() {
    return (this.#stopping ??= this.engine.worker.unwatch().then(() => this.engine.close()));
  }
}

export interface JoinOptions {
  /** Without it, the process only stores and reads jobs. Default true. */
  watches?: boolean;
  knowsAll?: boolean;
}

/** The processes that share one store. */
export class Store {
  #processes: Process[] = [];
  #troubles: unknown[] = [];

  constructor(readonly subject: EngineUnderTest) {}

  /** A process that is open and watching from the beginning. */
  get main() {
    return this.#processes[0];
  }

  async begin() {
    await this.subject.reset?.();
    const { engine } = await this.#open();
    if (!this.subject.reset) await engine.testing.clear();
    await this.main.declare();
    await this.main.watch();
    for (const { id } of (await this.main.heartbeat()).others) await this.main.evict({ id });
  }

  async join({ watches = true, knowsAll = false }: JoinOptions = {}) {
    const joined = await this.#open();
    joined.watcher.knowsAll = knowsAll;
    await joined.declare();
    if (watches) await joined.watch();
    return joined;
  }

  async end() {
    await Promise.all(this.#processes.splice(0).map((each) => each.stop()));
    expect(this.#troubles.splice(0)).toEqual([]);
  }

  async #open() {
    const engine = await this.subject.open({
      onTrouble: (error) => this.#troubles.push(error),
      onStuck: (_command, error) => this.#troubles.push(error),
      onUndelivered: (signal) => this.#troubles.push(signal),
    });
    const opened = new Process(engine);
    this.#processes.push(opened);
    return opened;
  }
}

export function useStore(subject: EngineUnderTest) {
  const store = new Store(subject);
  beforeEach(() => store.begin());
  afterEach(() => store.end());
  return store;
}
