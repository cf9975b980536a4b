import type { ExecutorOptions, RejectionPolicyName } from 'nestjs-async';

export const POLICIES: RejectionPolicyName[] = [
  'abort',
  'caller-runs',
  'wait',
  'discard',
  'discard-oldest',
];

export const labExecutors: Record<string, ExecutorOptions> = {
  lab: { concurrency: 8, queueCapacity: 10_000 },
  ...Object.fromEntries(
    POLICIES.map((rejectionPolicy) => [
      `lab-${rejectionPolicy}`,
      { corePoolSize: 2, maxPoolSize: 3, queueCapacity: 1, rejectionPolicy },
    ]),
  ),
};
