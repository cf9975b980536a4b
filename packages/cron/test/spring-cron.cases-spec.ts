import { readFileSync } from 'node:fs';
import { describe, expect, it } from '@jest/globals';
import { AsyncConfigurationError } from 'nestjs-async';
import { nextRuns } from 'nestjs-async/scheduling';

type Case = { expression: string; zone: string; from: string; next: string[]; invalid?: boolean };

const cases: Case[] = JSON.parse(readFileSync('../shared/cases/spring-cron.json', 'utf8'));

describe("Spring's cron cases", () => {
  it.each(cases.filter(({ invalid }) => !invalid))(
    '$expression in $zone from $from',
    ({ expression, zone, from, next }) => {
      const runs = nextRuns(expression, { zone, from: new Date(from), count: next.length || 1 });
      expect(runs).toEqual(next.map((instant) => new Date(instant)));
    },
  );

  it.each(cases.filter(({ invalid }) => invalid))('refuses $expression', ({ expression }) => {
    expect(() => nextRuns(expression)).toThrow(AsyncConfigurationError);
  });
});
