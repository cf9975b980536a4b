import { AsyncLocalStorage } from 'node:async_hooks';
import { describe, expect, it } from '@jest/globals';
import { Inject, Injectable, Scope } from '@nestjs/common';
import { REQUEST } from '@nestjs/core';
import { EventEmitter2, OnEvent } from '@nestjs/event-emitter';
import { Async, currentTask, Retryable, TaskExecutor } from 'nestjs-async';
import { ContextPropagationModule } from 'nestjs-async/context';
import { annotate } from 'nestjs-async/extension';
import { nextTurn } from 'nestjs-async/internal';
import {
  currentTransaction,
  NoTransactionError,
  trackTransaction,
  TransactionalEventListener as Listener,
  TransactionalEventsModule,
} from 'nestjs-async/transactions';
import { latch } from '@nestjs-async/test-support';
import { boom, bootShop, bootWithEvents, ignore, inMemory } from '@nestjs-async/test-support/shop';

describe('a listener', () => {
  it('runs by order, then by event, with the after-phases in one pass', async () => {
    const heard: string[] = [];
    class Listeners {
      @Listener('a') unordered(id: number) {
        heard.push(`unordered ${id}`);
      }
      @Listener('a', { order: 2 }) second(id: number) {
        heard.push(`second ${id}`);
      }
      @Listener('a', { order: -1, phase: 'after-completion' }) async first(id: number) {
        await nextTurn();
        heard.push(`first ${id}`);
      }
    }
    const { events } = await bootWithEvents({ providers: [Listeners] });
    await trackTransaction(inMemory, () => [events.emit('a', 1), events.emit('a', 2)]);
    expect(heard.join()).toBe('first 1,first 2,second 1,second 2,unordered 1,unordered 2');
  });

  it('borrows the worker of a publisher that waits for it', async () => {
    @Injectable()
    class Listeners {
      constructor(private readonly executor: TaskExecutor) {}
      @Listener('a') async hear() {
        await this.executor.submit(() => {});
      }
    }
    const { app, events } = await bootWithEvents({ providers: [Listeners] });
    const executor = app.get(TaskExecutor);
    const publish = () => trackTransaction(inMemory, () => events.emit('a'));
    await Promise.all(Array.from({ length: 40 }, () => executor.submit(publish)));

    expect(executor.stats().completed).toBe(80);
  });

  it('hears once if two modules list it, and again for other dependencies', async () => {
    const heard: string[] = [];
    class Hook {
      constructor(@Inject('target') private readonly target: string) {}
      @Listener('a') hear() {
        heard.push(this.target);
      }
    }
    class Webhooks {}
    class Other {}
    const register = (module, useValue) => ({
      module,
      providers: [Hook, { provide: 'target', useValue }],
    });
    const imports = [register(Webhooks, 'crm'), register(Webhooks, 'erp'), register(Other, 'crm')];
    const { events } = await bootWithEvents({ imports });
    await trackTransaction(inMemory, () => events.emit('a'));

    expect(heard).toEqual(['crm', 'erp']);
  });

  it('takes wildcards, repeats, several arguments and @OnEvent, once each', async () => {
    const heard: unknown[][] = [];
    class Listeners {
      @Listener('order.*')
      @Listener(['refund', 'made'])
      @OnEvent('plain')
      hear(...args: unknown[]) {
        heard.push(args);
      }
    }
    const { events } = await bootWithEvents({
      imports: [TransactionalEventsModule.forRoot()],
      providers: [Listeners],
    });
    await trackTransaction(inMemory, () => {
      events.emit('order.paid', 1, 'a');
      events.emit('refund.made', 2);
      events.emit('user.joined', 3);
      events.emit('plain', 4);
    });
    expect(heard).toEqual([[4], [1, 'a'], [2]]);
  });

  it('with @Async and @Retryable is a task that the publisher does not wait for', async () => {
    const { opened, open } = latch();
    const attempts: unknown[] = [];
    class Mailer {
      @Listener('a')
      @Async()
      @Retryable({ maxAttempts: 2, backoff: { delay: 1 } })
      async send() {
        await opened;
        attempts.push(currentTask()?.attempt);
        throw boom;
      }
    }
    const { events, idle, uncaught } = await bootWithEvents({ providers: [Mailer] });
    await trackTransaction(inMemory, () => events.emit('a'));
    open();
    await idle();
    expect(attempts).toEqual([1, 2]);
    expect(uncaught).toMatchObject([{ error: boom, task: { name: 'Mailer.send' } }]);
  });

  it('with @Retryable alone is retried in place, and reported once', async () => {
    let attempts = 0;
    class Mailer {
      @Listener('a')
      @Retryable({ maxAttempts: 3, backoff: { delay: 1 } })
      async send() {
        attempts++;
        throw boom;
      }
    }
    const { events, idle, uncaught } = await bootWithEvents({ providers: [Mailer] });
    await trackTransaction(inMemory, () => events.emit('a'));
    expect(attempts).toBe(3);
    await idle();
    expect(uncaught).toHaveLength(1);
  });

  it('in request scope gets an instance for each event, with the payload as REQUEST', async () => {
    const seen: unknown[] = [];
    @Injectable({ scope: Scope.REQUEST })
    class Scoped {
      constructor(@Inject(REQUEST) private readonly request: unknown) {}
      @Listener('a') @Async() hear() {
        seen.push([this.request, currentTask()?.name]);
      }
    }
    const { events, idle } = await bootWithEvents({ providers: [Scoped] });
    await trackTransaction(inMemory, () => [1, 2].map((id) => events.emit('a', { id })));
    await idle();
    expect(seen).toEqual([1, 2].map((id) => [{ id }, 'Scoped.hear']));
  });

  it('hears what onModuleInit publishes', async () => {
    @Injectable()
    class Seeder {
      constructor(@Inject(EventEmitter2) private readonly events: EventEmitter2) {}
      onModuleInit() {
        return trackTransaction(inMemory, () => this.events.emit('order.placed', 1));
      }
    }
    const { witness } = await bootShop({ providers: [Seeder] });
    expect(witness.idsAt('after-commit')).toEqual([1]);
  });

  it('whose calls another decorator stores is called inside the transaction', async () => {
    const STORED = { name: '@Stored', intercepts: true, storesCalls: true };
    const Stored: MethodDecorator = (...args) => annotate(STORED, {}, ...args);
    class Payments {
      @Listener('a') @Stored charge() {}
    }
    const { events, runtime } = await bootWithEvents({ providers: [Payments] });
    const calls: unknown[] = [];
    runtime.dispatcher.intercept(STORED, async () => calls.push(currentTransaction()?.isOpen));
    await trackTransaction(inMemory, () => events.emit('a'));
    await trackTransaction(inMemory, () => {
      events.emit('a');
      throw boom;
    }).catch(ignore);
    expect(calls).toEqual([true]);
  });
});

describe('after the transaction', () => {
  it('an error is reported in the context of the emit, and stops nobody', async () => {
    const [listed, unlisted] = [new AsyncLocalStorage<string>(), new AsyncLocalStorage<string>()];
    const seen: unknown[] = [];
    const look = () => [listed.getStore(), unlisted.getStore(), currentTransaction()];
    const { witness, announce } = await bootShop(
      { imports: [ContextPropagationModule.forRoot({ propagators: [listed] })] },
      { onUncaughtError: (error, { name, args }) => seen.push([error, name, args, look()]) },
    );
    witness.on['after-commit'] = () => {
      seen.push(look());
      throw boom;
    };
    await unlisted.run('secret', () =>
      trackTransaction(inMemory, () => listed.run('request', announce, 1)),
    );
    const context = ['request', undefined, undefined];
    expect(seen).toEqual([context, [boom, 'Witness.afterCommit', [1], context]]);
    expect(witness.idsAt('after-completion')).toEqual([1]);
  });

  it('shutdown waits for the listeners', async () => {
    const { app, witness, announce } = await bootShop();
    const [started, released] = [latch(), latch()];
    witness.on['after-commit'] = () => (started.open(), released.opened);
    void trackTransaction(inMemory, () => announce(1));
    await started.opened;
    const closing = app.close().then(() => witness.heard.push('closed'));
    for (let turn = 0; turn < 20; turn++) await nextTurn();
    released.open();
    await closing;
    expect(witness.heard.slice(-2)).toEqual(['after-completion 1', 'closed']);
  });

  it.each([
    ['commit', ['after-commit 1', 'after-completion 1'], [expect.stringContaining('too late')]],
    ['rollback', ['after-rollback 1', 'after-completion 1'], []],
  ])('a late event follows a %s', async (ending, heard, errors) => {
    const { witness, announce, idle, uncaught } = await bootShop();
    const { opened, open } = latch();
    await trackTransaction(inMemory, () => {
      void opened.then(() => announce(1));
      if (ending === 'rollback') throw boom;
    }).catch(ignore);
    open();
    await idle();
    expect(witness.heard).toEqual(heard);
    expect(uncaught.map(({ error }) => (error as Error).message)).toEqual(errors);
  });

  it('an event during the COMMIT waits for its answer', async () => {
    const { witness, announce } = await bootShop();
    const committing = latch();
    const failingCommit = async (run: (handle: object) => Promise<unknown>) => {
      await run({});
      committing.open();
      await nextTurn();
      throw boom;
    };
    const work = () => void committing.opened.then(() => announce(1));
    await expect(trackTransaction(failingCommit, work)).rejects.toBe(boom);
    expect(witness.heard).toEqual(['after-rollback 1', 'after-completion 1']);
  });
});

describe('before the commit', () => {
  it('the events of a listener get every phase', async () => {
    const { witness, announce } = await bootShop();
    witness.on['before-commit'] = (id) => id === 1 && announce(2);
    await trackTransaction(inMemory, () => announce(1));
    expect(witness.idsAt('before-commit')).toEqual([1, 2]);
    expect(witness.idsAt('after-commit')).toEqual([1, 2]);
  });

  it('a listener that feeds itself is stopped', async () => {
    const { witness, announce } = await bootShop();
    witness.on['before-commit'] = announce;
    await expect(trackTransaction(inMemory, () => announce(1))).rejects.toThrow('100 rounds');
    expect(witness.idsAt('after-commit')).toEqual([]);
  });
});

describe('with no transaction', () => {
  it('emit throws, and names the event, the listener and the cures', async () => {
    class Mailer {
      @Listener('order.*') send() {}
    }
    const { events } = await bootWithEvents({ providers: [Mailer] });
    const emit = () => events.emit('order.paid');
    expect(emit).toThrow(NoTransactionError);
    expect(emit).toThrow(
      /'order.paid'.*Mailer.send.*trackTransactionsOf.*withTransactionEvents.*fallbackExecution/,
    );
  });

  it('a fallback runs at once, and an after-rollback listener does not', async () => {
    const heard: string[] = [];
    class Listeners {
      @Listener('a', { fallbackExecution: true }) fallback() {
        heard.push('fallback');
        throw boom;
      }
      @Listener('a', { phase: 'after-rollback' })
      @Listener('a', { phase: 'after-rollback', fallbackExecution: true })
      undo() {
        heard.push('undo');
      }
    }
    const { events, idle, uncaught } = await bootWithEvents({ providers: [Listeners] });
    events.emit('a');
    expect(heard).toEqual(['fallback']);
    await idle();
    expect(uncaught).toMatchObject([{ error: boom }]);
  });

  it("a task is outside of its caller's", async () => {
    class Worker {
      @Async() async look() {
        return currentTransaction();
      }
    }
    const { app } = await bootWithEvents({ providers: [Worker] });
    expect(await trackTransaction(inMemory, () => app.get(Worker).look())).toBeUndefined();
  });
});

describe('trackTransaction', () => {
  it('announces only the last attempt of a begin that retries', async () => {
    const { witness, announce } = await bootShop();
    let attempt = 0;
    await trackTransaction(
      (run) => inMemory(run).then(() => inMemory(run)),
      () => announce(++attempt),
    );
    expect(witness.idsAt('after-commit')).toEqual([2]);
    expect(witness.idsAt('after-rollback')).toEqual([1]);
  });

  it('rejects when begin swallows the failure, or does not run the work', async () => {
    const failing = () => Promise.reject(boom);
    await expect(trackTransaction((run) => inMemory(run).catch(ignore), failing)).rejects.toBe(
      boom,
    );
    await expect(trackTransaction(async () => {}, failing)).rejects.toThrow('pass its callback');
  });

  it('takes the word of the savepoint option for an unknown handle', async () => {
    const { witness, announce } = await bootShop();
    await trackTransaction(inMemory, async () => {
      await trackTransaction(inMemory, () => announce(1), { savepoint: true });
      throw boom;
    }).catch(ignore);
    expect(witness.heard).toEqual(['after-rollback 1', 'after-completion 1']);
  });
});
