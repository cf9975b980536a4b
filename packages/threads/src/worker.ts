// What piscina loads in each thread. Every request is answered with a Reply, also if it fails.

import type { MessagePort } from 'node:worker_threads';
import type { ErrorClass } from 'nestjs-async';
import { threadRole } from 'nestjs-async/internal';
import { Cargo } from './cargo.js';
import { describeThrown } from './error-codec.js';
import type { BootRequest, Call, Reply } from './protocol.js';
import { ThreadApplication } from './thread-application.js';
import { explainSendFailure } from './thread-errors.js';

const application = new ThreadApplication();

export function boot(request: BootRequest): Promise<Reply> {
  const { port, env } = request;
  threadRole.isPoolThread = true;
  Object.assign(process.env, env);
  port.on('message', (call: Call) => serve(port, call));
  // The call is lost, so only the thread's death can tell its caller.
  port.on('messageerror', (error) => {
    throw error;
  });
  return application.boot(request).then((report) => [true, report], failure);
}

export async function close(): Promise<Reply> {
  const reply = await application.close().then((): Reply => [true, undefined], failure);
  // A thread's output passes through the main thread, and what is still here would be lost.
  for (const stream of [process.stdout, process.stderr]) {
    await new Promise((resolve) => stream.write('', resolve));
  }
  return reply;
}

function serve(port: MessagePort, call: Call): void {
  const name = call[0];
  const subject = (): string => `the result of ${name}`;
  const fail = (error: unknown): void =>
    port.postMessage(failure(error, application.methodNamed(name)?.errorClasses));
  const succeed = (result: unknown): void => {
    try {
      const cargo = new Cargo();
      cargo.add(result, subject);
      const reply: Reply = cargo.buffers ? [true, result, cargo.buffers] : [true, result];
      port.postMessage(reply, cargo.takeTransfers());
    } catch (error) {
      fail(explainSendFailure(subject(), error));
    }
  };
  try {
    Promise.resolve(application.run(call)).then(succeed, fail);
  } catch (error) {
    fail(error);
  }
}

function failure(error: unknown, declared?: readonly ErrorClass[]): Reply {
  const thrown = describeThrown(error, declared);
  const cargo = new Cargo();
  cargo.add(thrown, () => 'an error');
  return [false, thrown, cargo.buffers];
}
