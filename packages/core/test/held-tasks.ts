import { getExecutorToken, type ExecutorOptions, type TaskExecutor } from 'nestjs-async';
import { nextTurn } from 'nestjs-async/internal';
import { boot, latch } from '@nestjs-async/test-support';

/** An executor named `pool`, with tasks that run until the test finishes them. */
export async function bootPool(options: ExecutorOptions) {
  const booted = await boot({}, { executors: { pool: options }, shutdownTimeout: 0 });
  const executor = booted.app.get<TaskExecutor>(getExecutorToken('pool'));
  const running = new Map<number, () => void>();
  const started: number[] = [];
  const quiet = async () => {
    for (let turn = 0; turn < 4; turn++) await nextTurn();
  };

  const submit = (id: number) =>
    executor.submit(
      async () => {
        const { open, opened } = latch();
        started.push(id);
        running.set(id, open);
        await opened;
        running.delete(id);
        return id;
      },
      { name: `task ${id}` },
    );
  const submitMany = (count: number) => Array.from({ length: count }, (_, id) => submit(id + 1));
  const finish = async (id: number) => {
    running.get(id)!();
    await quiet();
  };
  const finishAll = async () => {
    await quiet();
    for (const id of running.keys()) await finish(id);
  };
  return { ...booted, executor, running, started, submit, submitMany, finish, finishAll, quiet };
}
