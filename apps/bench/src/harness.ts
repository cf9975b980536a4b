import { randomUUID } from 'node:crypto';
import pg from 'pg';

const POSTGRES_URL =
  process.env.BENCH_POSTGRES_URL ?? 'postgres://postgres@127.0.0.1:5432/postgres';

export interface Comparison<Name extends string> {
  readonly title: string;
  /** Of the figures, such as `'µs a call'` or `'jobs/s'`. */
  readonly unit: string;
  /** Each makes one measurement and returns its figure. Ratios are to the first. */
  readonly contenders: Record<Name, () => number | Promise<number>>;
  /** Default 7. */
  readonly rounds?: number;
  /** Rounds that come first and do not count. Default 1. */
  readonly warmUps?: number;
}

export type Bound = { readonly atMost: number } | { readonly atLeast: number };

/**
 * Prints a table, and returns each contender's median. Contenders take turns in an order that
 * rotates, so a machine that speeds up or slows down favours none of them.
 */
export async function compare<Name extends string>(
  comparison: Comparison<Name>,
): Promise<Record<Name, number>> {
  const { title, unit, contenders, rounds = 7, warmUps = 1 } = comparison;
  const entrants = (Object.keys(contenders) as Name[]).map((name) => ({
    name,
    figures: [] as number[],
  }));
  for (let round = 0; round < warmUps + rounds; round++) {
    const first = round % entrants.length;
    for (const { name, figures } of [...entrants.slice(first), ...entrants.slice(0, first)]) {
      collectGarbage();
      const figure = await contenders[name]();
      if (round >= warmUps) figures.push(figure);
    }
  }

  const baseline = median(entrants[0]!.figures);
  console.log(`\n${title} (${unit}; median of ${rounds})`);
  printTable([
    ['', 'median', 'least', 'most', 'ratio'],
    ...entrants.map(({ name, figures }) => [
      name,
      ...[median(figures), Math.min(...figures), Math.max(...figures)].map(format),
      `${format(median(figures) / baseline)}×`,
    ]),
  ]);
  const medians = entrants.map(({ name, figures }) => [name, median(figures)]);
  return Object.fromEntries(medians) as Record<Name, number>;
}

/** Prints whether a figure, by default a ratio, keeps to its bound. */
export function target(label: string, figure: number, bound: Bound, unit = '×'): void {
  const [isMet, wanted] =
    'atMost' in bound
      ? [figure <= bound.atMost, `at most ${bound.atMost}`]
      : [figure >= bound.atLeast, `at least ${bound.atLeast}`];
  const verdict = isMet ? 'met   ' : 'MISSED';
  console.log(`  ${verdict} ${label}: ${format(figure)}${unit} (target: ${wanted}${unit})`);
}

export async function millisOf(work: () => unknown): Promise<number> {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

/** By nearest rank: `percentile(latencies, 99)`. */
export function percentile(figures: readonly number[], percent: number): number {
  const rank = Math.max(Math.ceil((figures.length * percent) / 100), 1);
  return figures.toSorted((left, right) => left - right)[rank - 1] ?? NaN;
}

export function collectGarbage(): void {
  if (!globalThis.gc) throw new Error('Run this case through main.js, or with --expose-gc.');
  globalThis.gc();
}

/** Gives `work` the URL of an empty PostgreSQL database, and drops that database afterwards. */
export async function withScratchDatabase<Result>(
  work: (url: string) => Promise<Result>,
): Promise<Result> {
  const name = `nestjs_async_bench_${randomUUID().replaceAll('-', '')}`;
  const url = new URL(POSTGRES_URL);
  url.pathname = name;
  await administer(`CREATE DATABASE ${name}`);
  try {
    return await work(url.href);
  } finally {
    await administer(`DROP DATABASE ${name} WITH (FORCE)`);
  }
}

async function administer(statement: string): Promise<void> {
  const client = new pg.Client(POSTGRES_URL);
  await client.connect().catch((cause: unknown) => {
    throw new Error('This case needs PostgreSQL. Set BENCH_POSTGRES_URL to a server.', { cause });
  });
  await client.query(statement).finally(() => client.end());
}

function median(figures: readonly number[]): number {
  const sorted = figures.toSorted((left, right) => left - right);
  const middle = (sorted.length - 1) / 2;
  return (sorted[Math.floor(middle)]! + sorted[Math.ceil(middle)]!) / 2;
}

function format(figure: number): string {
  const digits = figure >= 100 ? 0 : 2;
  return figure.toLocaleString('en-US', {
    minimumFractionDigits: digits,
    maximumFractionDigits: figure < 0.1 ? 4 : digits,
  });
}

function printTable(rows: string[][]): void {
  const width = (column: number): number => Math.max(...rows.map((row) => row[column]!.length));
  for (const row of rows) {
    const cells = row.map((cell, column) =>
      column === 0 ? cell.padEnd(width(column)) : cell.padStart(width(column)),
    );
    console.log(`  ${cells.join('   ')}`);
  }
}
