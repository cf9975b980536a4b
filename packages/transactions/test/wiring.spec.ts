import { expect, it } from '@jest/globals';
import { Inject, type ModuleMetadata } from '@nestjs/common';
import { EventEmitter2, EventEmitterModule } from '@nestjs/event-emitter';
import { Async } from 'nestjs-async';
import {
  trackTransaction,
  TransactionalEventListener,
  TransactionalEventsModule,
} from 'nestjs-async/transactions';
import { boot } from '@nestjs-async/test-support';
import { inMemory } from '@nestjs-async/test-support/shop';

const modules = () => [EventEmitterModule.forRoot(), TransactionalEventsModule.forRoot()];

function bootListener(
  event: unknown,
  options = {},
  imports: ModuleMetadata['imports'] = modules(),
) {
  const heard: unknown[] = [];
  class Mailer {
    @Async()
    @TransactionalEventListener(event as string, options)
    send(id: unknown) {
      heard.push(id);
    }
  }
  return boot({ imports, providers: [Mailer] }).then((booted) => ({ ...booted, heard }));
}

it.each([
  [undefined, {}, /Mailer.send.*event must be a name/],
  ['order.*', {}, /Mailer.send.*wildcard: true/],
  [['a', 'b'], {}, /Mailer.send.*repeat @TransactionalEventListener/],
  ['a', { phase: 'later' }, /Mailer.send.*phase must be one of 'before-commit'/],
  ['a', { order: 'first' }, /Mailer.send.*order must be a number/],
  ['a', { fallback: true }, /Mailer.send.*no option 'fallback'/],
  ['a', { phase: 'before-commit' }, /Mailer.send is a before-commit listener.*Remove @Async/],
])('boot refuses %j with %j', async (event, options, message) => {
  await expect(bootListener(event, options)).rejects.toThrow(message);
});

it('boot names the module that is missing', async () => {
  await expect(bootListener('a', {}, [EventEmitterModule.forRoot()])).rejects.toThrow(
    /Mailer.send.*TransactionalEventsModule.forRoot\(\)/,
  );
  await expect(boot({ imports: [TransactionalEventsModule.forRoot()] })).rejects.toThrow(
    'Add EventEmitterModule.forRoot()',
  );
});

it("takes Spring's spelling and text, and hears every emitter of the application", async () => {
  const options = { phase: 'AFTER_COMMIT', order: '1', fallbackExecution: 'false' };
  const { app, heard, idle } = await bootListener('a', options, [...modules(), ...modules()]);
  const emitters = [...new Set(app.get(EventEmitter2, { strict: false, each: true }))];
  await trackTransaction(inMemory, () => emitters.map((each, index) => each.emit('a', index)));
  await idle();
  expect(heard).toEqual([0, 1]);
});

it('takes a symbol for an event', async () => {
  const refund = Symbol('refund');
  const { app, heard, idle } = await bootListener(refund);
  await trackTransaction(inMemory, () => app.get(EventEmitter2).emit(refund, 1));
  await idle();
  expect(heard).toEqual([1]);
});

it('calls the listener of each registration of one dynamic module', async () => {
  const heard: string[] = [];
  class Ledger {
    constructor(@Inject('region') private readonly region: string) {}

    @TransactionalEventListener('a')
    note() {
      heard.push(this.region);
    }
  }
  class RegionModule {}
  const regions = ['eu', 'us'].map((useValue) => ({
    module: RegionModule,
    providers: [Ledger, { provide: 'region', useValue }],
  }));
  const { app } = await boot({ imports: [...modules(), ...regions] });
  await trackTransaction(inMemory, () => app.get(EventEmitter2).emit('a'));
  expect(heard.sort()).toEqual(['eu', 'us']);
});
