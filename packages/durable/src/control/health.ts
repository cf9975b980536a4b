import { endsWithin } from 'nestjs-async/internal';
import { messageOf } from 'nestjs-async/internal/codec';
import type { JobEngine } from 'nestjs-async/internal/engine';
import type { DurableHealth } from '../durable-jobs.js';
import type { Workers } from '../worker/workers.js';

const ANSWER_MILLIS = 1_500;

type Answer<Value> = { value: Value; error?: undefined } | { value?: undefined; error: string };

async function answerOf<Value>(question: Promise<Value>): Promise<Answer<Value>> {
  const answer = question.then(
    (value) => ({ value }),
    (error: unknown) => ({ error: messageOf(error) }),
  );
  const isInTime = await endsWithin(ANSWER_MILLIS, answer);
  return isInTime ? answer : { error: `There was no answer within ${ANSWER_MILLIS} ms.` };
}

export async function checkHealth(
  engine: JobEngine,
  outbox: { backlog(): Promise<number> } | undefined,
  workers: Pick<Workers, 'stalledQueues' | 'findUnserved'>,
  deadlocks: { readonly recent: readonly string[] },
): Promise<DurableHealth> {
  const [store, waiting, unserved] = await Promise.all([
    answerOf(engine.ping()),
    answerOf(outbox?.backlog() ?? Promise.resolve(0)),
    answerOf(workers.findUnserved()),
  ]);
  const stalledQueues = [...new Set([...workers.stalledQueues, ...deadlocks.recent])];
  const error = store.error ?? waiting.error;
  const isReachable = error === undefined;
  const isMoving = stalledQueues.length === 0;
  // While the engine is down, the backlog of an outbox is what matters.
  const inEngine = store.value?.backlog ?? (outbox && 0);
  const isKnown = waiting.value !== undefined && inEngine !== undefined;
  const outboxBacklog = isKnown ? waiting.value + inEngine : undefined;
  return {
    ok: isReachable && isMoving,
    isReachable,
    isMoving,
    stalledQueues,
    unservedJobs: unserved.value ?? [],
    outboxBacklog,
    error,
  };
}
