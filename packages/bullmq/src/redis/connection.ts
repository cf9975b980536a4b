import { clearInterval, setInterval } from 'node:timers';
import type { Cluster, Redis, RedisOptions } from 'ioredis';
import { inCleanContext } from 'nestjs-async/internal';
import { messageOf } from 'nestjs-async/internal/codec';

/** A connection that has work and finishes none of it for this many seconds is dropped. */
const SILENCE_SECONDS = 4;
/** So is one whose oldest work is stuck, as when a BullMQ worker's own connection never opens. */
const STUCK_SECONDS = 9;

/** Answers of a Redis that is starting, failing over, moving a slot or unable to save. */
const UNAVAILABLE = /\b(LOADING|BUSY|READONLY|MASTERDOWN|CLUSTERDOWN|TRYAGAIN|NOREPLICAS|MISCONF) /;
/** What ioredis says when it cannot deliver a command. */
const UNDELIVERED = /Connection is closed|Stream isn't writeable|Cluster redirections|slots cache/;

/** Redis is down, silent, full or unable to take commands. Trying again later can help. */
export class RedisUnavailableError extends Error {
  override readonly name = 'RedisUnavailableError';
}

/**
 * One connection, which is never reopened: when it breaks or goes silent, all that is in flight
 * rejects. So no command is sent twice, or sent after its caller has given up.
 */
export class Connection {
  readonly #inFlight = new Set<(error: Error) => void>();
  readonly #ready: Promise<unknown>;
  #failure: RedisUnavailableError | undefined;
  #watchdog: NodeJS.Timeout | undefined;
  #silentSeconds = 0;
  #oldest: unknown;
  #stuckSeconds = 0;

  constructor(
    readonly client: Redis | Cluster,
    private readonly onDropped: () => void = () => {},
  ) {
    let lastError: unknown;
    client.on('error', (error) => (lastError = error));
    client.once('close', () => this.drop(lastError ?? 'the connection was closed'));
    this.#ready = connect(client).catch((error: unknown) => this.drop(lastError ?? error));
  }

  get isOpen(): boolean {
    return !this.#failure;
  }

  /** `work` may send several commands, but must be small enough to end within the deadline. */
  run<Value>(work: () => Promise<Value>): Promise<Value> {
    if (this.#failure) return Promise.reject(this.#failure);
    // It counts ticks, so time for which the event loop was blocked is not held against Redis.
    this.#watchdog ??= setInterval(() => this.#checkSilence(), 1000).unref();

    return new Promise((resolve, reject) => {
      this.#inFlight.add(reject);
      const onAnswer = (): void => {
        this.#silentSeconds = 0;
        this.#inFlight.delete(reject);
      };
      this.#ready
        .then(() => (this.#failure ? Promise.reject(this.#failure) : this.#corked(work)))
        .then(
          (value) => {
            onAnswer();
            resolve(value);
          },
          (error: Error) => {
            onAnswer();
            // ioredis attaches the command, whose arguments may hold secrets.
            delete (error as { command?: unknown }).command;
            if (isConnectionFailure(error)) this.drop(error);
            reject(this.#failure ?? error);
          },
        );
    });
  }

  /** The sockets that are open now no longer keep the process alive. */
  unref(): void {
    // A cluster has one for each node, and one more for its subscriptions.
    const cluster = this.client as unknown as {
      nodes?(): Redis[];
      subscriber?: { getInstance(): Redis | null };
    };
    const clients = [this.client, ...(cluster.nodes?.() ?? []), cluster.subscriber?.getInstance()];
    for (const client of clients) (client as Partial<Redis> | undefined)?.stream?.unref();
  }

  drop(cause: unknown): void {
    if (this.#failure) return;
    const reason = typeof cause === 'string' ? cause : messageOf(cause);
    this.#failure = new RedisUnavailableError(
      `Redis is not available: ${reason}`,
      // A refused command carries its arguments, which can be a password or a job's payload.
      typeof cause === 'string' || isReply(cause) ? {} : { cause },
    );
    clearInterval(this.#watchdog);
    for (const reject of this.#inFlight) reject(this.#failure);
    this.#inFlight.clear();
    this.onDropped();
    this.client.disconnect();
  }

  /** The commands of one turn of the event loop go out in one write. A cluster has no `stream`. */
  #corked<Value>(work: () => Value): Value {
    const { stream } = this.client as Partial<Redis>;
    stream?.cork();
    process.nextTick(() => stream?.uncork());
    return work();
  }

  #checkSilence(): void {
    const [oldest] = this.#inFlight;
    this.#stuckSeconds = oldest === this.#oldest ? this.#stuckSeconds + 1 : 0;
    this.#oldest = oldest;
    if (!oldest) {
      clearInterval(this.#watchdog);
      this.#watchdog = undefined;
    } else if (++this.#silentSeconds > SILENCE_SECONDS) {
      this.drop(`it has not answered for ${SILENCE_SECONDS} s`);
    } else if (this.#stuckSeconds >= STUCK_SECONDS) {
      this.drop(`a command has not ended in ${STUCK_SECONDS} s`);
    }
  }
}

/** Opens a connection when one is needed, and another when that has been dropped. */
export class Reconnecting<Opened extends { readonly connection: Connection }> {
  #opened: Opened | undefined;
  #isClosed = false;
  #isBackground = false;

  constructor(private readonly open: () => Opened) {}

  /** Gives `work` a deadline. */
  async use<Value>(work: (opened: Opened) => Promise<Value>): Promise<Value> {
    if (this.#isClosed) throw new Error('The BullMQ engine is closed.');
    if (!this.#opened?.connection.isOpen) this.#opened = inCleanContext(this.open);
    const opened = this.#opened;
    const answer = opened.connection.run(() => work(opened));
    return this.#isBackground ? answer.finally(() => opened.connection.unref()) : answer;
  }

  /** From now on, an open connection does not keep the process alive. */
  unref(): void {
    this.#isBackground = true;
    this.#opened?.connection.unref();
  }

  close(): void {
    this.#isClosed = true;
    this.#opened?.connection.drop('the BullMQ engine is closed');
  }
}

/** If the server lacks the database, ioredis would go on in database 0. */
async function connect(client: Redis | Cluster): Promise<void> {
  await client.connect();
  const { db = 0 } = client.options as RedisOptions;
  if (db !== 0) await client.select(db);
}

function isReply(error: unknown): boolean {
  return (error as Error | undefined)?.name === 'ReplyError';
}

/** Whether a new connection may do better. A cluster's client wraps answers in a plain `Error`. */
export function isConnectionFailure(error: Error): boolean {
  return 'syscall' in error || UNAVAILABLE.test(error.message) || UNDELIVERED.test(error.message);
}
