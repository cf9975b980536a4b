import { processWide } from '../process-wide.js';
import { CallPromise } from '../task/call-promise.js';

// @nestjs/event-emitter and @nestjs/schedule await each method that they call, only to log its
// error. Taken at its word, that would hide the failure from onUncaughtError, and would make a task
// that merely emits an event lend its worker to the listener.

const CALLED_BY_NEST = ['EVENT_LISTENER_METADATA', 'SCHEDULER_TYPE'];

const emitting = processWide('emitting', () => ({ isAwaited: false }));

type Emit = (...args: unknown[]) => unknown;

export interface Emitter {
  emit: Emit;
  emitAsync: Emit;
}

/** Both packages invoke a method through its `call`, which tells them from the application. */
export function detachNestCallers(wrapper: (...args: unknown[]) => unknown): void {
  if (!CALLED_BY_NEST.some((key) => Reflect.hasMetadata(key, wrapper))) return;
  Object.defineProperty(wrapper, 'call', {
    value(self: unknown, ...args: unknown[]): unknown {
      const { isAwaited } = emitting;
      const call = wrapper.apply(self, args);
      return isAwaited ? call : CallPromise.unattended(call);
    },
  });
}

/** Behind `emitAsync` there is a real caller, who does wait. */
export function noteAwaitedEmits(emitter: Emitter): void {
  for (const method of ['emit', 'emitAsync'] as const) {
    const emit = emitter[method];
    emitter[method] = (...args) => {
      const { isAwaited } = emitting;
      emitting.isAwaited = method === 'emitAsync';
      try {
        return emit.apply(emitter, args);
      } finally {
        emitting.isAwaited = isAwaited;
      }
    };
  }
}
