import { setTimeout as sleep } from 'node:timers/promises';
import { Injectable } from '@nestjs/common';
import { ModuleRef } from '@nestjs/core';
import { accepted, currentTask, getExecutorToken } from 'nestjs-async';
import type { RejectionPolicyName, TaskExecutor } from 'nestjs-async';
import type { TrialResult } from './lab.dto.js';

@Injectable()
export class PolicyTrial {
  constructor(private readonly modules: ModuleRef) {}

  /** Submits ten tasks at once to a pool with room for four. */
  run(policy: RejectionPolicyName): Promise<TrialResult[]> {
    const token = getExecutorToken(`lab-${policy}`);
    const executor = this.modules.get<TaskExecutor>(token, { strict: false });
    const results = Array.from({ length: 10 }, async (_, index) => {
      const call = executor.submit(nameWorkerSlowly);
      const [admission, outcome] = await Promise.allSettled([accepted(call), call]);
      return {
        task: index + 1,
        accepted: admission.status === 'fulfilled',
        worker: outcome.status === 'fulfilled' ? outcome.value : null,
      };
    });
    return Promise.all(results);
  }
}

async function nameWorkerSlowly(): Promise<string> {
  await sleep(100);
  return currentTask()!.worker!;
}
