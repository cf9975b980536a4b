/** A line of held jobs that may send some on. */
export interface OpenLine {
  readonly concurrency_key: string;
  readonly rate_key: string;
  readonly priority: number;
  /** How many more jobs its concurrency key allows, and its rate key. Lines can share either. */
  readonly places: number;
  readonly tokens: number;
  /** How many of its jobs are held, as far as that matters. */
  readonly held: number;
}

/**
 * Shares places and tokens out: to the highest priority first, and within one priority a job from
 * each line in turn.
 *
 * @param lines by priority, and then with the one that has waited longest for a turn first
 * @returns how many jobs each line sends on, with the one that was served last at the end
 */
export function shareTurns<Line extends OpenLine>(lines: readonly Line[]): Map<Line, number> {
  const used = { places: new Map<string, number>(), tokens: new Map<string, number>() };
  const shares = new Map<Line, number>();

  const serve = (line: Line): boolean => {
    const share = shares.get(line) ?? 0;
    // Lines with no key share nothing.
    const places = line.concurrency_key ? (used.places.get(line.concurrency_key) ?? 0) : share;
    const tokens = line.rate_key ? (used.tokens.get(line.rate_key) ?? 0) : share;
    if (share >= line.held || places >= line.places || tokens >= line.tokens) return false;
    used.places.set(line.concurrency_key, places + 1);
    used.tokens.set(line.rate_key, tokens + 1);
    shares.delete(line);
    shares.set(line, share + 1);
    return true;
  };

  for (let start = 0, end = 0; start < lines.length; start = end) {
    while (lines[end]?.priority === lines[start]!.priority) end++;
    let round = lines.slice(start, end);
    while (round.length > 0) round = round.filter(serve);
  }
  return shares;
}
