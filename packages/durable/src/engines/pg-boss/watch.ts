import type { Watcher } from '../../engine/job-engine.js';
import { PollLoop } from '../../engine/poll-loop.js';
import { AgendaReader, type Agenda } from './agenda.js';
import type { Lane, Lanes } from './lanes.js';
import { News } from './news.js';
import type { Store } from './store.js';

/** The upkeep that any process with workers does. A chore that gives true has more to do. */
export interface Chores {
  readonly relay: () => Promise<unknown>;
  readonly admit: () => Promise<unknown>;
  readonly promote: () => Promise<boolean>;
  readonly purge: () => Promise<boolean>;
  readonly rescue: () => Promise<boolean>;
  readonly count: () => Promise<unknown>;
  readonly adopt: (isSteady: boolean) => Promise<boolean>;
  readonly attend: (served: string[], others: string[]) => Promise<unknown>;
}

type Chore = keyof Chores;
type Work = () => Promise<unknown>;

/** For news that was missed, and for times that other processes have stored. */
const POLL_MILLIS = 500;

/** The least time between two runs of a chore. */
const COOLDOWN_MILLIS: Partial<Record<Chore, number>> = {
  rescue: 1_500,
  count: 1_500,
  adopt: 1_500,
  attend: 1_500,
};

/** Passes news and polls on to this process's workers, and starts the chores that are due. */
export class Watch {
  readonly #news: News;
  readonly #agenda: AgendaReader;
  readonly #poller: PollLoop;
  readonly #running = new Map<Chore, Promise<void>>();
  readonly #notBefore = new Map<Chore, number>();
  #watcher: Watcher | undefined;
  #unlisten: Promise<() => Promise<void>> | undefined;

  constructor(
    store: Store,
    private readonly lanes: Lanes,
    hasInboxRowsSql: string,
    private readonly onTrouble: (error: unknown) => void,
    private readonly chores: Chores,
  ) {
    this.#news = new News(store, onTrouble);
    this.#poller = new PollLoop(POLL_MILLIS, () => this.#poll(), onTrouble);
    this.#agenda = new AgendaReader(store, hasInboxRowsSql);
  }

  async start(watcher: Watcher): Promise<void> {
    this.#watcher = watcher;
    this.#unlisten ??= this.#news.listen(
      (topic) => this.#hear(topic),
      () => this.#poller.pollIn(0),
    );
    await this.#unlisten;
    if (this.#watcher) await this.#poller.start();
  }

  async stop(): Promise<void> {
    const listening = this.#unlisten;
    this.#watcher = this.#unlisten = undefined;
    await this.#poller.stop();
    await Promise.allSettled([
      listening?.then((unlisten) => unlisten()),
      ...this.#running.values(),
    ]);
  }

  idle(): Promise<void> {
    return this.#news.idle();
  }

  /** Tells every process. A topic is a lane that has tickets, `'cancelled'` or `'poll'`. */
  tell(topic: string): void {
    this.#news.send(topic);
    this.#hear(topic);
  }

  /** A time that is further off is left to the next poll. */
  tellDueIn(delay: number): void {
    if (delay > POLL_MILLIS) return;
    if (this.#watcher && delay > 0) this.#poller.pollIn(delay);
    else this.tell('poll');
  }

  runnableLanes(queue: string): string[] {
    const lanes = this.lanes.inQueue(queue).filter((lane) => this.#canRun(lane));
    return lanes.map(({ id }) => id);
  }

  async catchUp(): Promise<void> {
    await Promise.allSettled(this.#running.values());
    const agenda = await this.#agenda.read();
    this.#showControls(agenda);
    await this.#learnLanes(agenda);
    for (const work of this.#choresIn(agenda).values()) while ((await work()) === true);
  }

  #hear(topic: string): void {
    const lane = this.lanes.find(topic);
    if (topic === 'cancelled') this.#watcher?.onCancelled();
    else if (!lane) this.#poller.pollIn(0);
    else if (this.#canRun(lane)) this.#watcher!.onJobs(lane.queue);
  }

  #canRun({ name, classes }: Lane): boolean {
    return this.#watcher?.canRun(name, classes) ?? false;
  }

  async #poll(): Promise<void> {
    const agenda = await this.#agenda.read();
    for (const next of [agenda.nextDelayed, agenda.nextRate, agenda.nextTick]) {
      if (next !== null && next > 0) this.#poller.pollIn(next);
    }
    await this.#learnLanes(agenda);
    for (const [chore, work] of this.#choresIn(agenda)) this.#begin(chore, work);
    this.#showControls(agenda);
    if (isDue(agenda.nextTick)) this.#watcher?.onSchedulesDue();
    for (const id of agenda.lanesWithTickets) {
      const lane = this.lanes.find(id)!;
      if (this.#canRun(lane)) this.#watcher!.onJobs(lane.queue);
      else this.#watcher?.onUnknownJobs(lane.queue, lane.name);
    }
  }

  #showControls({ controls }: Agenda): void {
    const given = new Map(Object.entries(controls ?? {}));
    for (const queue of this.#watcher?.queues() ?? []) {
      this.#watcher!.onControls(queue, given.get(queue) ?? { isPaused: false, concurrency: null });
    }
  }

  #choresIn(agenda: Agenda): Map<Chore, Work> {
    const { chores } = this;
    const { isSteady } = this.#agenda;
    const isServed = (id: string): boolean => {
      const lane = this.lanes.find(id)!;
      return this.#canRun(lane) && this.#watcher!.queues().includes(lane.queue);
    };
    const inUse = agenda.hasLimits ? agenda.lanesWithTickets : [];
    const served = [...inUse, ...agenda.desertedLanes].filter(isServed);
    const others = isSteady ? inUse.filter((id) => !served.includes(id)) : [];

    const all: [Chore, boolean, Work][] = [
      ['adopt', agenda.hasVersion1, () => chores.adopt(isSteady)],
      ['rescue', isSteady, chores.rescue],
      ['relay', agenda.hasInboxRows, chores.relay],
      ['promote', isDue(agenda.nextDelayed), chores.promote],
      ['attend', served.length + others.length > 0, () => chores.attend(served, others)],
      ['admit', agenda.hasSignals || isDue(agenda.nextRate), chores.admit],
      ['purge', agenda.hasExpired, chores.purge],
      ['count', true, chores.count],
    ];
    return new Map(all.filter(([, isWanted]) => isWanted).map(([name, , work]) => [name, work]));
  }

  async #learnLanes({ laneCount, lanesWithTickets, desertedLanes }: Agenda): Promise<void> {
    const areKnown = [...lanesWithTickets, ...desertedLanes].every((id) => this.lanes.find(id));
    if (!areKnown || laneCount !== this.lanes.size) await this.lanes.load();
  }

  /** Each chore runs by itself, so one that fails or waits holds up no other. */
  #begin(chore: Chore, work: Work): void {
    if (this.#running.has(chore) || performance.now() < (this.#notBefore.get(chore) ?? 0)) return;
    const running = this.#repeat(chore, work).catch(this.onTrouble);
    this.#running.set(
      chore,
      running.finally(() => this.#running.delete(chore)),
    );
  }

  async #repeat(chore: Chore, work: Work): Promise<void> {
    let startedAt: number;
    do startedAt = performance.now();
    while ((await work()) === true && this.#watcher);

    const cooldown = COOLDOWN_MILLIS[chore];
    // Jobs of format 1 that are left for another release have to be read past each time.
    const took = chore === 'adopt' ? performance.now() - startedAt : 0;
    if (cooldown) this.#notBefore.set(chore, performance.now() + Math.max(cooldown, 20 * took));
    // Poll again, to learn when the next delayed job or rate token is due.
    if (chore === 'promote' || chore === 'admit') this.#poller.pollIn(5);
  }
}

function isDue(time: number | null): boolean {
  return time !== null && time <= 0;
}
