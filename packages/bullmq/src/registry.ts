import type { Redis } from 'ioredis';
import { endsWithin } from 'nestjs-async/internal';
import type {
  Heartbeat,
  HeldClaim,
  OutcomeCount,
  StoredWorker,
  WorkerInfo,
  WorkerSigns,
} from 'nestjs-async/internal/engine';
import { fromLua, type LuaList } from './lua/scripts.js';
import { isCluster } from './redis/clients.js';
import type { Store } from './store.js';

/** For how many milliseconds a heartbeat waits for a connection or a node other than its own. */
const PATIENCE = 700;

interface Signs extends WorkerSigns {
  /** It keeps a subscription to its own channel. */
  readonly subscribes?: boolean;
  readonly startedAt: number;
  readonly lastSeenAt: number;
}

interface Beat {
  readonly claims: LuaList<Omit<HeldClaim, 'token'> & { token: string }>;
  readonly workers: Signs[];
  readonly startedAt: number;
  readonly wasUnknown: boolean;
  /** In seconds. Missing if Redis denies INFO. */
  readonly uptime?: number;
}

/**
 * The workers that Redis knows. Each subscribes to a channel of its own, and the kernel ends that
 * subscription when the process is killed. So the count of its subscribers tells if it is connected.
 */
export class Registry {
  /** Called when a claim of this worker may have changed. */
  onClaimsChanged = (): void => {};
  #id: string | undefined;
  #startedAt: number | undefined;
  #writtenRevision: number | undefined;

  constructor(private readonly store: Store) {}

  /** Of this process's worker, once it has sent a heartbeat. */
  get id(): string | undefined {
    return this.#id;
  }

  async heartbeat(worker: WorkerInfo, outcomes: readonly OutcomeCount[]): Promise<Heartbeat> {
    const { id, lease, isLeaving, revision, ...description } = worker;
    const { presence } = this.store;
    if (this.#id === undefined) {
      this.#id = id;
      await endsWithin(
        PATIENCE,
        presence.listen(this.#channelOf(id), () => this.onClaimsChanged()),
      );
    }
    const input = {
      signs: { id, lease, isLeaving, revision, subscribes: !presence.isDenied },
      startedAt: this.#startedAt,
      outcomes: outcomes.map(({ queue, name, outcome, count }) => ({
        field: JSON.stringify([queue, name, outcome]),
        count,
      })),
    };
    let beat: Beat | undefined;
    if (revision === this.#writtenRevision) beat = await this.store.run('heartbeat', input);
    if (!beat) {
      const info = JSON.stringify(description);
      beat = await this.store.run<Beat>('heartbeat', { ...input, info });
    }
    // Redis may have been restored to a time before this process had declared anything.
    if (beat.wasUnknown && this.#startedAt) this.store.onReset().catch(this.store.report);
    [this.#writtenRevision, this.#startedAt] = [revision, beat.startedAt];

    const others = beat.workers.filter((other) => other.id !== id);
    const connected = await this.#areConnected(others, true);
    return {
      claims: fromLua(beat.claims).map((claim) => ({ ...claim, token: Number(claim.token) })),
      others: others.map((other, index) => signsOf(other, connected[index])),
      uptime: beat.uptime === undefined ? Number.MAX_SAFE_INTEGER : beat.uptime * 1000,
    };
  }

  async workers(): Promise<StoredWorker[]> {
    type Row = Signs & { info: string; running: number };
    const rows = fromLua(await this.store.run<LuaList<Row>>('workers'));
    const connected = await this.#areConnected(rows, false);
    return rows.map(({ info, startedAt, lastSeenAt, running, ...signs }, index) => ({
      ...(JSON.parse(info) as WorkerInfo),
      ...signsOf(signs, connected[index]),
      ...{ startedAt, lastSeenAt, running },
    }));
  }

  #channelOf(worker: string): string {
    return `${this.store.base}worker:${worker}`;
  }

  /** A node of a cluster counts only its own subscribers, so each is asked. */
  async #areConnected(
    workers: readonly Signs[],
    isForHeartbeat: boolean,
  ): Promise<(boolean | undefined)[]> {
    if (workers.length === 0) return [];
    const channels = workers.map(({ id }) => this.#channelOf(id));
    const seen = new Set<string>();
    const ask = async (node: Redis): Promise<void> => {
      const counts = await node.pubsub('NUMSUB', ...channels);
      channels.forEach((channel, index) => Number(counts[2 * index + 1]) > 0 && seen.add(channel));
    };
    const haveAllAnswered = await this.store.use(async (client) => {
      const answers = Promise.allSettled((isCluster(client) ? client.nodes() : [client]).map(ask));
      if (isCluster(client) && !(await endsWithin(PATIENCE, answers))) return false;
      return (await answers).every(({ status }) => status === 'fulfilled');
    }, isForHeartbeat);
    return workers.map(
      ({ subscribes }, index) =>
        seen.has(channels[index]!) || (subscribes && haveAllAnswered ? false : undefined),
    );
  }
}

function signsOf(signs: WorkerSigns, isConnected: boolean | undefined): WorkerSigns {
  const { id, lease, isLeaving, revision, silentFor } = signs;
  return { id, lease, isLeaving, revision, silentFor, isConnected };
}
