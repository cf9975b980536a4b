import { AsyncLocalStorage } from 'node:async_hooks';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { Async, currentTask } from 'nestjs-async';
import { alsPropagator, ContextPropagationModule } from 'nestjs-async/context';
import { Durable, DurableJobs, DurableModule, withJobOptions } from 'nestjs-async/durable';
import { Scheduled, SchedulingModule } from 'nestjs-async/scheduling';
import { skipBackoff } from 'nestjs-async/testing';
import { trackTransaction } from 'nestjs-async/transactions';
import { boot, until } from '@nestjs-async/test-support';
import { starterFor } from '@nestjs-async/test-support/durable-behaviour/start';
import { describeControlsInTransactions } from '@nestjs-async/test-support/durable-behaviour/transactions';
import { PGLITE_ORMS } from '@nestjs-async/test-support/orms';
import { bootDurable, sharedPGlite, storedJobs } from './support.js';
import { itCannotHoldJobs, itHoldsJobs } from './transaction-suite.js';

const database = sharedPGlite();

describe.each(PGLITE_ORMS)('a transaction of $name', ({ open }) => {
  let orm;
  beforeAll(async () => void (orm = await open(database)));
  itHoldsJobs(() => ({ orm, database }));
});

describe('on the one connection of PGlite', () => {
  let orm;
  beforeAll(async () => void (orm = await PGLITE_ORMS[0].open(database)));
  describeControlsInTransactions(
    starterFor(() => ({ database })),
    () => orm,
    { hasOneConnection: true },
  );
});

describe('a transaction on a copy of the database', () => {
  let orm;
  beforeAll(async () => void (orm = await PGLITE_ORMS[0].open((await database.clone()) as never)));
  afterAll(() => orm.client.close());
  itCannotHoldJobs(() => ({ orm, database }));
});

describe('a call', () => {
  @Injectable()
  class Search {
    readonly runs = [];

    @Durable({ dedupeKey: (product: { id?: number }) => product.id })
    async index(product: { id?: number; title?: string }): Promise<void> {
      this.runs.push({ ...product, job: currentTask().id });
    }

    @Durable('default', { delay: (when: Date | string) => when })
    async expire(when: Date | string): Promise<void> {
      this.runs.push(when);
    }

    @Durable({ delay: '30d' })
    async remind(): Promise<void> {}
  }

  async function start(workers = false) {
    const booted = await bootDurable({ database, workers }, { providers: [Search] });
    return { ...booted, search: booted.app.get(Search) };
  }

  it('adds no job while one with its key is unfinished, and then one with a new id', async () => {
    const { search, jobs } = await start();
    await Promise.all([search.index({ id: 1, title: 'first' }), search.index({ id: 1 })]);
    await search.index({ id: 1 });
    await jobs.runDue();
    expect(search.runs).toMatchObject([{ title: 'first' }]);

    await Promise.all([search.index({ id: 1 }), search.index({ id: 2 })]);
    await jobs.runDue();
    expect(new Set(search.runs.map(({ job }) => job)).size).toBe(3);
    await expect(search.index({ id: null })).rejects.toThrow(
      'The dedupeKey of Search.index must be',
    );
  });

  it('waits for its delay, even when tests skip backoff', async () => {
    const { app, search, jobs } = await start(true);
    skipBackoff(app);
    await search.remind();
    await search.expire(new Date(Date.now() + 86_400_000));
    await search.expire('100ms');
    await until(() => search.runs.length > 0);
    await jobs.runDue();
    expect(search.runs).toEqual(['100ms']);
    const days = (await storedJobs(database)).map(({ secondsLeft }) => secondsLeft / 86_400);
    expect(days.map(Math.round)).toEqual([30, 1]);
  });

  it('stores the arguments as they were at that moment', async () => {
    const { search, jobs } = await start();
    const product = { id: 1, title: 'before' };
    const stored = search.index(product);
    product.title = 'after';
    await stored.then(() => jobs.runDue());
    expect(search.runs).toMatchObject([{ title: 'before' }]);
  });

  it('is reported if it is refused and nobody awaits it', async () => {
    const { search, uncaught, idle } = await start();
    void search.index({ id: 1, title: 'x'.repeat(11e6) });
    await idle();
    expect(uncaught).toMatchObject([{ error: { path: 'args[0].title' } }]);
    expect(await storedJobs(database)).toEqual([]);
  });

  it('carries only the keys of the context that are listed', async () => {
    const [request, session] = [new AsyncLocalStorage(), new AsyncLocalStorage()];
    const seen = [];
    @Injectable()
    class Audit {
      @Durable() async log(): Promise<void> {
        seen.push(request.getStore(), session.getStore());
      }
    }
    const propagators = [alsPropagator(request, { name: 'request', persist: ['id'] }), session];
    const { app, jobs } = await bootDurable(
      { database, workers: false },
      { imports: [ContextPropagationModule.forRoot({ propagators })], providers: [Audit] },
    );
    await session.run('secret', () =>
      request.run({ id: 7, token: 'secret' }, () => app.get(Audit).log()),
    );
    expect(JSON.stringify(await storedJobs(database))).not.toContain('secret');
    await session.run('of the test', () => jobs.runDue());
    expect(seen).toEqual([{ id: 7 }, undefined]);
  });

  it('has the tick of its own @Scheduled', async () => {
    const ticks = [];
    class Settlement {
      @Scheduled({ cron: '* * * * * *', overlap: true }) @Durable() async run(): Promise<void> {
        ticks.push(currentTask().scheduledFor);
      }
    }
    await bootDurable(
      { database },
      { imports: [SchedulingModule.forRoot()], providers: [Settlement] },
    );
    await until(() => ticks.length > 0);
    expect(ticks[0].getMilliseconds()).toBe(0);
  });

  it('takes its options from a constructor, before the module is ready', async () => {
    const early = {
      provide: 'early',
      inject: [Search],
      useFactory: (search) => void withJobOptions(search, { id: 'early' }).remind(),
    };
    const { jobs, idle } = await bootDurable({ database }, { providers: [Search, early] });
    await idle();
    expect(await jobs.get('early')).toMatchObject({ name: 'Search.remind' });
  });

  it('reaches a renamed class through its stable name', async () => {
    const runs = [];
    class Old {
      @Durable({ name: 'Old.send' }) async send(_text: string): Promise<void> {}
    }
    class Renamed {
      @Durable({ name: 'Old.send' }) async deliver(text: string): Promise<void> {
        runs.push(text);
      }
    }
    const before = await bootDurable({ database, workers: false }, { providers: [Old] });
    await before.app.get(Old).send('hi');
    await (await bootDurable({ database }, { providers: [Renamed] })).jobs.runDue();
    expect(runs).toEqual(['hi']);
  });
});

describe('an order key', () => {
  const start = starterFor(() => ({ database }));

  it('may not be undefined', async () => {
    const { add } = await start({ orderKey: () => undefined }, { workers: false });
    await expect(add()).rejects.toThrow('The orderKey of Work.run must be text or a number');
  });

  it("is the tenant's own", async () => {
    const tenants = new AsyncLocalStorage<string>();
    const { add, work, advance } = await start(
      { orderKey: () => 1, delay: (_, wait) => wait },
      { workers: false, tenant: () => tenants.getStore() },
    );
    await tenants.run('a', () => Promise.all([add('a1', '1d'), add('a2')]));
    await tenants.run('b', () => add('b1'));
    await advance();
    expect(work.runs).toEqual(['b1']);
  });
});

describe('wiring', () => {
  const mailer = (options?) => {
    class Mailer {
      @Durable(options) async send(): Promise<void> {}
    }
    return Mailer;
  };
  const Twice = mailer();
  class Both {
    @Async() @Durable() async send(): Promise<void> {}
  }
  class n {
    @Durable() async send(): Promise<void> {}
  }
  class Vault {
    #secret = 1;
    reveal = () => this.#secret;
  }

  it.each([
    [{}, [mailer(), mailer()], 'another name with @Durable({ name })'],
    [{}, [Twice, { provide: 'other', useClass: Twice }], 'Mailer.send is provided twice'],
    [{}, [Both], 'Both.send has @Durable and @Async'],
    [{ queues: { mail: {} } }, [mailer('mial')], "Mailer.send uses the queue 'mial'"],
    [{}, [mailer("it's")], 'Mailer.send: @Durable.queue must be a name'],
    [{}, [mailer({ delay: 'soon' })], 'Mailer.send: @Durable.delay must be'],
    [{ queues: { mail: { concurrency: 0 } } }, [], 'DurableModule.queues.mail.concurrency must be'],
    [{}, [n], 'looks minified'],
    [{ classes: [n] }, [], 'Pin the name with { type, name, encode, decode }'],
    [{ lease: '10ms' }, [], 'DurableModule.lease must be'],
    [{ tenant: 'acme' }, [], 'DurableModule.tenant must be a function'],
    [{ database: undefined }, [], 'DurableModule.database must be'],
    [{ classes: [Vault] }, [], 'Vault, whose #private members'],
  ])('fails the boot: %#', async (options, providers, message) => {
    await expect(bootDurable({ database, ...options }, { providers })).rejects.toThrow(message);
  });

  it('stores a job from a transaction on PGlite before the boot', async () => {
    const Mailer = mailer('early');
    const seed = {
      provide: 'seed',
      inject: [Mailer, DurableJobs],
      useFactory: (early) =>
        trackTransaction(
          (run) => database.transaction(run),
          () => early.send(),
        ),
    };
    const providers = [Mailer, seed];
    const { jobs } = await bootDurable({ database, workers: false }, { providers });
    expect(await jobs.count({ queue: 'early' })).toBe(1);
  });

  it('names forRoot for an import without it', async () => {
    await expect(boot({ imports: [DurableModule] })).rejects.toThrow(
      'import it once, as DurableModule.forRoot({ database })',
    );
  });

  it('says to leave a transaction out of the arguments', async () => {
    class EntityManager {}
    class Connection {
      #socket = 1;
      read = () => this.#socket;
    }
    const Mailer = mailer();
    const { app } = await bootDurable({ database, workers: false }, { providers: [Mailer] });
    for (const tx of [new EntityManager(), new Connection()]) {
      await expect(app.get(Mailer).send(tx)).rejects.toThrow('cannot be stored: leave it out.');
    }
  });

  it('names the module that is missing', async () => {
    await expect(boot({ providers: [mailer()] })).rejects.toThrow('Add DurableModule.forRoot');
    const alone = Test.createTestingModule({ imports: [DurableModule.forRoot({ database })] });
    await expect(alone.compile()).rejects.toThrow('DurableModule needs AsyncModule');
  });

  it('takes a second import only if it says the same', async () => {
    const again = (workers: boolean) => ({
      imports: [DurableModule.forRootAsync({ useFactory: async () => ({ database, workers }) })],
      providers: [mailer()],
    });
    const { runtime, jobs } = await bootDurable({ database, workers: true }, again(true));
    expect(runtime.offers.find('durable').jobs).toBe(jobs);
    await expect(bootDurable({ database, workers: true }, again(false))).rejects.toThrow(
      'imported twice',
    );
  });
});
