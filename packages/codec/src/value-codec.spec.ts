import { describe, expect, it } from '@jest/globals';
import { Decimal } from '@prisma/client/runtime/client';
import dayjs from 'dayjs';
import * as devalue from 'devalue';
import fc from 'fast-check';
import { DateTime } from 'luxon';
import { whyNotStorable } from './stored-class.js';
import { ValueCodec, ValueCodecs } from './value-codec.js';

class Money {
  constructor(readonly cents: number) {}
  format() {
    return `${this.cents / 100}`;
  }
}

class Vault {
  #secret = 1;
  reveal() {
    return this.#secret;
  }
}

const codecFor = (parameterTypes = [], classes = []) =>
  new ValueCodec(devalue, { name: 'Shop.pay', parameterTypes }, classes);

function roundTrip(args: unknown[], codec = codecFor()) {
  const stored = JSON.stringify(codec.encode({ args, context: {} }));
  // jsonb refuses NUL and half of a surrogate pair.
  expect(stored.replaceAll('\\\\', '')).not.toMatch(/\\u(0000|d[89a-f])/);
  return codec.decode(JSON.parse(stored)).args as ReturnType<typeof JSON.parse>;
}

const nested = (depth: number) => Array.from({ length: depth }).reduce((next) => ({ next }), {});

describe('stored arguments', () => {
  it('come back as they went in', () => {
    const args = [
      [new Date(0), 2n ** 80n, new Map([[{ key: 1 }, new Set([undefined])]]), /a/gi],
      { gone: undefined, 'nul\0': 'a\0b\ud800', zero: -0, nan: NaN },
      [Buffer.from([0, 255]), new Uint16Array([1, 2, 3]).subarray(1), new ArrayBuffer(2)],
      undefined,
    ];
    expect(roundTrip(args)).toStrictEqual(args);
  });

  it('come back for any plain data', () => {
    const key = fc.string({ unit: 'binary' }).filter((text) => text !== '__proto__');
    const kinds = { withBigInt: true, withDate: true, withMap: true, withSet: true };
    const value = fc.anything({ ...kinds, key, withTypedArray: true, stringUnit: 'binary' });
    const property = fc.property(value, (arg) => {
      expect(devalue.stringify(roundTrip([arg]))).toBe(devalue.stringify([arg]));
    });
    fc.assert(property, { seed: 5, numRuns: 300 });
  });

  it('hold only the bytes that a view shows', () => {
    const { payload } = codecFor().encode({
      args: [new Uint8Array(100_000).subarray(5, 8)],
      context: {},
    });
    expect(payload.length).toBeLessThan(200);
  });

  it('keep a class that is a parameter type or is listed, also in a cycle', () => {
    const [money] = roundTrip([new Money(150)], codecFor([Money])) as Money[];
    expect(money.format()).toBe('1.5');

    const cyclic = Object.assign(new Money(1), { self: {} });
    cyclic.self = cyclic;
    const [[back]] = roundTrip([[cyclic]], codecFor([Array], [Money])) as (typeof cyclic)[][];
    expect(back).toBeInstanceOf(Money);
    expect(back.self).toBe(back);
  });

  it("follow a parameter's class when it is renamed, and wait for a listed one", () => {
    class Amount extends Money {}
    const call = { args: [new Money(1)], context: {} };
    const [arg] = codecFor([Amount]).decode(codecFor([Money]).encode(call)).args as unknown[];
    expect(arg).toBeInstanceOf(Amount);
    expect(codecFor().canDecode(codecFor([], [Money]).encode(call))).toBe(false);
  });

  it.each([[[Object]], [[Array]], [[undefined]], [[]]])(
    'never lose their class when the parameter types become %p',
    (parameterTypes) => {
      const stored = codecFor([Money]).encode({ args: [new Money(1)], context: {} });
      expect(codecFor(parameterTypes).canDecode(stored)).toBe(false);
      expect(codecFor(parameterTypes, [Money]).decode(stored).args[0]).toBeInstanceOf(Money);
    },
  );

  it('keep their class when another one takes its position', () => {
    const stored = codecFor([Money]).encode({ args: [new Money(1)], context: {} });
    expect(codecFor([Vault], [Money]).decode(stored).args[0]).toBeInstanceOf(Money);
  });

  it.each([
    ['a field on an array', Object.assign([1], { total: 9 }), 'args[1].total is an extra field'],
    ['a field on a sparse array', Object.assign(new Array(1), { a: 9 }), 'args[1].a is an extra'],
    ['a field on a Map', Object.assign(new Map(), { total: 9 }), 'args[1].total is an extra'],
    ['a field on a Set', Object.assign(new Set([1]), { total: 9 }), 'args[1].total is an extra'],
    ['a field on a Date', Object.assign(new Date(), { zone: 'Z' }), 'args[1].zone is an extra'],
    ['a symbol key on an array', Object.assign([], { [Symbol()]: 1 }), 'args[1] has a symbol as'],
    ['a function', { on: { paid() {} } }, 'args[1].on.paid is a function'],
    ['a symbol', new Map([[1, Symbol()]]), 'args[1].values()[0] is a symbol'],
    ['a symbol key', { [Symbol()]: 1 }, 'args[1] has a symbol as a key'],
    ['an unlisted class', { 'a b': [new Money(1)] }, 'args[1]["a b"][0] is an instance of Money'],
    ['#private state', new Vault(), 'args[1] is an instance of Vault, which has hidden state'],
    ['a subclass of Map', new (class Index extends Map {})(), 'args[1] is an instance of Index'],
    ['a subclass of Array', new (class Page extends Array {})(), 'args[1] is an instance of Page'],
    ['a promise', Promise.resolve(), 'args[1] is an instance of Promise'],
    ['an error', new Error(), 'args[1] is an instance of Error'],
    ['inherited fields', Object.create({ a: 1 }), 'args[1] inherits from another object'],
    ['__proto__', JSON.parse('{"__proto__":1}'), "args[1] has the key '__proto__'"],
    ['long text', { pdf: 'é'.repeat(6e6) }, 'args[1].pdf takes the job over its limit of 10 MB'],
    [
      'many objects, and stops where their JSON reaches the limit',
      Array.from({ length: 800_000 }, () => ({ id: 123_456 })),
      'args[1][749',
    ],
    ['large binary', Buffer.alloc(11e6), 'args[1] takes the job over its limit'],
    ['a huge sparse array', new Array(2 ** 31), 'args[1] takes the job over its limit'],
    ['deep nesting', nested(100_000), 'args[1].next.next is nested more than 200 levels'],
  ])('cannot hold %s', (_, arg, problem) => {
    expect(() => roundTrip([1, arg], codecFor([Number, Vault]))).toThrow(
      `Shop.pay cannot be stored: ${problem}`,
    );
  });

  it("find a parameter's class by its position when a minifier has swapped the names", () => {
    const [e, n] = [class e {}, class n {}];
    const payload = codecFor([e, n]).encode({ args: [new e(), new n()] });
    const [first, second] = codecFor([n, e]).decode(payload).args as object[];
    expect([first.constructor, second.constructor]).toEqual([n, e]);
  });

  it('may come close to the limits', () => {
    const args = [Buffer.alloc(10 * 2 ** 20, 7), nested(190)];
    const [bytes, deep] = roundTrip(args);
    expect((bytes as Buffer).equals(args[0] as Buffer)).toBe(true);
    expect(deep).toEqual(args[1]);
  });
});

describe('a class of a library', () => {
  const luxon = {
    type: DateTime,
    encode: (at) => at.toISO(),
    decode: (text) => DateTime.fromISO(text, { setZone: true }),
  };

  it.each([
    ['listed', codecFor([], [Decimal])],
    ['a parameter type', codecFor([Decimal])],
  ])("comes back if it is Prisma's Decimal and %s", (_, codec) => {
    const [price] = roundTrip([new Decimal('12345678901234567890.01')], codec);
    expect(price).toBeInstanceOf(Decimal);
    expect(price.toFixed()).toBe('12345678901234567890.01');
    expect(price.minus('12345678901234567890').toFixed()).toBe('0.01');
  });

  it('is stored by its tag, as its own name may be minified', () => {
    const { classes } = codecFor([], [Decimal]).encode({ result: new Decimal(1) });
    expect(classes).toEqual(['constructor of class Decimal']);
    expect(() => roundTrip([new Decimal(1)])).toThrow('add Decimal to DurableModule');
  });

  it('comes back through encode and decode, also as a parameter type', async () => {
    const day = { type: dayjs, name: 'Dayjs', encode: (at) => +at, decode: (ms) => dayjs(ms) };
    const vault = { type: Vault, encode: () => null, decode: () => new Vault() };
    const codecs = await ValueCodecs.load([luxon, day, vault]);
    const codec = codecs.forMethod({ name: 'Shop.pay', parameterTypes: [DateTime] });
    const at = DateTime.fromISO('2026-03-08T02:30+06:00', { setZone: true });

    const back = roundTrip([at, { again: at }, dayjs(0), new Vault()], codec);
    expect(back[0].toISO()).toBe('2026-03-08T02:30:00.000+06:00');
    expect(back[1].again).toBe(back[0]);
    expect(back[2].toISOString()).toBe('1970-01-01T00:00:00.000Z');
    expect(back[3].reveal()).toBe(1);
  });

  it('waits for a process that has its decode', () => {
    const stored = codecFor([], [luxon]).encode({ args: [DateTime.now()] });
    expect(codecFor([DateTime], [DateTime]).canDecode(stored)).toBe(false);
  });

  it('is refused with the cure if its fields are not enough', () => {
    expect(() => roundTrip([DateTime.now()], codecFor([DateTime]))).toThrow(
      'with { type, encode, decode }',
    );
  });

  it.each([
    [() => {}, 'args[0] made the encode() of Money return nothing'],
    [() => BigInt('x'), 'args[0] made the encode() of Money throw: Cannot convert x'],
    [(money) => ({ money }), 'args[0] (encoded).money leads back'],
    [async () => 1, 'args[0] (encoded) is an instance of Promise'],
    [() => 'x'.repeat(11e6), 'args[0] (encoded) takes the job over its limit'],
  ])('is refused if its encode is %p', (encode, problem) => {
    const codec = codecFor([], [{ type: Money, encode, decode: () => {} }]);
    expect(() => roundTrip([new Money(1)], codec)).toThrow(problem);
  });

  it.each([
    [Vault, '#private members'],
    [class Index extends Map {}, 'built-in parent'],
    [undefined, 'neither a class nor'],
    [{ ...luxon, type: undefined }, 'neither a class nor'],
    [{ ...luxon, decode: undefined }, 'needs the functions'],
    [{ ...luxon, name: 'a"b' }, 'not a single word'],
  ])('cannot be listed as %p', (entry, problem) => {
    expect(whyNotStorable(entry)).toContain(problem);
  });

  it('can be listed bare, or with encode and decode', () => {
    const entries = [Money, Decimal, luxon, { ...luxon, type: Vault }];
    expect(entries.filter(whyNotStorable)).toEqual([]);
  });
});

it('writes and reads the text that version 1 stored', () => {
  const codec = codecFor([Money], [Vault]);
  const fields = { args: [new Money(150), Buffer.from('a')], context: {} };
  const stored = {
    payload:
      '[{"args":1,"context":9},[2,5],["parameter 0 Money",3],{"cents":4},150,["Bytes",6],[7,8],"Buffer","YQ==",{}]',
    classes: ['parameter 0 Money'],
  };
  expect(codec.encode(fields)).toEqual(stored);
  expect(codec.decode(stored)).toStrictEqual(fields);
});
