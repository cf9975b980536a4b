import { expect, it } from '@jest/globals';
import { Injectable, Scope } from '@nestjs/common';
import { Async, currentTask, proxyOf } from 'nestjs-async';
import { methodBehind } from 'nestjs-async/internal';
import { boot } from '@nestjs-async/test-support';

class Orders {
  readonly #self = proxyOf(this);
  readonly fromConstructor = proxyOf(this).expire();

  bypass() {
    return this.expire();
  }

  deliberate() {
    return proxyOf(this).expire();
  }

  throughField() {
    return this.#self.expire();
  }

  @Async()
  async expire() {
    return currentTask()?.name;
  }
}

it.each([Scope.DEFAULT, Scope.REQUEST, Scope.TRANSIENT])(
  'goes through the proxy with proxyOf, in scope %s',
  async (scope) => {
    const { app } = await boot({ providers: [{ provide: Orders, useClass: Orders, scope }] });
    const orders = await app.resolve(Orders);

    expect(await orders.bypass()).toBeUndefined();
    expect(await orders.deliberate()).toBe('Orders.expire');
    expect(await orders.throughField()).toBe('Orders.expire');
    expect(await orders.fromConstructor).toBe('Orders.expire');
    expect(proxyOf(orders)).toBe(orders);
  },
);

it('runs the method directly on an instance that Nest did not build', async () => {
  await expect(new Orders().deliberate()).resolves.toBeUndefined();
});

it("reports the failure of a constructor's call that nobody awaits", async () => {
  @Injectable()
  class Cache {
    constructor() {
      void proxyOf(this).warmUp();
    }
    @Async() async warmUp() {
      throw new Error('cold');
    }
  }
  const { uncaught, idle } = await boot({ providers: [Cache] });
  await idle();

  expect(uncaught).toMatchObject([{ task: { name: 'Cache.warmUp' } }]);
});

it('tells the decorated method behind a function of the proxy', async () => {
  const orders = (await boot({ providers: [Orders] })).app.get(Orders);

  expect([orders.expire, orders.bypass, undefined].map((each) => methodBehind(each)?.name)).toEqual(
    ['Orders.expire', undefined, undefined],
  );
});
