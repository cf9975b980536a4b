import { AsyncLocalStorage } from 'node:async_hooks';
import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Async, currentTask, proxyOf } from 'nestjs-async';
import { currentJob, Durable, DurableJobs, DurableModule, enqueued } from 'nestjs-async/durable';
import { resultOf, UnstorableArgumentError, withJobOptions } from 'nestjs-async/durable';
import { boot } from '../application.js';
import { Gone, type Start, type StoreOptions } from './start.js';

const idle = { workers: false };

export function describeCalls(start: Start, store: () => StoreOptions) {
  describe('options at the call', () => {
    it("win over the method's, for that call alone", async () => {
      const method = { priority: 1, tags: ['usual'], delay: '1d', dedupeKey: () => 'usual' };
      const { work, add, jobs } = await start(method, idle);
      const options = { priority: '7', tags: 'given', delay: 0, dedupeKey: 5 };
      const [{ id }, usual] = await Promise.all([
        enqueued(withJobOptions(work, options).run('a')),
        add('b'),
      ]);
      expect(await jobs.get(id)).toMatchObject({ priority: 7, tags: ['given'], state: 'waiting' });
      expect(await jobs.get(usual)).toMatchObject({
        priority: 1,
        tags: ['usual'],
        state: 'delayed',
      });
      expect(await enqueued(withJobOptions(work, { dedupeKey: '5' }).run('c'))).toEqual({ id });
    });

    it('are stored for its retries, which another process makes', async () => {
      const [web, { work, advance }] = [await start({}, idle), await start({}, idle)];
      work.behaviour = (n) => Promise.reject(n === 'gone' ? new Gone() : new Error());
      const often = withJobOptions(web.work, { maxAttempts: 5, backoff: '1m' });
      await Promise.all([often.run('often'), often.run('gone'), web.add('usual')]);
      await withJobOptions(often, { maxAttempts: 1 }).run('once');
      await advance('30m');
      expect(work.runs.toSorted()).toEqual(['gone', ...Array(5).fill('often'), 'once', 'usual']);
    });

    it('are refused with the cause', async () => {
      const { work, jobs } = await start({ debounce: { wait: '1s' } }, idle);
      const call = (options) => withJobOptions(work, options).run();
      expect(() => withJobOptions(work, {}).recover()).toThrow('Work.recover, which stores no job');
      await expect(call({ attempts: 3 })).rejects.toThrow("no option 'attempts'");
      await expect(call({ id: 'x'.repeat(201) })).rejects.toThrow('1 to 200 characters');
      await expect(call({ id: '' })).rejects.toThrow('1 to 200 characters');
      await expect(call({ delay: 'soon' })).rejects.toThrow('The delay of Work.run');
      await expect(call({ delay: Date.now() + 60_000 })).rejects.toThrow('give a Date');
      await expect(jobs.cancel({ id: 'a' })).rejects.toThrow('Pass its .id');
      await expect(call({ backoff: { delay: -1 } })).rejects.toThrow('backoff.delay');
      await expect(call({ backoff: { delayFrom: () => 1 } })).rejects.toThrow('@Retryable');
      await expect(call({ dedupeKey: 'a' })).rejects.toThrow('debounce');
      expect(await jobs.count()).toBe(0);
    });
  });

  describe('an id of the caller', () => {
    const ids = [
      '7',
      ' Order:7 ',
      `it's "{é😀}" \\ %`,
      '😀'.repeat(200),
      crypto.randomUUID().toUpperCase(),
    ];

    it('is any text, and works wherever an id does', async () => {
      const { work, jobs, advance } = await start({ delay: '1d' }, idle);
      const seen = [];
      work.behaviour = () => seen.push(currentTask().id);
      for (const id of ids) {
        expect(await enqueued(withJobOptions(work, { id }).run(id))).toEqual({ id });
        expect(await jobs.argumentsOf(id)).toEqual([id]);
        expect(await jobs.promote(id)).toBe(true);
      }
      await advance();
      expect(seen.toSorted()).toEqual(ids.toSorted());

      const listed = [];
      for (let page; !page || page.next; listed.push(...page.items.map(({ id }) => id))) {
        page = await jobs.list({ limit: 1, order: 'oldest', after: page?.next });
      }
      expect(listed).toEqual(ids);
      for (const id of ids) {
        expect(await jobs.finished(id)).toMatchObject({ id, state: 'completed' });
        expect(await jobs.delete(id)).toBe(true);
      }
    });

    it('adds nothing while its job is kept', async () => {
      const { work, jobs, advance } = await start({}, idle);
      const once = withJobOptions(work, { id: 'once' });
      await Promise.all([once.run(1), once.run(2)]);
      await advance();
      await once.run(3);
      await jobs.delete('once');
      await once.run(4);
      await advance();
      expect(work.runs).toEqual([1, 4]);
    });

    it("is refused while another method's job has it", async () => {
      const [{ work, advance }, other] = [
        await start({}, idle),
        await start({ name: 'Other.run' }, idle),
      ];
      const renamed = await start({ name: 'New.run', formerNames: ['Work.run'] }, idle);
      const call = (service) => withJobOptions(service, { id: 'order:5' }).run();
      const message = "Other.run was not stored: its id 'order:5' belongs to a job of Work.run";
      await call(work);
      await expect(call(other.work)).rejects.toThrow(message);
      await advance();
      await expect(resultOf(call(other.work))).rejects.toThrow(message);
      await expect(resultOf(call(renamed.work))).resolves.toBeUndefined();
    });

    it('leads to the job that does the work, for a duplicate', async () => {
      const { work, add, jobs } = await start({ dedupeKey: () => 'one' }, idle);
      const id = await add(1);
      await withJobOptions(work, { id: 'mine' }).run(2);
      expect(await jobs.get('mine')).toMatchObject({ id });
    });
  });

  describe('a renamed method', () => {
    const dedupeKey = (order) => order;
    const before = { name: 'Old.run', dedupeKey };
    const after = { formerNames: ['Old.run'], dedupeKey };

    it('leaves its waiting jobs to the old release, for a rollback', async () => {
      const old = await start({ ...before, delay: '1h' }, idle);
      const [id] = [await old.add(1), await old.add(2)];
      const next = await start({ ...after, queue: 'moved' }, idle);
      await next.advance();
      expect(await next.jobs.get(id)).toMatchObject({ name: 'Work.run', queue: 'moved' });
      expect(await old.add(1)).toBe(id);
      await next.app.close();
      expect(await old.jobs.cancelAll({ name: 'Old.run', ids: [id] })).toBe(1);
      await old.advance('2h');
      expect(old.work.runs).toEqual([2]);
    });

    it('shares its keys with the old release, and is found by either name', async () => {
      const [old, next] = [await start(before, idle), await start(after, idle)];
      const ids = [await old.add(1), await next.add(2)];
      expect([await next.add(1), await old.add(2)]).toEqual(ids);
      next.work.behaviour = () => Promise.reject(new Gone());
      await next.advance();
      expect(await next.jobs.deadLetterGroups()).toMatchObject([{ name: 'Work.run', count: 2 }]);
      expect(await next.jobs.count({ name: 'Old.run', ids })).toBe(2);
      expect(await next.jobs.deleteAll({ name: 'Work.run' })).toBe(2);
    });

    it('gives its waiting jobs new keys when the former name is dropped', async () => {
      const id = await (await start({ ...after, delay: '1h' }, idle)).add(1);
      const last = await start({ dedupeKey }, idle);
      await last.advance();
      expect(await last.add(1)).toBe(id);
    });
  });

  describe("an option's function", () => {
    const none = () => undefined;

    it('may give undefined, for none', async () => {
      const method = { delay: none, priority: none, tags: none, dedupeKey: none };
      const { add, jobs } = await start(method, idle);
      await Promise.all([add(1), add(2)]);
      const plain = { state: 'waiting', priority: 0, tags: [] };
      expect((await jobs.list()).items).toMatchObject([plain, plain]);
    });

    it('may leave a call out of a debounce', async () => {
      const { add, work, advance } = await start({ debounce: { key: none, wait: '1h' } }, idle);
      await Promise.all([add(1), add(2)]);
      await advance();
      expect(work.runs.toSorted()).toEqual([1, 2]);
    });
  });

  it('merges the calls that wait, under a debounce with no wait', async () => {
    const { add, work, advance } = await start({ debounce: { wait: 0 } }, idle);
    for (const version of [1, 2, 3]) await add(version);
    await advance();
    expect(work.runs).toEqual([3]);
  });

  it('stores 10 MB of arguments, and refuses more', async () => {
    const { add, work, advance } = await start({}, idle);
    const text = 'x'.repeat(10 * 2 ** 20);
    await expect(add(text, text)).rejects.toThrow(UnstorableArgumentError);
    await add(text);
    await advance();
    expect(work.runs.map((each) => each === text)).toEqual([true]);
  });

  describe('a tenant', () => {
    const tenants = new AsyncLocalStorage<string>();
    const options = { ...idle, tenant: () => tenants.getStore() };

    it.each([
      ['dedupe', { dedupeKey: () => 1 }, ['a1', 'b1', 'none1']],
      ['debounce', { debounce: { wait: '1s' } }, ['a2', 'b2', 'none2']],
    ])('has %s keys of its own', async (_, method, runs) => {
      const { add, work, advance } = await start(method, options);
      for (const n of [1, 2]) {
        for (const tenant of ['a', 'b']) await tenants.run(tenant, () => add(tenant + n));
        await add(`none${n}`);
      }
      await advance('2s');
      expect(work.runs.toSorted()).toEqual(runs);
    });

    it("passes from a job to its calls, its helpers' and its schedules", async () => {
      class Invoices {
        @Durable({ dedupeKey: (from) => from, delay: '1d' })
        async send(_from: string): Promise<void> {}

        @Async()
        async help(): Promise<void> {
          await proxyOf(this).send('helper');
        }
      }
      const { app, add, work, jobs, schedules, advance } = await start({}, options, [Invoices]);
      const invoices = app.get(Invoices);
      work.behaviour = async (from) => {
        await invoices.send(from);
        if (from === 'tick') return;
        await invoices.help();
        await tenants.run('other', () => invoices.send(from));
        await schedules.upsert(currentJob().id, { every: '1h' }, work.run, ['tick']);
      };
      await Promise.all([tenants.run('a', add, 'job'), tenants.run('b', add, 'job'), add('job')]);
      await advance('90m');
      const { items } = await jobs.list({ name: 'Invoices.send', withArguments: true });
      const expected = ['', 'tenant:a', 'tenant:b'].flatMap((tag) =>
        ['helper', 'job', 'tick'].map((from) => `${tag} ${from}`),
      );
      expect(items.map(({ tags, args }) => `${tags.join()} ${args.join()}`).sort()).toEqual([
        ...expected,
        'tenant:other job',
      ]);
    });

    it.each(['', ' '])('is refused if it is %j', async (tenant) => {
      const { add } = await start({}, options);
      await expect(tenants.run(tenant, add)).rejects.toThrow(/The tenant .* not empty/);
    });

    it("is refused another tenant's id", async () => {
      const { work, advance } = await start({ tags: ['tenant:a', 'tenant:b'] }, options);
      const call = (tenant) => tenants.run(tenant, withJobOptions(work, { id: '1' }).run, tenant);
      const outcomes = await Promise.allSettled(['a', 'b', 'a'].map(call));
      expect(outcomes.map(({ status }) => status)).toEqual(['fulfilled', 'rejected', 'fulfilled']);
      await advance();
      await expect(resultOf(call('b'))).rejects.toThrow("'1' belongs to a job of another tenant");
      expect(work.runs).toEqual(['a']);
    });

    it("is refused another tenant's schedule key", async () => {
      const { work, schedules } = await start({}, options);
      const upsert = (every) => schedules.upsert('report', { every }, work.run, []);
      for (const every of ['1h', '2h']) await tenants.run('a', upsert, every);
      await expect(tenants.run('b', upsert, '3h')).rejects.toThrow('belongs to another tenant');
      expect(await schedules.get('report')).toMatchObject({ every: 7_200_000, tags: ['tenant:a'] });
    });

    it('has its jobs picked by a list of tags, of which all must match', async () => {
      const { add, jobs } = await start({ tags: (order) => `order:${order}` }, options);
      const addFor = (tenant, order) => tenants.run(tenant, () => add(order));
      const ids = [await addFor('a', 5), await addFor('a', 6), await addFor('b', 5)];
      const tag = ['tenant:a', 'order:5'];
      expect([await jobs.count({ tag, ids }), await jobs.cancelAll({ tag })]).toEqual([1, 1]);
      expect((await jobs.list({ tag, state: 'cancelled' })).items).toMatchObject([{ id: ids[0] }]);
      await expect(jobs.cancelAll({ tag: [] })).rejects.toThrow('tag is an empty list');
    });

    it('tags its jobs, its schedules and their jobs, and can be erased', async () => {
      const { add, work, jobs, schedules, advance } = await start({ tags: ['own'] }, options);
      for (const tenant of ['a', 'b']) {
        await tenants.run(tenant, async () => {
          await add(tenant);
          await schedules.upsert(`report:${tenant}`, { every: '1h' }, work.run, [tenant]);
        });
      }
      await advance('90m');
      const [tag, tags] = ['tenant:a', ['own', 'tenant:a']];
      expect((await jobs.list({ tag })).items).toMatchObject([{ tags }, { tags }]);
      expect((await schedules.list({ tag })).items).toMatchObject([{ key: 'report:a', tags }]);

      expect([await schedules.removeAll({ tag }), await jobs.deleteAll({ tag })]).toEqual([1, 2]);
      expect([await jobs.count(), (await schedules.list()).items.length]).toEqual([2, 1]);
      await expect(schedules.removeAll({ tag: undefined })).rejects.toThrow('removeAll.tag');
    });
  });

  describe('a producer', () => {
    class Letter {
      constructor(readonly text: string) {}
    }
    const mailClass = () => {
      @Injectable()
      class Mail {
        static built = 0;
        constructor() {
          Mail.built++;
        }
        onModuleInit() {
          Mail.built++;
        }
        @Durable('mail')
        async send(letter: Letter): Promise<string | void> {
          return `sent ${letter.text} as ${letter.constructor.name}`;
        }
      }
      return Mail;
    };

    it('stores jobs of a class that it never builds, and claims none', async () => {
      const Mail = mailClass();
      const imports = [DurableModule.forRoot(store()), DurableModule.forProducers([Mail])];
      const { app } = await boot({ imports });
      const jobs = app.get(DurableJobs);
      const call = withJobOptions(app.get(Mail), { id: 'hi' }).send(new Letter('hi'));
      const result = resultOf(call);
      await call;
      expect([await jobs.runDue(), Mail.built]).toEqual([0, 0]);
      expect(await jobs.get('hi')).toMatchObject({ name: 'Mail.send', waitingFor: 'no-worker' });

      await start({}, {}, [Mail]);
      expect(await result).toBe('sent hi as Letter');
    });

    it('is refused for a class with no durable method', () => {
      expect(() => DurableModule.forProducers([Letter])).toThrow('Letter, which has no @Durable');
      expect(() => DurableModule.forProducers([undefined])).toThrow(
        'forProducers[0] must be a class',
      );
    });
  });
}
