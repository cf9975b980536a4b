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
  @Durable({ dedupeKey: (id?: number) => id, delay: () => undefined })
  async withResult(id?: number): Promise<string | void> { return ''; }

  // @ts-expect-error
  @Durable({ orderKey: (id?: number) => id }) async unordered(id?: number) {}
  // @ts-expect-error
  @Durable() async result(): Promise<string> { return ''; }
  // @ts-expect-error
  @Durable() synchronous(): void {}
}

// @ts-expect-error
@Durable() export class Everything {}
`;

const calls = `
import { resultOf, withJobOptions } from 'nestjs-async/durable';

declare const mail: {
  send(to: string): Promise<string | void>;
  find(): Promise<string | undefined>;
  sweep(): Promise<void>;
};

export const url: Promise<string> = resultOf(withJobOptions(mail, { id: 'a' }).send('ann'));
export const nothing: Promise<void> = resultOf(mail.sweep());
// @ts-expect-error
export const maybe: Promise<string> = resultOf(mail.find());
// @ts-expect-error
withJobOptions(mail, {}).send(7);
// @ts-expect-error
withJobOptions(mail, { attempts: 3 });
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

it('compiles only on a method whose call may give nothing, and checks calls and schedules', () => {
  const errors = compileSnippets({ methods, calls, schedules });
  expect(errors).toEqual({ methods: [], calls: [], schedules: [] });
}, 120_000);
