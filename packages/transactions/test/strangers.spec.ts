// Every provider is asked whether it is an ORM. One that is not must notice nothing.
import { expect, it, jest } from '@jest/globals';
import { ClsModule, InjectableProxy } from 'nestjs-cls';
import { TransactionTrackingModule } from 'nestjs-async/transactions';
import { boot } from '@nestjs-async/test-support';
import { trackIfOrm } from '../src/track-transactions-of.js';

/** What the adapters look for. */
const MEMBERS = `@instanceof createQueryRunner createEntityManager subscribers driver manager
  $transaction $extends _originalClient dialect session transaction select rollback selectNoFrom
  executeQuery getExecutor withoutPlugins isTransaction introspection dynamic context queryBuilder
  transactionProvider modelManager getDialect getQueryInterface em config transactional fork flush
  getUnitOfWork exec sql execProtocolRaw waitReady unsafe begin options then constructor
  transactionInstanceSymbol setTxInstance withoutTransaction withTransaction`.split(/\s+/);

function watched(target: object, touched: unknown[]) {
  const trapOf = (_: object, trap: string) => (touched.push(trap), Reflect[trap]);
  return new Proxy(target, new Proxy({}, { get: trapOf }));
}

function withGetters(target: object, touched: unknown[]) {
  for (const key of MEMBERS) Object.defineProperty(target, key, { get: () => touched.push(key) });
  return target;
}

it.each<[string, (touched: unknown[]) => unknown]>([
  ['a proxy', (touched) => watched({}, touched)],
  ['a proxy of a function', (touched) => watched(() => {}, touched)],
  ['a proxy of a proxy', (touched) => watched(watched({}, touched), touched)],
  ['a proxy of getters', (touched) => watched(withGetters({}, touched), touched)],
  ['an heir of a proxy', (touched) => Object.create(watched({}, touched))],
  ['getters', (touched) => withGetters({}, touched)],
  ['inherited getters', (touched) => Object.create(withGetters({}, touched))],
  ['a function with getters', (touched) => withGetters(() => {}, touched)],
  [
    'fields that are proxies',
    (touched) => Object.fromEntries(MEMBERS.map((key) => [key, watched({}, touched)])),
  ],
])('runs no code of %s', (_, make) => {
  const touched: unknown[] = [];
  trackIfOrm(make(touched));
  expect(touched).toEqual([]);
});

it('leaves a mock with the methods of every ORM as it is', () => {
  const mock = Object.fromEntries(MEMBERS.map((key) => [key, jest.fn()]));
  const before = { ...mock };
  trackIfOrm(mock);
  for (const key of MEMBERS) {
    expect(mock[key]).toBe(before[key]);
    expect(mock[key]).not.toHaveBeenCalled();
  }
});

it('boots beside a revoked proxy, plain values and a strict proxy provider of nestjs-cls', async () => {
  @InjectableProxy({ strict: true })
  class Tenant {}
  const { proxy, revoke } = Proxy.revocable({}, {});
  revoke();
  trackIfOrm(proxy);
  const values = [null, 0, 'text', Object.create(null), Object.freeze({})];
  const { app } = await boot({
    imports: [TransactionTrackingModule, ClsModule.forRoot(), ClsModule.forFeature(Tenant)],
    providers: values.map((useValue, index) => ({ provide: `value ${index}`, useValue })),
  });
  expect(values.map((_, index) => app.get(`value ${index}`))).toEqual(values);
});
