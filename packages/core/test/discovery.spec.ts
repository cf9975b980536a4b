import { expect, it } from '@jest/globals';
import { Inject, Injectable, Scope } from '@nestjs/common';
import { Async } from 'nestjs-async';
import { ASYNC } from 'nestjs-async/internal';
import { closeAfterTest, compile } from '@nestjs-async/test-support';

@Injectable()
class Gateway {
  @Inject('options') readonly options!: { region: string };
}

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
      { provide: 'options', useValue: { region } },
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
