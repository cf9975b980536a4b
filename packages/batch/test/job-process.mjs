// Copies `input` to `output` in a process that a test can kill or freeze. It tells its parent of
// every write, from inside of the open transaction, and waits for leave to go on.
import 'reflect-metadata';
import { once } from 'node:events';
import { setTimeout as pause } from 'node:timers/promises';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { AsyncModule } from 'nestjs-async';
import * as batch from 'nestjs-async/batch';

class BadRow extends Error {}

class Job {
  steps() {
    const write = batch.bulkWriter({ table: 'output', columns: ['id'] });
    return [
      batch.chunkStep({
        name: 'copy',
        chunkSize: 50,
        reader: batch.keysetReader({ table: 'input', key: 'id' }),
        processor: (row) => (row.id % 10 === 0 ? null : row),
        async writer(rows) {
          await write(rows);
          process.send({ writing: rows[0].id });
          await once(process, 'message');
          if (rows.some(({ id }) => id % 100 === 33)) throw new BadRow();
        },
        skip: { for: [BadRow], limit: 100 },
      }),
    ];
  }
}
batch.BatchJob('job')(Job);

class App {}
Module({
  imports: [
    AsyncModule.forRoot(),
    batch.BatchModule.forRoot({ database: process.argv[2], lease: '500ms' }),
  ],
  providers: [Job],
})(App);

const app = await NestFactory.createApplicationContext(App, { logger: false });

async function runOnceFree() {
  try {
    return await app.get(batch.JobLauncher).run('job');
  } catch (error) {
    if (!(error instanceof batch.JobAlreadyRunningError)) throw error;
    return pause(error.leaseMillisLeft).then(runOnceFree);
  }
}

const { status, steps, error } = await runOnceFree();
process.send({ result: { status, steps, error: error?.message } });
await app.close();
process.disconnect();
