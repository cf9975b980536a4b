import { isDeepStrictEqual } from 'node:util';
import type { History, OperationOutcome, Request } from 'nestjs-async/internal/durable';
import type { StoredSignal } from 'nestjs-async/internal/engine';
import type { Body, TurnResult } from './body.js';
import type { Journal } from './journal.js';
import type { Operation } from './operations.js';
import type { Waits } from './waits.js';

/** A wait that has got a signal, and whose turn has led to nothing. */
interface Doubt {
  readonly holder: string;
  readonly signal: StoredSignal;
}

const isSilent = ({
  asked,
  changes = [],
}: {
  asked: readonly unknown[];
  changes?: readonly unknown[];
}): boolean => asked.length + changes.length === 0;

const haveSameClasses = (left: Request, right: Request): boolean =>
  left.kind === right.kind && isDeepStrictEqual(left.terms, right.terms);

/**
 * Keeps a wait that has lost a race unseen from swallowing a signal. Such a wait looks like a member
 * of `Promise.all`: it takes its signal, and the body asks for nothing. So that signal is in doubt,
 * and can go to another wait as long as the body replays without it. A replay has no effect.
 *
 * A method that moves a signal gives the body that goes on in place of the old one.
 */
export class Doubts {
  /** The positions of the signals that were tried on other waits since the body last went on. */
  readonly #tried = new Set<number>();
  #movedTo: string | undefined;

  constructor(
    private readonly journal: Journal,
    private readonly waits: Waits,
    private readonly body: () => Body,
    private readonly newBody: () => Body,
  ) {}

  get #history(): History {
    return this.journal.history;
  }

  /**
   * Call it after each recorded turn. If the body now waits for a signal that is in doubt, the wait
   * that holds it has probably lost a race, so the signal is taken back for the new wait.
   */
  async afterTurn(name: string, turn: TurnResult): Promise<Body | undefined> {
    const history = this.#history;
    if (name !== this.#movedTo) this.#tried.clear();
    if (isSilent(turn) && history.get(name).outcome?.signal) {
      history.update(name, { isInDoubt: true });
    }
    if (!turn.asked.some(({ wish }) => wish.kind === 'signal')) return undefined;
    let body: Body | undefined;
    for (const { holder, signal } of this.#all()) {
      if (!turn.asked.some((wait) => this.waits.takes(wait, signal))) continue;
      const without = await this.#replayWithout(holder);
      if (!without) continue;
      history.takeBackSignal(holder, { hasGivenWay: true });
      body = without;
    }
    return body;
  }

  /** Moves a signal in doubt to an open wait, if the body would then go on without its holder. */
  async tryOtherWaits(): Promise<Body | undefined> {
    const waits = [...this.body().open.values()].filter(
      ({ wish, answer }) => wish.kind === 'signal' && !answer.isLost,
    );
    if (waits.length === 0) return undefined;
    for (const doubt of this.#all().filter((each) => this.#isWorthTrying(each))) {
      this.#tried.add(doubt.signal.position);
      const others = waits.filter((wait) => this.waits.takes(wait, doubt.signal));
      const isWorthIt = others.some(({ name }) => !this.body().areTogether(doubt.holder, name));
      const trial = isWorthIt ? await this.#replayWithout(doubt.holder) : undefined;
      if (!trial) continue;
      // The body may need several. The oldest is tried last, so that it gets the oldest signal.
      for (const { name } of others.reverse()) {
        const turn = await trial.takeTurn(name, this.#outcomeOf(doubt));
        if (!isSilent(turn) || trial.end) return this.#move(doubt, name);
      }
    }
    return undefined;
  }

  /** The body can only go on with one of these, whose signals have gone to later waits. */
  async giveBackTo(waits: readonly Operation[]): Promise<Body | undefined> {
    for (const doubt of this.#all()) {
      const wait = waits.find((each) => this.waits.takes(each, doubt.signal));
      if (wait && (await this.#replayWithout(doubt.holder))) return this.#move(doubt, wait.name);
    }
    return undefined;
  }

  /**
   * Finds a signal that the body never used, although it acted on a wait that went without it.
   *
   * @param last the operation whose outcome has ended the body
   */
  async findSwallowed(last: string): Promise<{ holder: string; wait: string } | undefined> {
    const needs = async (name: string): Promise<boolean> => {
      const trial = this.newBody();
      if (name === last || (await trial.replay(name))) return true;
      if (!trial.end && trial.open.has(last)) await trial.takeTurn(last);
      return !isDeepStrictEqual(trial.end, this.body().end);
    };
    for (const doubt of this.#all()) {
      const waits = this.#wentWithout(doubt);
      if (waits.length === 0 || (await needs(doubt.holder))) continue;
      for (const wait of waits) if (await needs(wait)) return { holder: doubt.holder, wait };
    }
    return undefined;
  }

  /** The signals in doubt without which the body has done the same. */
  async findUnused(): Promise<StoredSignal[]> {
    const unused: StoredSignal[] = [];
    for (const { holder, signal } of this.#all()) {
      if (!(await this.newBody().replay(holder))) unused.push(signal);
    }
    return unused;
  }

  /** The oldest signal first. */
  #all(): Doubt[] {
    const history = this.#history;
    const { signals } = this.journal;
    if (signals.length === 0) return [];
    const names = history.where(({ isInDoubt, turn }) => !!isInDoubt && !!turn);
    const holders = new Map(names.map((name) => [history.get(name).outcome!.signal, name]));
    return signals
      .filter(({ position }) => holders.has(position))
      .map((signal) => ({ holder: holders.get(signal.position)!, signal }));
  }

  /**
   * A trial already gives the signal to every wait for its class. So when one more of those ends, and
   * the body asks for nothing, another trial would show the same. Leaving it out saves many replays.
   */
  #isWorthTrying({ holder, signal }: Doubt): boolean {
    const history = this.#history;
    const last = history.turns.at(-1)!;
    if (this.#tried.has(signal.position)) return false;
    if (last === holder || last === this.#movedTo || !isSilent(history.get(last).turn!))
      return true;
    return !haveSameClasses(this.#requestOf(last), this.#requestOf(holder));
  }

  /** The waits that could have taken the signal, and have timed out or taken a later one. */
  #wentWithout({ holder, signal }: Doubt): string[] {
    const history = this.#history;
    return history
      .where(({ outcome }) => !!outcome && (outcome.signal ?? Infinity) > signal.position)
      .filter((name) => {
        const request = this.#requestOf(name);
        if (request.kind !== 'signal' || signal.at > (request.until ?? Infinity)) return false;
        if (this.body().areTogether(holder, name)) return false;
        return (
          request.terms!.includes(signal.key) || haveSameClasses(request, this.#requestOf(holder))
        );
      });
  }

  /** Gives nothing if the body has used that signal, which ends the doubt. */
  async #replayWithout(holder: string): Promise<Body | undefined> {
    const history = this.#history;
    if (!history.get(holder).isInDoubt) return undefined;
    const body = this.newBody();
    if (!(await body.replay(holder)) && !body.end) return body;
    for (const { holder: name } of this.#all()) {
      const isUsed = name === holder || this.body().areTogether(holder, name);
      if (isUsed) history.update(name, { isInDoubt: undefined });
    }
    return undefined;
  }

  async #move(doubt: Doubt, wait: string): Promise<Body> {
    const outcome = this.#outcomeOf(doubt);
    this.#history.takeBackSignal(doubt.holder);
    this.#history.end(wait, outcome);
    this.#movedTo = wait;
    const body = this.newBody();
    const mismatch = await body.replay();
    if (mismatch) throw mismatch;
    return body;
  }

  #outcomeOf({ holder }: Doubt): OperationOutcome {
    return this.#history.get(holder).outcome!;
  }

  #requestOf(name: string): Request {
    return this.#history.requests.get(name)!.request;
  }
}
