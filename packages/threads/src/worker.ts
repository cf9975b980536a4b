// The file that each thread starts with.

import { workerData } from 'node:worker_threads';
import type { ErrorClass } from 'nestjs-async';
import { CloneCheck } from './clone-check.js';
import { packForThread } from './thread-thrown.js';
import type { BootRequest, Call, Reply, WorkerData } from './protocol.js';
import { RemoteJob } from './remote-job.js';
import { ThreadApplication } from './thread-application.js';
import { explainSendFailure } from './thread-errors.js';

const port = (workerData as WorkerData).nestjsAsyncPort;
const application = new ThreadApplication();

port.on('message', (request: BootRequest | Call | 'close') => {
  if (Array.isArray(request)) return serve(request);
  const work = request === 'close' ? close() : application.boot(request);
  work.then((result) => port.postMessage([true, result] satisfies Reply), sendFailure);
});
// The call is lost, so only the thread's death can tell its caller.
port.on('messageerror', (error) => {
  throw error;
});

async function close(): Promise<void> {
  try {
    await application.close();
  } finally {
    // A thread's output passes through the main thread, and what is still here would be lost.
    for (const stream of [process.stdout, process.stderr]) {
      await new Promise((resolve) => stream.write('', resolve));
    }
  }
}

function serve(call: Call): void {
  const [name, , , extras] = call;
  const subject = (): string => `the result of ${name}`;
  const fail = (error: unknown): void =>
    sendFailure(error, application.methodNamed(name)?.errorClasses);
  const succeed = (result: unknown): void => {
    try {
      const check = new CloneCheck().add(result, subject);
      const reply: Reply = check.buffers ? [true, result, check.buffers] : [true, result];
      port.postMessage(reply, check.takeTransfers());
    } catch (error) {
      fail(explainSendFailure(subject(), error));
    }
  };
  try {
    const job = extras?.isJob ? new RemoteJob(extras.task.id!, name, port) : undefined;
    Promise.resolve(job ? attemptJob(call, job) : application.run(call)).then(succeed, fail);
  } catch (error) {
    fail(error);
  }
}

/** The result goes to the job, and the reply has none. */
async function attemptJob(call: Call, job: RemoteJob): Promise<void> {
  try {
    const result = await application.run(call, job);
    if (result !== undefined) job.setResult(result);
  } finally {
    job.end();
  }
}

function sendFailure(error: unknown, declared?: readonly ErrorClass[]): void {
  const thrown = packForThread(error, declared);
  const { buffers } = new CloneCheck().add(thrown, () => 'an error');
  port.postMessage([false, thrown, buffers] satisfies Reply);
}
