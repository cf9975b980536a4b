// Copies `input` to `output` in a process that a test can kill or freeze. It tells its parent of
// every write, from inside of the open transaction, and waits for leave to go on. As a 'worker' it
// launches nothing, and only resumes.
import 'reflect-metadata';
import { once } from 'node:events';
import { setTimeout as pause } from 'node:timers/promises';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { AsyncModule } from 'nestjs-async';
import * as batch from 'nestjs-async/batch';

const [database, role] = process.argv.slice(2);
const workerOptions = role === 'worker' ? { workers: true, pollInterval: 50 } : {};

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
    AsyncModule.forRoot({ onUncaughtError: (error) => finish({ reported: error.name }) }),
    batch.BatchModule.forRoot({ database, lease: '500ms', ...workerOptions }),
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

function finish(result) {
  process.send({ result });
  setImmediate(() => app.close().then(() => process.disconnect()));
}

if (role === 'worker') {
  const completed = () => app.get(batch.JobLauncher).executions({ status: 'completed', limit: 1 });
  const look = setInterval(async () => {
    const [execution] = (await completed().catch(() => ({ items: [] }))).items;
    if (execution) {
      clearInterval(look);
      finish(execution);
    }
  }, 100);
  look.unref();
} else {
  const { status, steps, error } = await runOnceFree();
  finish({ status, steps, error: error?.message });
}
