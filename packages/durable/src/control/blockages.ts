import type { Blockage, StoredJob, WorkerInfo } from 'nestjs-async/internal/engine';

/** For a job that awaits more than this, the heartbeat carries only their queues, until fewer are left. */
const MAX_NEEDS = 100;

type Needy = Pick<StoredJob, 'queue' | 'keys'>;

/** The keys of which a running job holds a place, each with the number of its places. */
export function placesOf(
  { keys }: Needy,
  concurrencyLimit = Number.MAX_SAFE_INTEGER,
): [string, number][] {
  const places: [string | undefined, number][] = [
    [keys?.order ?? keys?.debounce?.key, 1],
    [keys?.concurrency, concurrencyLimit],
  ];
  return places.filter((place): place is [string, number] => place[0] !== undefined);
}

export function needsOf(awaited: readonly Needy[]): Blockage['needs'] {
  const distinct = (needs: string[][]): string[][] =>
    [...new Map(needs.map((each) => [each.join(' '), each])).values()].sort();
  const all = distinct(awaited.map((job) => [job.queue, ...placesOf(job).map(([key]) => key)]));
  return all.length > MAX_NEEDS ? distinct(awaited.map(({ queue }) => [queue])) : all;
}

/**
 * The queues and keys that can never come free. It begins with all that are blocked, and strikes
 * out each that has room, or a holder who awaits a job that needs nothing which is stuck.
 */
export function findStuck(workers: readonly Pick<WorkerInfo, 'queues' | 'blocked'>[]): Set<string> {
  const holders = new Map<string, Blockage[]>();
  for (const blockage of workers.flatMap(({ blocked = [] }) => blocked)) {
    holders.set(blockage.held, [...(holders.get(blockage.held) ?? []), blockage]);
  }
  const stuck = new Set(holders.keys());
  const isStuck = ({ needs }: Blockage): boolean =>
    needs.every((need) => need.some((each) => stuck.has(each)));
  const canMove = (held: string): boolean => {
    const blockages = holders.get(held)!;
    const { places } = blockages[0]!;
    if (places !== undefined) return blockages.filter(isStuck).length < places;
    return workers.some(
      ({ queues, blocked = [] }) =>
        queues.includes(held) && !blocked.some((each) => each.held === held && isStuck(each)),
    );
  };
  for (let moving; (moving = [...stuck].filter(canMove)).length > 0;) {
    for (const held of moving) stuck.delete(held);
  }
  return stuck;
}
