// Runs jobs in several time zones, which a Jest test cannot change for itself. Each message from
// the parent names a job, a zone and parameters, and is answered with the job's result.
import 'reflect-metadata';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import dayjs from 'dayjs';
import { drizzle } from 'drizzle-orm/node-postgres';
import { DateTime } from 'luxon';
import { AsyncModule } from 'nestjs-async';
import * as batch from 'nestjs-async/batch';
import pg from 'pg';

const PROCESSORS = {
  none: undefined,
  spread: (row) => ({ ...row }),
  rename: async ({ id, value }) => ({ id, renamed: value }),
  mutate(row) {
    if (row.value instanceof Date) row.value.setFullYear(2000);
    else row.value.changed = true;
    return row;
  },
};

const DATES = {
  localMidnight: () => [new Date(2026, 2, 1)],
  utcMidnight: () => [new Date('2026-03-01')],
  evening: () => [new Date(2026, 2, 1, 23, 30)],
  dayjs: () => [dayjs('2026-03-01'), dayjs('2026-03-01T23:30')],
  luxon: () => [DateTime.fromISO('2026-03-01'), DateTime.fromISO('2026-03-01', { zone: 'utc' })],
  noon: () => [new Date('2026-03-01T12:00Z'), dayjs('2026-03-01T12:00Z')],
  hours: () => Array.from({ length: 24 }, (_, hour) => new Date(2026, 2, 1, hour)),
};

class Copy {
  steps({ processor = 'none' }) {
    const name = processor === 'rename' ? 'renamed' : 'value';
    return [
      batch.chunkStep({
        name: 'copy',
        chunkSize: 4,
        reader: batch.keysetReader({ table: 'source', key: 'id' }),
        processor: PROCESSORS[processor],
        writer: batch.bulkWriter({ table: 'target', columns: ['id', name] }),
      }),
    ];
  }
}
batch.BatchJob('copy')(Copy);

class Dates {
  steps({ dates }) {
    const write = batch.bulkWriter({ table: 'target', columns: { value: (date) => date } });
    return [batch.actionStep({ name: 'write', action: () => write(DATES[dates]()) })];
  }
}
batch.BatchJob('dates')(Dates);

const [url, settings] = process.argv.slice(2);
const isOdd = settings === 'odd';
if (isOdd) {
  for (const oid of [20, 1700]) pg.types.setTypeParser(oid, Number);
  for (const oid of [16, 114, 3802]) pg.types.setTypeParser(oid, (text) => text);
}
pg.defaults.parseInputDatesAsUTC = settings === 'utc';
const options = isOdd
  ? '-c DateStyle=SQL,DMY -c extra_float_digits=0 -c TimeZone=Asia/Kolkata'
  : '';
const database = new pg.Pool({ connectionString: url, options });
const transaction =
  settings === 'drizzle' ? (run) => drizzle(database).transaction(run) : undefined;

class App {}
Module({
  imports: [AsyncModule.forRoot(), batch.BatchModule.forRoot({ database, transaction })],
  providers: [Copy, Dates],
})(App);
const app = await NestFactory.createApplicationContext(App, { logger: false });

let runs = 0;
process.on('message', async ({ job, zone, ...params }) => {
  process.env.TZ = zone;
  const launcher = app.get(batch.JobLauncher);
  const { error } = await launcher.run(job, { ...params, settings, run: ++runs });
  process.send({ error: error?.message });
});
process.send('ready');
