import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import type { INestApplication } from '@nestjs/common';
import { settled } from 'nestjs-async/testing';
import request from 'supertest';
import type { GatewayCall } from '../src/gateway/stand-in-gateway.js';
import type { TrialResult } from '../src/lab/policy-trial.js';
import { startApp, TEA } from './test-app.js';

let app: INestApplication;

const http = () => request(app.getHttpServer());
const get = async (path: string) => (await http().get(path).expect(200)).body;

beforeAll(async () => {
  app = await startApp();
});
afterAll(() => app.close());

describe('/lab', () => {
  it('shows that only the injected call leaves its caller', async () => {
    expect(await get('/lab/calls')).toEqual({
      injected: expect.stringMatching(/^default-\d+$/),
      new: null,
      self: null,
    });
  });

  it('shows what each policy does with ten tasks on a 2/3/1 pool', async () => {
    const trials: Record<string, TrialResult[]> = await get('/lab/policies');
    // p: ran in the pool; c: ran in the caller; -: dropped; x: refused
    const symbolOf = ({ accepted, worker }: TrialResult) =>
      !accepted ? 'x' : worker === null ? '-' : worker === 'caller' ? 'c' : 'p';
    const outcomes = Object.entries(trials).map(([name, all]) => [
      name,
      all.map(symbolOf).join(''),
    ]);
    expect(Object.fromEntries(outcomes)).toEqual({
      abort: 'ppppxxxxxx',
      'caller-runs': 'ppppcccccc',
      wait: 'pppppppppp',
      discard: 'pppp------',
      'discard-oldest': 'pp-p-----p',
    });
  });

  it('fans out, and keeps the answers beside the failure', async () => {
    expect(await get('/lab/fan-out')).toMatchObject([
      { supplier: 'assam', priceCents: 410 },
      { supplier: 'boseong', priceCents: 470 },
      { supplier: 'ceylon', error: 'ceylon is out of stock.' },
      { supplier: 'darjeeling', priceCents: 520 },
    ]);
  });

  it('generates load, which reaches the stand-in gateway', async () => {
    await http().put('/gateway').send({ latencyMillis: 0 }).expect(200);
    await http().post('/lab/load?orders=20').expect(202);
    await settled(app, { timeout: '30s' });
    const calls: GatewayCall[] = await get('/gateway/calls');
    expect(calls.filter(({ path }) => path === '/notifications')).toHaveLength(20);
  });
});

describe('the stand-in gateway', () => {
  it('fails when it is told to', async () => {
    await http().put('/gateway').send({ latencyMillis: 0, failureRate: 1 }).expect(200);
    await http().post('/orders?notify=sync').send(TEA).expect(201);
    expect(await get('/notifications/failed')).toHaveLength(1);
  });
});
