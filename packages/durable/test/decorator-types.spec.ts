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

it('compiles only on a method that returns Promise<void>', () => {
  expect(compileSnippets({ methods })).toEqual({ methods: [] });
}, 120_000);
