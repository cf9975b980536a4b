import { expect, it } from '@jest/globals';
import { Inject, Injectable, Scope } from '@nestjs/common';
import { Async, currentTask, Retryable } from 'nestjs-async';
import { annotate } from 'nestjs-async/extension';
import { ASYNC } from 'nestjs-async/internal';
import { boot, closeAfterTest, compile } from '@nestjs-async/test-support';
import { loadExample } from '@nestjs-async/test-support/load-example';

@Injectable()
class Gateway {
  @Inject('options') readonly options!: { region: string };
}

/** Configuration objects often point back at themselves. */
const circular = (options: object) => Object.assign(options, { root: options });

class Payments {
  constructor(readonly gateway: Gateway) {}
  @Async() async charge() {}
}
Inject(Gateway)(Payments, undefined, 0);

class PaymentsModule {}
class OtherModule {}

async function regionsAnnounced(modules: [object, string][], scope: Scope) {
  const imports = modules.map(([module, region]) => ({
    module,
    providers: [
      { provide: Payments, useClass: Payments, scope },
      Gateway,
      { provide: 'options', useValue: circular({ region }) },
    ],
  }));
  const { app, runtime } = await compile({ imports } as never);
  const instances: Promise<Payments>[] = [];
  runtime.discovery.onMethod(ASYNC, (_, provider) => instances.push(provider.resolve() as never));
  await closeAfterTest(app).init();
  return (await Promise.all(instances)).map(({ gateway }) => gateway.options.region);
}

it.each([
  ['one module for two regions', PaymentsModule, 'us', ['eu', 'us']],
  ['two modules for two regions', OtherModule, 'us', ['eu', 'us']],
  ['two modules with the same dependencies', OtherModule, 'eu', ['eu']],
])('announces a provider once for each set of dependencies: %s', async (_, second, region, all) => {
  for (const scope of [Scope.DEFAULT, Scope.REQUEST, Scope.TRANSIENT]) {
    const modules: [object, string][] = [
      [PaymentsModule, 'eu'],
      [second, region],
    ];
    expect(await regionsAnnounced(modules, scope)).toEqual(all);
  }
});

it('lets a companion take over the calls to a method, and answer them', async () => {
  const CACHED = { name: '@Cached', intercepts: true };
  class Rates {
    async find(currency: string) {
      return `fresh ${currency}`;
    }
  }
  const descriptor = Object.getOwnPropertyDescriptor(Rates.prototype, 'find');
  annotate(CACHED, {}, Rates.prototype, 'find', descriptor);
  const { app, runtime } = await compile({ providers: [Rates] });
  runtime.dispatcher.intercept(CACHED, async (method, instance, args) => [
    method.storesCalls,
    await method.call(instance, args),
  ]);
  await closeAfterTest(app).init();
  expect(await app.get(Rates).find('EUR')).toEqual([false, 'fresh EUR']);
});

it("runs the manual's companion, with retries and a report of the failure", async () => {
  const { OnBoot, OnBootModule } = await loadExample('docs/companions.md', 'Writing a companion');
  const executors: string[] = [];
  class Cache {
    @OnBoot()
    @Retryable({ maxAttempts: 2, backoff: 0 })
    async warm() {
      executors.push(currentTask()!.executor);
      throw new Error('cold');
    }
  }
  const { idle, uncaught } = await boot({ imports: [OnBootModule], providers: [Cache] });
  await idle();
  expect(executors).toEqual(['boot', 'boot']);
  expect(uncaught).toMatchObject([{ error: { message: 'cold' }, task: { name: 'Cache.warm' } }]);
});
