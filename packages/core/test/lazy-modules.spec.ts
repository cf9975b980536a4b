import { expect, it } from '@jest/globals';
import { Inject, Injectable, Module } from '@nestjs/common';
import { LazyModuleLoader } from '@nestjs/core';
import { Scheduled, Scheduler, SchedulingModule } from 'nestjs-async/scheduling';
import { boot, latch } from '@nestjs-async/test-support';

function moduleWithSchedule(name: string, connect: () => Promise<unknown>) {
  @Injectable()
  class Sweeper {
    constructor(@Inject('connection') readonly connection: unknown) {}
    @Scheduled({ name, fixedDelay: '1h' })
    async sweep() {}
  }
  @Module({ providers: [Sweeper, { provide: 'connection', useFactory: connect }] })
  class Inner {}
  @Module({ imports: [Inner] })
  class Lazy {}
  return Lazy;
}

it("starts a lazy module's schedules while another load is under way and after it fails", async () => {
  const { app } = await boot({ imports: [SchedulingModule.forRoot({})] });
  const loader = app.get(LazyModuleLoader);
  const schedules = () =>
    app
      .get(Scheduler)
      .list()
      .map(({ name }) => name);
  const [connecting, refused] = [latch(), latch()];
  const broken = moduleWithSchedule('broken', async () => {
    connecting.open();
    await refused.opened;
    throw new Error('refused');
  });
  const failing = loader.load(() => broken);
  await connecting.opened;

  await loader.load(() => moduleWithSchedule('first', async () => 1));
  expect(schedules()).toEqual(['first']);

  refused.open();
  await expect(failing).rejects.toThrow('refused');
  await loader.load(() => moduleWithSchedule('second', async () => 1));
  expect(schedules()).toEqual(['first', 'second']);
});
