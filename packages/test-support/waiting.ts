import { setTimeout as pause } from 'node:timers/promises';

/** A promise that the test opens. */
export function latch<Value = void>() {
  let open!: (value: Value) => void;
  const opened = new Promise<Value>((resolve) => (open = resolve));
  return { open, opened };
}

/** Polls for what gives no signal, such as another process. It works under fake timers too. */
export async function until(condition: () => unknown, limit = 45_000) {
  const deadline = AbortSignal.timeout(limit);
  while (!(await condition())) {
    if (deadline.aborted) throw new Error(`Gave up waiting for ${condition.toString()}`);
    await pause(15);
  }
}

/** Repeats an assertion until it holds. If it never does, its own error is thrown. */
export async function eventually(assertion: () => unknown, limit = 60_000) {
  const attempt = async () => (await assertion(), true);
  await until(() => attempt().catch(() => false), limit).catch(attempt);
}
