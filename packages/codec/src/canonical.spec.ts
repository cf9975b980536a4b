import { expect, it } from '@jest/globals';
import fc from 'fast-check';
import { decodeCanonical as decode, encodeCanonical as encode } from './canonical.js';

it('gives back what was stored, also keys that look like its tags', () => {
  const key = fc.constantFrom('a', 'b', '$', '$bigint', '$$date', '\0');
  const { value } = fc.letrec((tie) => ({
    value: fc.oneof(
      fc.string({ unit: 'binary' }),
      fc.integer(),
      fc.bigInt(),
      fc.date({ noInvalidDate: true }),
      fc.constantFrom(null, true, 0.1, Buffer.from([0, 255])),
      fc.array(tie('value'), { maxLength: 3 }),
      fc.dictionary(key, tie('value'), { maxKeys: 3 }),
    ),
  }));
  fc.assert(
    fc.property(value, (each) => void expect(decode(encode(each, 'It'))).toEqual(each)),
    { seed: 6 },
  );
});

it('keeps the text by which stored instances are found', () => {
  expect(encode({ z: [1, '1', 1n], a: { $y: new Date(0), x: undefined } }, 'It')).toBe(
    '{"a":{"$$y":{"$date":"1970-01-01T00:00:00.000Z"}},"z":[1,"1",{"$bigint":"1"}]}',
  );
});

it('refuses what it could not give back', () => {
  const circular: unknown[] = [];
  circular.push(circular);
  for (const value of [NaN, new Date(NaN), new Map(), () => {}, [undefined], circular]) {
    expect(() => encode({ value }, 'It')).toThrow('It cannot be stored');
  }
  expect(() => encode(range(20_000), 'It')).toThrow('the limit is 65536 characters');
});

const range = (length: number) => Array.from({ length }, (_, index) => index);
