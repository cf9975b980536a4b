import { findCurrentJob } from 'nestjs-async/internal';

/** The durable job that the calling code runs in. */
export interface CurrentJob {
  readonly id: string;
  /** Cheap to call in a loop: the latest value is stored a few times a second, and at the end. */
  setProgress(value: unknown): void;
  /** It is stored if this attempt completes the job, unless the method returns a value. */
  setResult(value: unknown): void;
}

/** For use in a `@Durable` method or its `@Recover`. It throws anywhere else. */
export function currentJob(): CurrentJob {
  const job = findCurrentJob();
  if (job) {
    return {
      id: job.id,
      setProgress: (value) => job.setProgress(value),
      setResult: (value) => job.setResult(value),
    };
  }
  throw new Error(
    'currentJob() was called outside a durable job. A @Durable method is one only when it is ' +
      'called through an injected reference, and a task that it starts is not part of it. ' +
      'In a unit test, use runAsJob() of nestjs-async/testing.',
  );
}
