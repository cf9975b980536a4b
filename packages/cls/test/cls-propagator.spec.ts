import { expect, it } from '@jest/globals';
import { TaskExecutor } from 'nestjs-async';
import { clsPropagator, type ClsPropagatorOptions } from 'nestjs-async/cls';
import { ContextPropagationModule } from 'nestjs-async/context';
import type { ContextDestination } from 'nestjs-async/extension';
import { CLS_ID, CLS_REQ, ClsServiceManager, type ClsService } from 'nestjs-cls';
import { boot } from '@nestjs-async/test-support';

interface Store {
  [key: symbol]: unknown;
  user?: { name: string; roles: string[]; self?: unknown };
  cache?: Map<string, { hits: number }>;
  token?: unknown;
}

const cls = ClsServiceManager.getClsService() as unknown as ClsService<Store>;

async function bootCls(options?: ClsPropagatorOptions) {
  const propagators = [clsPropagator(options)];
  const { app, runtime } = await boot({
    imports: [ContextPropagationModule.forRoot({ propagators })],
  });
  return { executor: app.get(TaskExecutor), contexts: runtime.contexts };
}

it('carries the id and string keys as they were at the call, and no other symbol', async () => {
  const { executor } = await bootCls();
  const token = new URL('https://example.com');
  const seen = await cls.runWith({ [CLS_ID]: 'r1', [CLS_REQ]: {}, token }, () => {
    const task = executor.submit(() => [cls.getId(), cls.get('token'), cls.has(CLS_REQ)]);
    cls.set('token', 'later');
    return task;
  });
  expect(seen).toEqual(['r1', token, false]);
  expect(seen[1]).toBe(token);
  expect(await executor.submit(() => cls.isActive())).toBe(false);
});

it("keeps a task's writes, at any depth, from its caller and its siblings", async () => {
  const { executor } = await bootCls();
  const create = () => {
    const user: Store['user'] = { name: 'Ann', roles: ['buyer'] };
    user.self = user;
    return { user, cache: new Map([['a', { hits: 1 }]]) };
  };
  const look = () => ({ user: cls.get('user'), cache: cls.get('cache'), token: cls.get('token') });
  await cls.runWith(create(), async () => {
    const writer = executor.submit(() => {
      cls.set('token', 'mine');
      cls.set('user.name' as 'token', 'Bob');
      cls.get().user!.roles.push('admin');
      cls.get().cache!.get('a')!.hits++;
      return cls.get().user!.name;
    });
    const sibling = executor.submit(() => writer.then(look));
    expect(await writer).toBe('Bob');
    expect(await sibling).toEqual(create());
    expect(look()).toEqual(create());
  });
});

const user = { name: 'Ann', roles: [] };

it.each<[ContextDestination, ClsPropagatorOptions, unknown[]]>([
  ['thread', {}, ['r1', user, 'secret']],
  ['storage', {}, [undefined, undefined, undefined]],
  ['storage', { persist: ['user'] }, [undefined, user, undefined]],
  ['storage', { persist: [CLS_ID, 'user'] }, ['r1', user, undefined]],
])('sends to %s with %p only what may go there', async (destination, options, expected) => {
  const { contexts } = await bootCls(options);
  const snapshot = cls.runWith({ [CLS_ID]: 'r1', user, token: 'secret' }, () => contexts.capture());
  const arrived = contexts.deserialize(structuredClone(contexts.serialize(snapshot, destination)));
  const seen = contexts.run(arrived, () => [cls.getId(), cls.get('user'), cls.get('token')]);
  expect(seen).toEqual(expected);
});

it.each([CLS_REQ, 'user.name'])('refuses to persist %p', (key) => {
  expect(() => clsPropagator({ persist: [key] })).toThrow('CLS_ID or a top-level key');
});
