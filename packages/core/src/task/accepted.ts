import { ADMISSION } from './call-promise.js';

/**
 * Waits only until the executor has taken the call, and rejects with `TaskRejectedError` if it
 * refuses. A later failure of the task goes to `onUncaughtError`.
 *
 * A promise that no executor is behind, such as a mock's, is simply awaited.
 */
export function accepted(call: PromiseLike<unknown> | void): Promise<void> {
  const admitted = (call as { [ADMISSION]?: () => Promise<void> } | undefined)?.[ADMISSION]?.();
  return admitted ?? Promise.resolve(call).then(() => undefined);
}
