import type { Blockage, Need, StoredJob, StoredWorker } from 'nestjs-async/internal/engine';
import { hasWorker } from './backlog.js';

/** For a job that awaits more than this, the heartbeat carries only their kinds, until fewer are left. */
const MAX_NEEDS = 100;

/** The keys of which a running job holds a place, each with the number of its places. */
export function placesOf(
  { keys }: Pick<StoredJob, 'keys'>,
  concurrencyLimit = Number.MAX_SAFE_INTEGER,
): [string, number][] {
  const places: [string | undefined, number][] = [
    [keys?.order ?? keys?.debounce?.key, 1],
    [keys?.concurrency, concurrencyLimit],
  ];
  return places.filter((place): place is [string, number] => place[0] !== undefined);
}

export function needsOf(awaited: readonly StoredJob[]): Need[] {
  // Through JSON, so that they are equal to what the store gives back.
  const distinct = (needs: Need[]): Need[] =>
    [...new Set(needs.map((need) => JSON.stringify(need)))]
      .sort()
      .map((text) => JSON.parse(text) as Need);
  const toStart = ({ queue, name, classes }: StoredJob, keys: string[]): Need => {
    return { queue, name, classes, keys };
  };
  const keysOf = (job: StoredJob): string[] => placesOf(job).map(([key]) => key);
  const all = distinct(
    awaited.map((job) => (job.state === 'running' ? { id: job.id } : toStart(job, keysOf(job)))),
  );
  return all.length > MAX_NEEDS ? distinct(awaited.map((job) => toStart(job, []))) : all;
}

/**
 * The blockages that wait for themselves. It begins with all, and strikes out each that awaits a job
 * which nothing stuck holds up. One that only waits for a deadlock is left out, since it moves on
 * when that has been ended.
 */
export function findDeadlocked(workers: readonly StoredWorker[]): Blockage[] {
  const stuck = new Set(workers.flatMap(({ blocked = [] }) => blocked));
  const byHeld = new Map<string, Blockage[]>();
  for (const each of stuck) byHeld.set(labelOf(each), [...(byHeld.get(labelOf(each)) ?? []), each]);
  const holdersOf = (type: Blockage['type'], held: string): Blockage[] =>
    (byHeld.get(labelOf({ type, held })) ?? []).filter((each) => stuck.has(each));

  const obstaclesTo = (need: Need): Blockage[] => {
    if ('id' in need) return holdersOf('job', need.id);
    const ofKeys = need.keys
      .map((key) => holdersOf('key', key))
      .filter((holders) => holders.length >= (holders[0]?.places ?? 0));
    const full = holdersOf('slots', need.queue);
    const ofWorkers = workers
      .filter((worker) => mayRun(worker, need))
      .map(({ blocked }) => full.filter((each) => blocked?.includes(each)));
    return [...ofKeys, ...(ofWorkers.every(({ length }) => length > 0) ? ofWorkers : [])].flat();
  };
  const canMove = ({ needs }: Blockage): boolean =>
    needs.some((need) => obstaclesTo(need).length === 0);
  for (let moving; (moving = [...stuck].filter(canMove)).length > 0;) {
    for (const each of moving) stuck.delete(each);
  }

  const obstacles = new Map(
    Array.from(stuck, (each) => [each, new Set(each.needs.flatMap(obstaclesTo))]),
  );
  return [...stuck].filter((start) => {
    const reached = new Set(obstacles.get(start));
    for (const each of reached) {
      if (each === start) return true;
      for (const next of obstacles.get(each)!) reached.add(next);
    }
    return false;
  });
}

/** Also if it has paused the queue for itself, since it may resume. */
function mayRun(worker: StoredWorker, need: Exclude<Need, { id: string }>): boolean {
  const declared = worker.declared?.queues.map(({ name }) => name) ?? [];
  return hasWorker([{ ...worker, queues: [...worker.queues, ...declared] }], need);
}

/** A job's id may be the name of a queue too. */
export function labelOf({ type, held }: Pick<Blockage, 'type' | 'held'>): string {
  return `${type} ${held}`;
}
