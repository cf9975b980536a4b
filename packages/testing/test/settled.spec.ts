import { afterEach, describe, expect, it, jest } from '@jest/globals';
import { Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Test } from '@nestjs/testing';
import { Async, Retryable, TaskExecutor } from 'nestjs-async';
import { runDurableJobs, settled, skipBackoff } from 'nestjs-async/testing';
import { boot, closeAfterTest, latch } from '@nestjs-async/test-support';

@Injectable()
class Mailer {
  sent: string[] = [];
  attempts = 0;

  @Async('mail')
  async send(text: string, gate?: Promise<void>) {
    await gate;
    this.sent.push(text);
  }

  @Async()
  async fail(error: unknown) {
    throw error;
  }

  @Async()
  @Retryable({ maxAttempts: 3, backoff: { delay: '1h', maxDelay: '1h' } })
  async flaky() {
    if (++this.attempts < 3) throw new Error('busy');
  }

  @Async({ timeout: 1 })
  async deaf(gate: Promise<void>) {
    await gate;
  }
}

@Injectable()
class Signup {
  constructor(private readonly mailer: Mailer) {}

  @Async()
  async welcome() {
    await Promise.resolve();
    void this.mailer.send('welcome');
  }
}

async function start() {
  const booted = await boot(
    { providers: [Mailer, Signup] },
    { executors: { mail: { concurrency: 2 } } },
  );
  return { ...booted, mailer: booted.app.get(Mailer) };
}

const patient = { timeout: '30s' };

afterEach(() => void jest.useRealTimers());

describe('settled', () => {
  it('waits for a task, and for the one that it starts on another executor', async () => {
    const { app, mailer } = await start();
    void app.get(Signup).welcome();
    await settled(app, patient);
    expect(mailer.sent).toEqual(['welcome']);
  });

  it('rejects with the error that nobody caught, once, and onUncaughtError gets it too', async () => {
    const { app, mailer, uncaught } = await start();
    const error = new Error('no route');
    void mailer.fail(error);
    await expect(settled(app, patient)).rejects.toBe(error);
    await expect(settled(app, patient)).resolves.toBeUndefined();
    expect(uncaught).toHaveLength(1);
  });

  it('rejects with an error from before it was called', async () => {
    const { app, mailer, idle } = await start();
    void mailer.fail(new Error('early'));
    await idle();
    await expect(settled(app, patient)).rejects.toThrow('early');
  });

  it('leaves alone an error that the caller caught', async () => {
    const { app, mailer } = await start();
    await mailer.fail(new Error('seen')).catch(() => {});
    await expect(settled(app, patient)).resolves.toBeUndefined();
  });

  it('gathers several errors, with the names of their tasks', async () => {
    const { app, mailer } = await start();
    const errors = [new Error('one'), 'two'];
    errors.forEach((error) => void mailer.fail(error));
    await expect(settled(app, patient)).rejects.toMatchObject({
      errors,
      message: 'Several tasks failed:\n  Mailer.fail: one\n  Mailer.fail: two',
    });
  });

  it('names what is still running when it times out, and shows no arguments', async () => {
    const { app, mailer, runtime } = await start();
    const gate = latch();
    for (let i = 0; i < 5; i++) void mailer.send('secret', gate.opened);
    await mailer.deaf(gate.opened).catch(() => {});
    const end = runtime.pending.begin('Audit.afterCommit');
    runtime.errors.report(new Error('lost'), { name: 'Old.task', executor: undefined, args: [] });

    const error = await settled(app, { timeout: '20ms' }).catch((thrown) => thrown);
    gate.open();
    end();

    expect(error.message).toContain('settled() timed out after 20 ms');
    expect(error.message).toContain("Executor 'mail': 2 × Mailer.send; 3 more queued");
    expect(error.message).toContain('Mailer.deaf (aborted, but it has not stopped)');
    expect(error.message).toContain('Outside executors: Audit.afterCommit');
    expect(error.message).toContain('Old.task: lost');
    expect(error.message).not.toContain('secret');
  });

  it('keeps the list of names short', async () => {
    const { app } = await start();
    const gate = latch();
    for (let i = 0; i < 13; i++)
      void app.get(TaskExecutor).submit(() => gate.opened, { name: `task-${i}` });
    await expect(settled(app, { timeout: 20 })).rejects.toThrow('task-9, and 3 others');
    gate.open();
  });

  it('says what is wrong with an option or with the application', async () => {
    const { app } = await start();
    await expect(settled(app, { timeout: 'soon' })).rejects.toThrow('settled().timeout must be');
    await expect(runDurableJobs(app)).rejects.toThrow('Add DurableModule.forRoot()');

    @Module({})
    class Empty {}
    const bare = await NestFactory.createApplicationContext(Empty, { logger: false });
    await expect(settled(closeAfterTest(bare))).rejects.toThrow('Add AsyncModule.forRoot()');
  });
});

describe('under fake timers', () => {
  it('settles without the clock being moved', async () => {
    const { app, mailer } = await start();
    jest.useFakeTimers();
    void app.get(Signup).welcome();
    await settled(app, patient);
    expect(mailer.sent).toEqual(['welcome']);
  });

  it('times out on real time, and the fake clock drives the retries', async () => {
    const { app, mailer } = await start();
    jest.useFakeTimers();
    void mailer.flaky();
    await jest.advanceTimersByTimeAsync(0);
    await expect(settled(app, { timeout: 20 })).rejects.toThrow(/Mailer\.flaky[^]*skipBackoff/);
    expect(mailer.attempts).toBe(1);

    const settling = settled(app, patient);
    await jest.advanceTimersByTimeAsync(3 * 3_600_000);
    await settling;
    expect(mailer.attempts).toBe(3);
  });
});

describe('skipBackoff', () => {
  it('ends the wait that is under way, and skips the later ones', async () => {
    const { app, mailer, runtime } = await start();
    const waiting = latch();
    runtime.events.observe({ onEvent: ({ type }) => type === 'retrying' && waiting.open() });
    void mailer.flaky();
    await waiting.opened;
    skipBackoff(app);
    await settled(app, patient);
    expect(mailer.attempts).toBe(3);
  });
});

it('without AsyncModule, a method runs directly and is not retried', async () => {
  const module = await Test.createTestingModule({ providers: [Mailer] }).compile();
  const mailer = module.get(Mailer);
  const call = mailer.flaky();
  expect(mailer.attempts).toBe(1);
  await expect(call).rejects.toThrow('busy');
});
