import { expect, it } from '@jest/globals';
import { causeChain, describeError, formatError, messageOf } from './describe-error.js';

class CardDeclined extends Error {}
class BadAmount extends RangeError {}
class AllFailed extends AggregateError {}

it.each([
  [new CardDeclined('no'), 'CardDeclined'],
  [new BadAmount('no'), 'BadAmount'],
  [Object.assign(new CardDeclined('no'), { name: 'Declined' }), 'Declined'],
  [new DOMException('no', 'TimeoutError'), 'TimeoutError'],
  [new TypeError('no'), 'TypeError'],
  [{ code: 1 }, 'Error'],
  ['no', 'Error'],
  [undefined, 'Error'],
])('names %p as %s', (error, name) => {
  expect(describeError(error).name).toBe(name);
});

it('keeps causes and inner errors, and no other field', () => {
  const inner = [new CardDeclined('v4', { cause: 'why' }), new Error('v6')];
  const cause = Object.assign(new AllFailed(inner), { token: 'secret' });
  const description = describeError(new TypeError('fetch failed', { cause }));
  expect(description).toMatchObject({
    name: 'TypeError',
    cause: {
      name: 'AllFailed',
      message: 'v4; v6',
      errors: [{ name: 'CardDeclined', cause: { message: 'why' } }, { message: 'v6' }],
    },
  });
  expect(JSON.stringify(description)).not.toContain('secret');

  const lines = formatError(description).split('\n');
  expect(lines[1]).toContain('describe-error.spec.ts');
  expect(lines.filter((line) => !/^\s+at /.test(line))).toEqual([
    'TypeError: fetch failed',
    'Caused by: AllFailed: v4; v6',
    '  Inner error: CardDeclined: v4',
    '  Caused by: Error: why',
    '  Inner error: Error: v6',
  ]);
});

it('cuts a long message, keeps the frames, and leaves nothing that jsonb refuses', () => {
  const { message, stack } = describeError(new Error(`\0${'😀'.repeat(9_000)}`));
  expect(message).toBe(`\uFFFD${'😀'.repeat(999)}\uFFFD`);
  expect(stack).toContain('describe-error.spec.ts');
  expect(stack).not.toMatch(/[\0\p{Surrogate}]/u);
});

it('is bounded for cycles, endless causes and wide trees', () => {
  const circular = new Error('again');
  circular.cause = circular;
  expect(describeError(circular).cause).toBeUndefined();

  const endless = () => Object.defineProperty(new Error(), 'cause', { get: endless });
  expect(causeChain(endless())).toHaveLength(100);
  expect(causeChain(describeError(endless()))).toHaveLength(8);

  const wide = (inner) => new AggregateError(Array(1_000).fill(inner), 'x'.repeat(10_000));
  expect(JSON.stringify(describeError(wide(wide(wide(circular))))).length).toBeLessThan(150_000);
});

it('survives an error that throws when it is read', () => {
  const { proxy, revoke } = Proxy.revocable({}, {});
  revoke();
  expect(describeError(proxy).name).toBe('Error');
  expect(causeChain(proxy)).toHaveLength(1);
  expect(messageOf({ password: 'secret' })).toBe('[Object]');
});
