import { threadId } from 'node:worker_threads';
import { Injectable } from '@nestjs/common';
import { Async } from 'nestjs-async';
import { currentRequest } from '../context/request-context.js';
import type { Forecast } from './reports.dto.js';
import { Sampler } from './sampler.js';

export const CPU_EXECUTOR = 'cpu';

const ORDERS_AHEAD = 1000;

@Injectable()
export class Forecaster {
  constructor(private readonly sampler: Sampler) {}

  /** It never yields. On an ordinary executor it would hold up every request until it ends. */
  @Async(CPU_EXECUTOR)
  forecast(pastAmounts: number[], simulations: number): Promise<Forecast> {
    const revenues = Float64Array.from({ length: simulations }, () =>
      this.sampler.sumOfDraws(pastAmounts, ORDERS_AHEAD),
    ).sort();
    const percentile = (share: number): number => revenues[Math.floor(simulations * share)]!;
    return Promise.resolve({
      lowCents: percentile(0.05),
      likelyCents: percentile(0.5),
      highCents: percentile(0.95),
      threadId,
      requestedBy: currentRequest()?.user,
    });
  }
}
