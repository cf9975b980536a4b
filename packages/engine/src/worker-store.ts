import type { Payload } from 'nestjs-async/internal/codec';
import type { Claim, ClaimPatch, ClaimRequest, HeldClaim } from './claim.js';
import type { Declaration } from './declaration.js';
import type { JobKeys, JobKind } from './job.js';
import type { OutcomeCount, QueueControls } from './queue.js';
import type { Settlement } from './settlement.js';

/** A process that claims jobs, as it describes itself. */
export interface WorkerInfo {
  /** It stays the same for the life of the engine. */
  readonly id: string;
  readonly host: string;
  readonly pid: number;
  /** In milliseconds. It decides when the store cannot tell whether the worker is connected. */
  readonly lease: number;
  /** Those that it claims from, so not one that it has paused for itself. */
  readonly queues: readonly string[];
  /** By each name that it runs a method under, a text that changes with its queue and `setup`. */
  readonly methods: Readonly<Record<string, string>>;
  /** The queues that it serves, paused or not, and those of their methods that have a limit. */
  readonly declared?: Declaration;
  /** By a method's name, the classes that it has met in stored jobs and cannot read. */
  readonly missingClasses?: Readonly<Record<string, readonly string[]>>;
  /** It has shut down and claims nothing more, but the body of a job has yet to stop. */
  readonly isLeaving?: boolean;
  /** What its jobs hold while they await other jobs: all slots of a queue, places of a key, or their own end. */
  readonly blocked?: readonly Blockage[];
  /** Another whenever a field above changes. An engine need not write them again until it does. */
  readonly revision: number;
}

export interface Blockage {
  readonly type: 'slots' | 'key' | 'job';
  /** The name of a queue; an order, debounce or concurrency key; or the id of the job that waits. */
  readonly held: string;
  /** Only for a key, of which it is one place: how many it has in all. */
  readonly places?: number;
  readonly needs: readonly Need[];
}

/** For an awaited job: its id if it is running, and otherwise what it needs to start. */
export type Need =
  | { readonly id: string }
  | {
      readonly queue: string;
      readonly name: string;
      readonly classes?: readonly string[];
      readonly keys: readonly string[];
    };

/** What the store knows of whether a worker is alive. */
export interface WorkerSigns extends Pick<WorkerInfo, 'id' | 'lease' | 'isLeaving' | 'revision'> {
  /** Milliseconds since its last heartbeat, by the store's clock. */
  readonly silentFor: number;
  /**
   * Whether the store still has the worker's own connection, which the kernel closes when a process
   * is killed and keeps while it is blocked. Missing if the store cannot tell, as behind a pooler.
   */
  readonly isConnected?: boolean;
}

export interface StoredWorker extends WorkerInfo, WorkerSigns {
  readonly startedAt: number;
  readonly lastSeenAt: number;
  /** How many jobs it is running. */
  readonly running: number;
}

export interface Heartbeat {
  /** Every claim that the store has for this worker, also one whose answer never arrived. */
  readonly claims: readonly HeldClaim[];
  /** The other workers. */
  readonly others: readonly WorkerSigns[];
  /** Milliseconds since the store was started. `Infinity` if no other process can be reconnecting. */
  readonly uptime: number;
}

/** The workers of this process, as an engine sees them. */
export interface Watcher {
  /** Whether they claim such jobs. It is asked often, and its answer can change. */
  canRun(kind: JobKind): boolean;
  /** Jobs may be due. An engine says so again for as long as they are, at least once a second. */
  onJobs(queue: string): void;
  /**
   * Unclaimed jobs are stored, in any queue, that `canRun` has refused. An engine says so again at
   * least every two seconds, and says it with an empty list when the last has gone.
   */
  onOtherJobs(kinds: readonly OtherKind[]): void;
  /** Called before `watch` resolves, and within a second of a change. Repeats do no harm. */
  onControls(queue: string, controls: QueueControls): void;
  /** A job of this worker may have been cancelled, or its inbox changed. A heartbeat tells which. */
  onClaimsChanged(): void;
  onSchedulesDue(): void;
}

export interface OtherKind extends JobKind {
  /** False if all of them are still delayed. */
  readonly isDue: boolean;
}

/** What today's code makes of a job that an earlier release has stored. */
export interface Revision {
  readonly id: string;
  readonly queue: string;
  readonly name: string;
  readonly setup: string;
  readonly priority?: number;
  /** They replace the old ones. A dedupe key that another job holds is left out. */
  readonly keys?: JobKeys;
}

/** For a process that runs jobs. An engine serves one worker, which its first heartbeat names. */
export interface WorkerStore {
  /**
   * Registers the worker, also anew after it was evicted or the store was restored, and shows that
   * it is alive. It waits behind no other call.
   *
   * @param outcomes to add to those of this minute
   */
  heartbeat(worker: WorkerInfo, outcomes: readonly OutcomeCount[]): Promise<Heartbeat>;
  /**
   * Forgets a worker, if it has been silent for at least `silentFor`, and gives its jobs back to
   * their queues. For one that was running this counts a crash, unless the worker `isLeaving`.
   * With its own id and 0, a worker signs off.
   */
  evict(worker: string, silentFor: number): Promise<void>;

  /** Until `unwatch`, tells the watcher of due work, and removes expired jobs. */
  watch(watcher: Watcher): Promise<void>;
  unwatch(): Promise<void>;
  /** Does now, with no timer, whatever makes due jobs ready to be claimed, and tells the watcher. */
  catchUp(): Promise<void>;

  /**
   * Due jobs that `canRun` accepts, that no pause holds and that their keys and limits allow: by
   * priority, and then in the order in which they became due. Limited jobs of different methods or
   * keys may take turns instead. A claim takes its place under a concurrency limit and its token
   * under a rate limit. Fewer than `limit` means that there are no more until `onJobs`.
   */
  claim(request: ClaimRequest): Promise<Claim[]>;
  /** Marks the jobs as running. False for one that is lost, cancelled, paused or whose rate key is held. */
  start(claims: readonly Claim[]): Promise<boolean[]>;
  /** Does nothing for a claim that was lost. */
  save(patches: readonly ClaimPatch[]): Promise<void>;
  /** Gives for each whether it now decides the job's state. A repeat gives the same, and changes nothing. */
  settle(settlements: readonly Settlement[]): Promise<boolean[]>;

  /** The oldest unclaimed jobs of the kind: at most `limit`, and about 4 MB. */
  jobsOf(kind: JobKind, limit: number): Promise<{ id: string; call: Payload }[]>;
  /** Changes those of the jobs that are still unclaimed and of the kind. They keep their due times. */
  revise(kind: JobKind, revisions: readonly Revision[]): Promise<void>;
}
