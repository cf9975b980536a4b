import { runtimeObservers, type Runtime } from 'nestjs-async/internal';

export interface Failure {
  readonly task: string;
  readonly error: unknown;
}

const LIMIT = 20;

function failuresOf(runtime: Runtime): Failure[] {
  return runtime.shared('testing:failures', () => {
    const failures: Failure[] = [];
    runtime.events.observe({
      onEvent(event) {
        if (event.type !== 'uncaught') return;
        if (failures.push({ task: event.name, error: event.error }) > LIMIT) failures.shift();
      },
    });
    return failures;
  });
}

// A task may fail before a test first asks, so each application is observed from its start.
runtimeObservers.add(failuresOf);

/** Returns and forgets the latest failures that nobody awaited. */
export function takeFailures(runtime: Runtime): Failure[] {
  return failuresOf(runtime).splice(0);
}
