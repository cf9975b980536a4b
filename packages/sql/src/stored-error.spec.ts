import { expect, it } from '@jest/globals';
import { storedError } from './stored-error.js';

class CardDeclined extends Error {}

it.each([
  [new CardDeclined('no'), 'CardDeclined'],
  [Object.assign(new CardDeclined('no'), { name: 'Declined' }), 'Declined'],
  [new TypeError('no'), 'TypeError'],
  [{ code: 1 }, 'Error'],
  ['no', 'Error'],
  [undefined, 'Error'],
])('names %p as %s', (error, name) => {
  expect(storedError(error).name).toBe(name);
});

it('keeps a short message with no NUL, and no other field', () => {
  const error = Object.assign(new Error('\0'.repeat(9_000)), { token: 'secret' });
  expect(storedError(error)).toEqual({
    name: 'Error',
    message: '\uFFFD'.repeat(2_000),
    stack: expect.not.stringContaining('\0'),
  });
});
