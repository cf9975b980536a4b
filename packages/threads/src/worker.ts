// What piscina loads in each thread. A handler answers with a Reply, and never throws.

import type { ErrorClass } from 'nestjs-async';
import { threadRole } from 'nestjs-async/extension';
import { Piscina } from 'piscina';
import { Cargo, restoreBuffers } from './cargo.js';
import { describeThrown } from './error-codec.js';
import type { BootRequest, Call, Reply } from './protocol.js';
import { ThreadApplication } from './thread-application.js';

const application = new ThreadApplication();

export async function boot(request: BootRequest): Promise<Reply> {
  threadRole.isPoolThread = true;
  Object.assign(process.env, request.env);
  return application.boot(request).then((report) => [true, report], failure);
}

export default async function run(call: Call): Promise<unknown> {
  const name = call[0];
  try {
    restoreBuffers(call[4]?.buffers);
    const result = await application.run(call);
    const cargo = new Cargo();
    cargo.add(result, () => `the result of ${name}`);
    const reply: Reply = [true, result, cargo.buffers];
    const transfers = cargo.takeTransfers();
    return transfers ? moving(reply, transfers) : reply;
  } catch (error) {
    return failure(error, application.methodNamed(name)?.errorClasses);
  }
}

export async function close(): Promise<Reply> {
  const reply = await application.close().then((): Reply => [true, undefined], failure);
  // A thread's output passes through the main thread, and what is still here would be lost.
  for (const stream of [process.stdout, process.stderr]) {
    await new Promise((resolve) => stream.write('', resolve));
  }
  return reply;
}

function failure(error: unknown, declared?: readonly ErrorClass[]): Reply {
  const thrown = describeThrown(error, declared);
  const cargo = new Cargo();
  cargo.add(thrown, () => 'an error');
  return [false, thrown, cargo.buffers];
}

function moving(reply: Reply, transfers: ArrayBuffer[]): unknown {
  const movable = { [Piscina.transferableSymbol]: transfers, [Piscina.valueSymbol]: reply };
  return Piscina.move(movable as unknown as Parameters<typeof Piscina.move>[0]);
}
