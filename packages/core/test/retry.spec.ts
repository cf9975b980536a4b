import { readFile } from 'node:fs/promises';
import { afterEach, describe, expect, it, jest } from '@jest/globals';
import { Logger } from '@nestjs/common';
import { Async, parseRetryAfter, Recover, Retryable, TaskTimeoutError } from 'nestjs-async';
import type { RetryableOptions } from 'nestjs-async';
import { parseRetryPolicy } from 'nestjs-async/internal';
import { boot } from '@nestjs-async/test-support';

class HttpError extends Error {}
class Throttled extends HttpError {}
class Forbidden extends HttpError {}

const DAY = 86_400_000;

afterEach(() => jest.useRealTimers());

describe('a retry policy', () => {
  const waits = (options: RetryableOptions, error: unknown = new Error()) => {
    const policy = parseRetryPolicy(options, 'test');
    return [1, 2, 3, 4].map((attempt) => policy.delayAfter(attempt, error));
  };
  const wrapped = (cause: Error) => new Error('outer', { cause });

  it('makes three attempts a second apart by default', () => {
    expect(waits({})).toEqual([1_000, 1_000, undefined, undefined]);
  });

  it('multiplies the delay up to maxDelay', () => {
    const backoff = { delay: '1s', multiplier: '3', maxDelay: '20 s' };
    expect(waits({ maxAttempts: '5', backoff })).toEqual([1_000, 3_000, 9_000, 20_000]);
  });

  it.each([
    [0.2, 800, 1_200],
    [true, 500, 1_500],
    [' FALSE', 1_000, 1_000],
    ['300ms', 700, 1_300],
    [300, 700, 1_300],
  ])('spreads the wait with a jitter of %s', (jitter, shortest, longest) => {
    const random = jest.spyOn(Math, 'random').mockReturnValueOnce(0).mockReturnValueOnce(1);
    expect(waits({ backoff: { jitter } }).slice(0, 2)).toEqual([shortest, longest]);
    random.mockRestore();
  });

  it('takes the delay from the error, within maxDelay', () => {
    const backoff = { maxDelay: '1m', delayFrom: (error) => parseRetryAfter(error.retryAfter) };
    const waitFor = (retryAfter?: string) => waits({ backoff }, { retryAfter })[0];
    jest.useFakeTimers({ now: new Date('2030-01-01T00:00:00Z') });

    expect(waitFor(' 7 ')).toBe(7_000);
    expect(waitFor('Tue, 01 Jan 2030 00:00:09 GMT')).toBe(9_000);
    expect(waitFor('Mon, 31 Dec 2029 00:00:00 GMT')).toBe(0);
    expect(waitFor('3600')).toBe(60_000);
    expect([waitFor('soon'), waitFor('-5'), waitFor()]).toEqual([1_000, 1_000, 1_000]);
  });

  it.each([
    [{ retryFor: [HttpError] }, new Throttled(), true],
    [{ retryFor: [HttpError] }, new TypeError(), false],
    [{ retryFor: [HttpError] }, 'text', false],
    [{ retryFor: [HttpError] }, wrapped(wrapped(new Throttled())), true],
    [{ noRetryFor: [Forbidden] }, new Throttled(), true],
    [{ noRetryFor: [Forbidden] }, wrapped(new Forbidden()), false],
    [{ retryFor: [HttpError], noRetryFor: [Forbidden] }, new Forbidden(), false],
    [{ retryFor: [Throttled], noRetryFor: [HttpError] }, new Throttled(), true],
    [{ retryFor: [HttpError], retryIf: () => false }, new HttpError(), false],
    [{ retryIf: (error) => error.message === 'again' }, new Error('again'), true],
  ])('with %j and %p retries: %s', (options, error, retries) => {
    expect(waits(options, error)[0] !== undefined).toBe(retries);
  });

  it('goes on without a callback that throws, and reads a time that has passed as no wait', () => {
    const log = jest.spyOn(Logger.prototype, 'error').mockImplementation(() => {});
    const broken = (error) => error.response.status;

    expect(waits({ retryIf: broken, backoff: { delayFrom: broken } })[0]).toBe(1_000);
    expect(log).toHaveBeenCalledWith(expect.stringContaining('test.retryIf'), expect.anything());
    expect(waits({ backoff: { delayFrom: () => -3 } })[0]).toBe(0);
    log.mockRestore();
  });

  it("survives a cause that loops, and knows Node's own errors as Error", async () => {
    const looping = new Error();
    looping.cause = wrapped(looping);
    const fromNode = await readFile('no such file').catch((error) => error);

    expect(waits({ retryFor: [HttpError] }, looping)[0]).toBeUndefined();
    expect(waits({ retryFor: [Error] }, fromNode)[0]).toBe(1_000);
  });
});

describe('@Retryable', () => {
  it('works without @Async, makes its first attempt at once, and waits out 30 days', async () => {
    class Client {
      attempts = 0;
      @Retryable({ backoff: '30d' })
      async fetch() {
        if (++this.attempts < 2) throw new HttpError();
        return 'fetched';
      }
    }
    const client = (await boot({ providers: [Client] })).app.get(Client);
    jest.useFakeTimers();
    const call = client.fetch();
    expect(client.attempts).toBe(1);

    await jest.advanceTimersByTimeAsync(30 * DAY - 1);
    expect(client.attempts).toBe(1);
    await jest.advanceTimersByTimeAsync(1);
    expect(await call).toBe('fetched');
  });

  it('ends its wait, and neither retries nor recovers, when the task is aborted', async () => {
    const calls: string[] = [];
    class Client {
      @Async({ timeout: 5 })
      @Retryable({ backoff: '1h' })
      async fetch() {
        calls.push('attempt');
        throw new HttpError();
      }
      @Recover()
      recover() {
        calls.push('recover');
      }
    }
    const { app, idle } = await boot({ providers: [Client] });

    await expect(app.get(Client).fetch()).rejects.toBeInstanceOf(TaskTimeoutError);
    await idle();
    expect(calls).toEqual(['attempt']);
  });
});

describe('@Recover', () => {
  class Client {
    #label = 'nearest';
    attempts = 0;

    @Async()
    @Retryable({ retryFor: [HttpError], noRetryFor: [Forbidden], backoff: 0 })
    async fetch(error: unknown, _id: number): Promise<unknown> {
      this.attempts++;
      throw error;
    }

    @Retryable({ maxAttempts: 1, recover: 'onChosen' })
    async chosen(error: unknown, _id: number): Promise<unknown> {
      throw error;
    }

    @Retryable({ maxAttempts: 1 })
    async otherArguments(error: unknown, _name: string): Promise<unknown> {
      throw error;
    }

    @Retryable({ maxAttempts: 1, recover: false })
    async unrecovered(error: unknown, _id: number): Promise<unknown> {
      throw error;
    }

    @Recover(HttpError, TypeError)
    async onChosen(_error: Error, _same: unknown, id: number) {
      return ['chosen', id];
    }

    @Recover(HttpError)
    async onHttp(error: Error, sameError: unknown, id: number) {
      return ['http', error === sameError, id];
    }

    @Recover()
    onThrottled(_error: Throttled, _same: unknown, _id: number) {
      return this.#label;
    }

    @Recover(RangeError, SyntaxError)
    async failing() {
      throw new Error('recovery failed');
    }
  }
  const bootClient = async () => (await boot({ providers: [Client] })).app.get(Client);

  it('gives the error and the arguments to the method of the nearest class', async () => {
    const client = await bootClient();

    expect(await client.fetch(new HttpError(), 7)).toEqual(['http', true, 7]);
    expect(await client.fetch(new Throttled(), 7)).toBe('nearest');
    expect(client.attempts).toBe(6);
  });

  it('also recovers an error that is not retried', async () => {
    const client = await bootClient();

    expect(await client.fetch(new Forbidden(), 1)).toEqual(['http', true, 1]);
    expect(client.attempts).toBe(1);
  });

  it('uses only the method that recover names', async () => {
    const client = await bootClient();

    expect(await client.chosen(new Throttled(), 2)).toEqual(['chosen', 2]);
    await expect(client.chosen(new RangeError('mine'), 2)).rejects.toThrow('mine');
  });

  it('keeps a named recovery from other methods, and has none under recover: false', async () => {
    const client = await bootClient();

    await expect(client.fetch(new TypeError('mine'), 2)).rejects.toThrow('mine');
    await expect(client.unrecovered(new HttpError(), 2)).rejects.toBeInstanceOf(HttpError);
  });

  it('rethrows the original error when neither class nor arguments fit', async () => {
    const client = await bootClient();
    const [unknown, http] = [new TypeError(), new HttpError()];

    await expect(client.fetch(unknown, 1)).rejects.toBe(unknown);
    await expect(client.otherArguments(http, 'name')).rejects.toBe(http);
  });

  it('pairs each method with the one that takes its own arguments', async () => {
    class Payments {
      @Retryable({ maxAttempts: 1 }) async charge(_id: number): Promise<unknown> {
        throw new Error();
      }
      @Retryable({ maxAttempts: 1 }) async refund(_id: number, _why: object): Promise<unknown> {
        throw new Error();
      }
      @Retryable({ maxAttempts: 1 }) async look(_name: string = ''): Promise<unknown> {
        throw new Error();
      }
      @Recover() onCharge(_error: Error, _id: number) {
        return 'charge';
      }
      @Recover() onRefund(_error: Error, _id: number, _why: object) {
        return 'refund';
      }
      @Recover() onLook(_error: Error, _name: string = '') {
        return 'look';
      }
    }
    const payments = (await boot({ providers: [Payments] })).app.get(Payments);
    const calls = [payments.charge(1), payments.refund(1, {}), payments.look()];

    expect(await Promise.all(calls)).toEqual(['charge', 'refund', 'look']);
  });

  it('fails the call with the error of a recovery that fails', async () => {
    const client = await bootClient();

    await expect(client.fetch(new SyntaxError(), 1)).rejects.toThrow('recovery failed');
  });
});
