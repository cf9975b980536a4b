import { describe, expect, it } from '@jest/globals';
import { CronExpression } from '@nestjs/schedule';
import fc from 'fast-check';
import { AsyncConfigurationError } from 'nestjs-async';
import { parseSchedule } from 'nestjs-async/internal/cron';
import { nextRuns } from 'nestjs-async/scheduling';

const DAY = 86_400_000;
const seeded = { seed: 4 };

const runs = (expression: string, from: string, count: number, zone = 'UTC') =>
  nextRuns(expression, { zone, from, count }).map((run) => run.toISOString().slice(0, 19));
const days = (expression: string, count: number) =>
  runs(expression, '2023-12-31T23:59:59Z', count).map((run) => run.slice(5, 10));

describe('syntax', () => {
  it.each([
    ['0 0 0 L-2 * *', ['01-29', '02-27', '03-29', '04-28']],
    ['0 0 0 1,L-1,L * *', ['01-01', '01-30', '01-31', '02-01', '02-28', '02-29']],
    ['0 0 0 L-29,L-1 * *', ['01-02', '01-30', '02-28', '03-02']],
    ['0 0 0 L-30 * *', ['01-01', '03-01', '05-01']],
    ['0 0 0 L-1 * TUE', ['01-30', '07-30']],
    ['0 0 0 1W,LW 6 ?', ['06-03', '06-28']],
    ['0 0 0 31W 3 ?', ['03-29']],
    ['0 0 0 ? * FRI#2,MONL', ['01-12', '01-29', '02-09']],
    ['0 0 0 * * */2', ['01-01', '01-03', '01-05', '01-07', '01-08']],
    ['0 0 0 * * WED/2', ['01-03', '01-05', '01-07', '01-10']],
    ['0 0 0 * * 7-2', ['01-01', '01-02', '01-07']],
    ['0 0 0 * * SAT-SUN', ['01-06', '01-07', '01-13']],
    ['0 0 0 13 * FRI', ['09-13', '12-13']],
    ['0 0 13 * FRI', ['01-05', '01-12', '01-13', '01-19']],
    ['0 0 L-1 * FRI', ['01-05', '01-12', '01-19', '01-26', '01-30']],
    ['0 0 */2 * FRI', ['01-05', '01-19']],
    ['0 0 * * 7-7', ['01-07', '01-14']],
    ['0 0 * * SUN-SUN', ['01-07', '01-14']],
    ['0 0 * * 7-7/1', ['01-07', '01-14']],
    ['0 0 * * 0-SUN', ['01-07', '01-14']],
    ['0 0 * * 0-7', ['01-01', '01-02']],
    ['0 0 * * */2', ['01-02', '01-04', '01-06', '01-07']],
    ['  0  0 0\t? jan mon, wed - thu ', ['01-01', '01-03', '01-04']],
    ['0 0 0 l-2,lw * ?', ['01-29', '01-31']],
    [' @Monthly ', ['01-01', '02-01']],
  ])('%s', (expression, expected) => {
    expect(days(expression, expected.length)).toEqual(expected);
  });

  it.each(['-', '0 0 0 30 2 *', '0 0 0 L-29 2 *'])('%s has no runs', (expression) => {
    expect(days(expression, 1)).toEqual([]);
  });

  it('takes every constant of @nestjs/schedule', () => {
    for (const expression of Object.values(CronExpression)) {
      expect(days(expression, 2)).toHaveLength(2);
    }
    expect(runs(CronExpression.EVERY_DAY_AT_1AM, '2024-01-01', 1)).toEqual(['2024-01-01T01:00:00']);
  });

  it.each([
    ['* * * *', /six fields/],
    ['0 0 25 * * *', /'0 0 25 \* \* \*', which is not valid.*hour/],
    ['0 0 ? * * *', /day fields only/],
    ['0 0 0 L-31 * *', /1 to 30/],
    ['@reboot', /macros are @yearly/],
    ['2030-01-01T00:00:00', /six fields/],
    ['1,'.repeat(100_000), /longer than 1000/],
  ])('names the fault in case %#', (expression, message) => {
    expect(() => nextRuns(expression)).toThrow(message);
  });

  it('checks its options', () => {
    expect(() => nextRuns('@daily', { zone: 'Mars/Base' })).toThrow(/zone must be a time zone/);
    expect(() => nextRuns('@daily', { from: 'soon' })).toThrow(/from must be a date/);
    expect(() => nextRuns('@daily', { count: 1e9 })).toThrow(/at most 100000/);
  });
});

describe('clock changes', () => {
  const zones = [
    ['America/New_York', '2024-03-10', '2024-11-03'],
    ['Europe/Berlin', '2024-03-31', '2024-10-27'],
    ['Australia/Lord_Howe', '2024-04-07', '2024-10-06'],
    ['America/Santiago', '2024-04-07', '2024-09-08'],
    ['America/Nuuk', '2024-03-31', '2024-10-27'],
    ['America/Havana', '2024-03-10', '2024-11-03'],
    ['Antarctica/Troll', '2024-03-31', '2024-10-27'],
  ];

  it.each(zones)('a daily job runs once on each local day in %s', (zone, ...changes) => {
    const localDay = new Intl.DateTimeFormat('en-CA', { timeZone: zone });
    for (const change of changes) {
      for (let minutes = 0; minutes < 1440; minutes += 15) {
        const expression = `0 ${minutes % 60} ${Math.floor(minutes / 60)} * * *`;
        const found = nextRuns(expression, { zone, from: Date.parse(change) - 3 * DAY, count: 6 });
        const numbers = found.map((run) => Date.parse(localDay.format(run)) / DAY);
        expect([expression, numbers.map((day) => day - numbers[0]!)]) //
          .toEqual([expression, [0, 1, 2, 3, 4, 5]]);
      }
    }
  });

  it.each(zones)('an every-minute job has no gap in %s', (zone, ...changes) => {
    for (const change of changes) {
      const from = Date.parse(change) - DAY / 2;
      const found = nextRuns('0 * * * * *', { zone, from, count: 1440 });
      expect(found.map(Number)).toEqual(found.map((_, index) => from + (index + 1) * 60_000));
    }
  });

  it('runs a skipped time at the jump, and a repeated time on its first pass', () => {
    const zone = 'America/New_York';
    expect(runs('0 30 2 * * *', '2024-03-10T05:00Z', 1, zone)).toEqual(['2024-03-10T07:00:00']);
    expect(runs('0 30 1 * * *', '2024-11-03T04:00Z', 1, zone)).toEqual(['2024-11-03T05:30:00']);
    expect(runs('0 30 1 * * *', '2024-11-03T06:10Z', 1, zone)).toEqual(['2024-11-04T06:30:00']);
  });

  it('lets EVERY_HOUR follow real time, and finds a repeated hour from months before', () => {
    const zone = 'America/New_York';
    const hours = (found: string[]) => found.map((run) => run.slice(11, 13)).join();
    expect(hours(runs(CronExpression.EVERY_HOUR, '2024-11-03T04:30Z', 3, zone))).toBe('05,06,07');
    expect(hours(runs('0 0 * 3 11 *', '2024-01-01', 4, zone))).toBe('04,05,06,07');
  });

  it('has no run for a day that a zone left out', () => {
    expect(runs('0 0 12 * * *', '2011-12-29T00:00Z', 2, 'Pacific/Apia')) //
      .toEqual(['2011-12-29T22:00:00', '2011-12-30T22:00:00']);
  });
});

describe('the normaliser, fuzzed', () => {
  it('either refuses text with its own error, or gives ascending runs', () => {
    const piece = fc.constantFrom(
      ...'* * * ? L W # - / , 0 1 2 7 31 60 SUN feb @ + : $&'.split(' '),
    );
    const field = fc.oneof(
      { arbitrary: fc.constant('*'), weight: 4 },
      {
        arbitrary: fc.array(piece, { minLength: 1, maxLength: 3 }).map((p) => p.join('')),
        weight: 1,
      },
    );
    const fields = fc.array(field, { minLength: 5, maxLength: 6 }).map((all) => all.join(' '));
    const outcomes = new Set();
    const property = fc.property(fc.oneof(fields, fields, fc.string()), (expression) => {
      let found: number[];
      try {
        found = nextRuns(expression, { zone: 'UTC', from: 0, count: 3 }).map(Number);
      } catch (error) {
        outcomes.add('refused');
        return error instanceof AsyncConfigurationError;
      }
      outcomes.add('accepted');
      return found.every((run, index) => run > (found[index - 1] ?? 0) && run % 1000 === 0);
    });
    fc.assert(property, { ...seeded, numRuns: 1500 });
    expect(outcomes.size).toBe(2);
  });

  it('agrees with a day-by-day model, in any case and spacing', () => {
    type Item = [text: string, matches: (day: number, last: number, weekday: number) => boolean];
    const number = (min: number, max: number) => fc.integer({ min, max });
    const names = ['', 'MON', 'TUE', 'WED', 'THU', 'FRI', 'SAT', 'SUN'];
    const dayItem = fc.oneof(
      number(1, 31).map((n): Item => [`${n}`, (day) => day === n]),
      number(1, 30).map((n): Item => [`L-${n}`, (day, last) => day === last - n]),
      fc.constant<Item>(['L', (day, last) => day === last]),
    );
    const weekdayItem = fc
      .tuple(number(1, 7), number(1, 5), fc.boolean())
      .chain(([n, k, isNamed]) => {
        const name = isNamed ? names[n] : n;
        return fc.constantFrom<Item>(
          [`${name}`, (_, __, weekday) => weekday === n],
          [`${name}L`, (day, last, weekday) => weekday === n && day + 7 > last],
          [`${name}#${k}`, (day, _, weekday) => weekday === n && Math.ceil(day / 7) === k],
          [`${isNamed ? 'SUN' : 7}-${k}`, (_, __, weekday) => weekday % 7 <= k],
        );
      });
    const list = (item: fc.Arbitrary<Item>) => fc.array(item, { minLength: 1, maxLength: 3 });
    const from = Date.UTC(2024, 0, 1);
    const until = from + 730 * DAY;

    const property = fc.property(
      fc.tuple(list(dayItem), list(weekdayItem)),
      fc.record({ isCrontab: fc.boolean(), isUntidy: fc.boolean() }),
      (fields, { isCrontab, isUntidy }) => {
        const expected = [];
        for (let time = from; time < until && expected.length < 5; time += DAY) {
          const date = new Date(time);
          const last = new Date(Date.UTC(date.getUTCFullYear(), date.getUTCMonth() + 1, 0));
          const hits = fields.map((items) =>
            items.some(([, is]) => is(date.getUTCDate(), last.getUTCDate(), date.getUTCDay() || 7)),
          );
          if (isCrontab ? hits.some(Boolean) : hits.every(Boolean)) expected.push(time);
        }
        const [day, weekday] = fields.map((items) => items.map(([text]) => text).join());
        const tidy = `${isCrontab ? '' : '0 '}0 0 ${day} * ${weekday}`;
        const text = isUntidy ? tidy.toLowerCase().replace(/[ ,]/g, '$& \t') : tidy;
        const found = nextRuns(text, { zone: 'UTC', from: from - 1, count: 5 }).map(Number);
        expect(found.filter((run) => run < until)).toEqual(expected);
      },
    );
    fc.assert(property, { ...seeded, numRuns: 100 });
  });
});

describe('parseSchedule', () => {
  it.each([
    ['0 0 25 * * *', 'UTC', /^Report\.cron is .*hour/],
    ['@daily', 'Mars/Base', /^Report\.zone must be a time zone/],
    ['0 0 0 30 2 *', 'UTC', /^Report\.cron .*never comes/],
    ['-', undefined, /never comes/],
  ])('refuses %s in %s', (expression, zone, message) => {
    expect(() => parseSchedule(expression, zone, 'Report')).toThrow(message);
  });

  it.each([
    ['* * * * * *', '2031-03-09T07:00:00.999Z', '2031-03-09T07:00:00Z'],
    ['0 30 2 * * *', '2024-03-10T07:00:00Z', '2024-03-10T07:00:00Z'],
    ['0 30 1 * * *', '2024-11-03T06:45:00Z', '2024-11-03T05:30:00Z'],
    ['0 0 0 29 2 MON', '2040-01-01T00:00:00Z', '2016-02-29T05:00:00Z'],
  ])('finds the latest tick of %s at %s', (expression, until, expected) => {
    const schedule = parseSchedule(expression, 'America/New_York', 'Report');
    expect(schedule.latest(Date.parse(until))).toBe(Date.parse(expected));
    expect(schedule.latest(Date.parse(until), Date.parse(expected))).toBeUndefined();
  });
});
