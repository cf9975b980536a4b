import { batchesOf, MAX_BATCH_BYTES } from 'nestjs-async/internal';
import { isControl, type Command, type Control } from 'nestjs-async/internal/engine';
import type { TransactionTarget } from 'nestjs-async/internal/engine';
import { currentTransaction, NoTransactionError } from 'nestjs-async/transactions';
import type { Transaction } from 'nestjs-async/transactions';
import { ForeignTransactionError } from '../errors.js';
import type { Relay, Subjects } from '../outbox/relay.js';
import type { JobDraft } from '../stored-call.js';
import { sizeOf } from './new-job.js';
import { wantedResults } from './receipt.js';
import { Uncommitted } from './uncommitted.js';

/** What a control would do at the time of its call. */
export interface Plan<Answer> {
  readonly controls: readonly Control[];
  readonly answer: Answer;
}

export interface Change<Answer> {
  readonly subjects: Subjects;
  /** See `CatchUpOptions`. */
  readonly findKeys?: () => Promise<Subjects>;
  /** Outside a transaction. */
  apply(): Promise<Answer>;
  /** In one. It only reads, and sees in `earlier` what the transaction has asked for so far. */
  plan(earlier: Uncommitted): Promise<Plan<Answer>>;
}

type Target = Pick<TransactionTarget, 'write'>;

interface Entry {
  /** The transaction itself, or the savepoint in which the call was made. */
  readonly scope: Transaction;
  readonly owner: string;
  /** A control's are known only once it has been planned. */
  commands: readonly Command[];
  readonly args?: readonly unknown[];
  /** A job that its caller stores after the commit. It turns false if the transaction writes it. */
  isDeferred?: boolean;
}

/** Beyond this, jobs are not kept in memory until the commit. */
const MAX_HELD_BYTES = 4 * MAX_BATCH_BYTES;

/** Long enough for the cancel that follows a job to reach the store, through any outage. */
const HELD_BACK_MILLIS = 365 * 24 * 60 * 60 * 1_000;

/** Makes jobs and controls a part of the caller's transaction. */
export class TransactionWriter {
  readonly #open = new WeakMap<Transaction, TransactionCommands>();
  /** Those since the last control. Until one comes, the transaction may be on any database. */
  readonly #deferred = new WeakMap<Transaction, Entry[]>();

  constructor(
    private readonly engine: TransactionTarget | undefined,
    private readonly outbox: Relay | undefined,
    private readonly keepsFinished: (queue: string) => boolean,
  ) {}

  /** The caller must `join` the result to `scope`. */
  addJob(
    scope: Transaction,
    owner: string,
    job: JobDraft,
    args: readonly unknown[],
  ): Promise<void> {
    return this.#commandsOf(scope, owner).addJob({ scope, owner, commands: [job], args });
  }

  /**
   * For a job that is to be stored after the commit. A control could not follow it there, so a
   * transaction that writes one writes the earlier of these jobs too.
   *
   * @returns after the commit, whether the job is still the caller's to store
   */
  deferJob(
    scope: Transaction,
    owner: string,
    job: JobDraft,
    args: readonly unknown[],
  ): () => boolean {
    const entry = { scope, owner, commands: [job], args, isDeferred: true };
    const entries = this.#deferred.get(scope.outermost) ?? [];
    entries.push(entry);
    this.#deferred.set(scope.outermost, entries);
    return () => entry.isDeferred;
  }

  /**
   * Makes a change now, or in a transaction if and only if that commits, and then in the order of
   * the calls. Call it before the first `await`, as the caller may not wait.
   *
   * @param owner such as `'DurableJobs.cancel'`, for errors
   */
  async change<Answer>(owner: string, change: Change<Answer>): Promise<Answer> {
    const scope = currentTransaction();
    const catchUp = (): unknown =>
      this.outbox?.catchUp(change.subjects, { findKeys: change.findKeys });
    if (!scope?.isOpen) {
      if (scope) await requireCommit(scope, owner);
      await catchUp();
      return change.apply();
    }
    const plan = async (): Promise<Answer> => {
      const commands = this.#commandsOf(scope, owner);
      for (const entry of this.#deferred.get(scope.outermost)?.splice(0) ?? [])
        commands.note(entry);
      return commands.addControls({ scope, owner, commands: [] }, async (earlier) => {
        await catchUp();
        return this.#readDuring(scope, () => change.plan(earlier));
      });
    };
    const answer = plan();
    scope.join(answer);
    return answer;
  }

  /** Runs `read` once the engine has what was committed about the subjects, also in a transaction. */
  async read<Result>(subjects: Subjects, read: () => Promise<Result>): Promise<Result> {
    const scope = currentTransaction();
    await this.outbox?.catchUp(subjects);
    return this.#readDuring(scope, read);
  }

  /**
   * Whether the transaction has a call or a control for a job.
   *
   * @param resolve reads the id of the job that `id` leads to
   */
  async concerns(scope: Transaction, id: string, resolve: () => Promise<string>): Promise<boolean> {
    const isCall = (entry: Entry): boolean =>
      entry.scope.status !== 'rolled-back' && (entry.commands[0] as JobDraft).id === id;
    if (this.#deferred.get(scope.outermost)?.some(isCall)) return true;
    const commands = this.#open.get(scope.outermost);
    return !!commands && commands.concerns(id, () => this.#readDuring(scope, resolve));
  }

  #readDuring<Result>(
    scope: Transaction | undefined,
    read: () => Promise<Result>,
  ): Promise<Result> {
    const readDuring = this.engine?.readDuring;
    return readDuring && scope?.isOpen ? readDuring(scope, read) : read();
  }

  #commandsOf(scope: Transaction, owner: string): TransactionCommands {
    const { outermost } = scope;
    let commands = this.#open.get(outermost);
    if (!commands) {
      const target = this.#targetOf(scope, owner);
      commands = new TransactionCommands(outermost, target, this.keepsFinished);
      this.#open.set(outermost, commands);
      // The question cannot be asked in a savepoint that has failed. A later call asks again.
      target.catch(() => this.#open.delete(outermost));
    }
    return commands;
  }

  /** A write verifies the database, so only a choice between two targets costs a statement. */
  #targetOf(scope: Transaction, owner: string): Promise<Target> {
    const engine = scope.sql && this.engine;
    const outbox = this.outbox && scope[this.outbox.table.dialect] && this.outbox;
    if (engine && outbox) return engine.joins(scope).then((joins) => (joins ? engine : outbox));
    const only = engine ?? outbox;
    if (only) return Promise.resolve(only);
    throw new ForeignTransactionError(owner);
  }
}

/**
 * The commands of one transaction and its savepoints. They are written just before the commit, in
 * the order of their calls, so that any number of calls costs the transaction one statement or a few.
 */
class TransactionCommands {
  readonly #uncommitted: Uncommitted;
  #unwritten: Entry[] = [];
  /** Deferred jobs that an earlier write had no control for. */
  #passedOver: Entry[] = [];
  #bytes = 0;
  #hasControls = false;
  /** Plans and writes take turns. It never rejects. */
  #lastTurn: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly transaction: Transaction,
    private readonly target: Promise<Target>,
    keepsFinished: (queue: string) => boolean,
  ) {
    this.#uncommitted = new Uncommitted(keepsFinished);
  }

  /** Gives a job its place among the commands. */
  note(entry: Entry): void {
    this.#add(entry);
    const note = (): void => this.#uncommitted.add(entry.scope, entry.commands);
    // A control that is still being planned must not see the jobs of later calls.
    if (this.#hasControls) void this.#inTurn(note);
    else note();
  }

  async addJob(entry: Entry): Promise<void> {
    const { scope, commands } = entry;
    this.note(entry);
    this.#bytes += sizeOf(commands[0]!);
    await this.target;
    // The rollback of a savepoint would undo the earlier jobs too. On MySQL, a write that is queued
    // behind the caller's statement would commit by itself if that ends in a deadlock.
    const mayWriteEarly = scope === this.transaction && !this.#hasControls && !scope.mysql;
    if (this.#bytes > MAX_HELD_BYTES && mayWriteEarly) await this.#write();
  }

  addControls<Answer>(entry: Entry, plan: Change<Answer>['plan']): Promise<Answer> {
    this.#add(entry);
    this.#hasControls = true;
    return this.#inTurn(async () => {
      await this.target;
      const { controls, answer } = await plan(this.#uncommitted);
      entry.commands = controls;
      this.#uncommitted.add(entry.scope, controls);
      return answer;
    });
  }

  /** It takes a turn, so it knows of the controls that nobody has awaited. */
  concerns(id: string, resolve: () => Promise<string>): Promise<boolean> {
    const earlier = this.#uncommitted;
    return this.#inTurn(async () => earlier.has(id) || earlier.has(await resolve()));
  }

  #add(entry: Entry): void {
    if (this.#unwritten.push(entry) > 1) return;
    this.transaction.writeAtCommit(() => this.#write());
  }

  #inTurn<Result>(work: () => Result | Promise<Result>): Promise<Result> {
    const turn = this.#lastTurn.then(work);
    this.#lastTurn = turn.catch(() => {});
    return turn;
  }

  #write(): Promise<void> {
    const unwritten = this.#unwritten.filter(({ scope }) => scope.status !== 'rolled-back');
    this.#unwritten = [];
    this.#bytes = 0;
    return this.#inTurn(async () => {
      const all = [...this.#passedOver, ...unwritten];
      const hasControl = all.some(({ commands }) => commands.some(isControl));
      const entries = all.filter(({ isDeferred }) => hasControl || !isDeferred);
      this.#passedOver = all.filter(({ isDeferred }) => !hasControl && isDeferred);
      const commands = entries.flatMap((entry) => this.#toWrite(entry));
      // Only the commands of one write are sure to keep their order.
      for (const batch of hasControl ? [commands] : batchesOf(commands, sizeOf)) {
        if (await (await this.target).write(this.transaction, batch)) continue;
        throw new ForeignTransactionError(entries.find(({ isDeferred }) => !isDeferred)!.owner);
      }
      for (const entry of entries) entry.isDeferred = false;
    });
  }

  #toWrite({ commands, args }: Entry): readonly Command[] {
    if (!args) return commands;
    const job = commands[0] as JobDraft;
    if (wantedResults.has(args)) job.isWatched = true;
    // Commands are applied one after another, and a worker must not start the job in between.
    const isTakenBack = this.#hasControls && this.#uncommitted.isTakenBack(job);
    return isTakenBack ? [{ ...job, runAt: undefined, delay: HELD_BACK_MILLIS }] : commands;
  }
}

/** For a call from code that has outlived its transaction. */
export async function requireCommit(transaction: Transaction, owner: string): Promise<void> {
  if (transaction.status === 'active') await new Promise((end) => transaction.afterCompletion(end));
  if (transaction.status === 'committed') return;
  throw new NoTransactionError(
    `${owner} was called in a transaction that had rolled back, so it stored no job and changed none.`,
  );
}
