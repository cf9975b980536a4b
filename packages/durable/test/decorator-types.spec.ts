import { expect, it } from '@jest/globals';
import { compileSnippets } from '@nestjs-async/test-support/compile-snippets';

const methods = `
import { Durable } from 'nestjs-async/durable';

export class Payments {
  @Durable('payments') async declared(id: number): Promise<void> {}
  @Durable() async inferred(id: number) {}
  @Durable('payments', { dedupeKey: (id: number) => id, delay: (_: number, at: Date) => at })
  async withOptions(id: number, at: Date): Promise<void> {}
  @Durable({ dedupeKey: (order) => order.id, delay: (order, at) => order.wait ?? at })
  async unannotated(order: { id: string; wait?: number }, at: Date): Promise<void> {}

  // @ts-expect-error
  @Durable() async result(): Promise<string> { return ''; }
  // @ts-expect-error
  @Durable() async unknownResult(): Promise<unknown> { return ''; }
  // @ts-expect-error
  @Durable() synchronous(): void {}
}

// @ts-expect-error
@Durable() export class Everything {}
`;

const schedules = `
import type { StoredSchedules } from 'nestjs-async/durable';

declare const schedules: StoredSchedules;
declare const reports: { send(tenant: string, days?: number): Promise<void>; sweep(): Promise<void> };
const daily = { cron: '@daily' };

schedules.upsert('a', daily, reports.send, ['acme']);
schedules.upsert('a', { every: '1h' }, reports.send, ['acme', 7]);
schedules.upsert('a', daily, reports.sweep);
schedules.upsert('a', daily, reports.sweep, []);
// @ts-expect-error
schedules.upsert('a', daily, reports.send, [7]);
// @ts-expect-error
schedules.upsert('a', daily, reports.send);
// @ts-expect-error
schedules.upsert('a', daily, reports.sweep, ['acme']);
`;

it('compiles only on a method that returns Promise<void>, and checks the arguments of a schedule', () => {
  expect(compileSnippets({ methods, schedules })).toEqual({ methods: [], schedules: [] });
}, 120_000);
