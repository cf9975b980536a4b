import { methodBehind } from '../method/proxy-registry.js';
import { CallPromise } from '../task/call-promise.js';
import { taskScopes } from '../task/current-task.js';

// @nestjs/event-emitter and @nestjs/schedule await each method that they call, only to log its
// error. If that counted as a real await, onUncaughtError would miss the failure, and a task that
// merely emits an event would seem to wait for the listener. So we hand them a promise whose await
// does not count. Neither package exports the class that we change for it.

type Method = (...args: unknown[]) => unknown;

export interface ScheduleExplorer {
  wrapFunctionInTryCatchBlocks?(method: Method, instance: object): unknown;
}

interface ListenerOptions {
  readonly async?: boolean;
  readonly nextTick?: boolean;
  readonly promisify?: boolean;
}

export interface EventSubscribersLoader {
  readonly eventEmitter: Record<'emit' | 'emitAsync', Method>;
  wrapFunctionInTryCatchBlocks?(
    instance: Record<string, Method>,
    key: string,
    args: unknown[],
    options?: ListenerOptions,
  ): unknown;
}

function unattended(method: Method, instance: object): Method {
  return (...args) => CallPromise.unattended(method.apply(instance, args));
}

export function detachSchedules(explorer: ScheduleExplorer): void {
  // Other libraries have a class of this name too.
  if (!explorer.wrapFunctionInTryCatchBlocks) return;
  const wrap = explorer.wrapFunctionInTryCatchBlocks.bind(explorer);
  explorer.wrapFunctionInTryCatchBlocks = (method, instance) =>
    wrap(methodBehind(method) ? unattended(method, instance) : method, instance);
}

/** Behind `emitAsync` there is a real caller, who does wait, so those calls are left as they are. */
export function detachListeners(loader: EventSubscribersLoader, singletons: Set<unknown>): void {
  if (!loader.wrapFunctionInTryCatchBlocks) return;
  const wrap = loader.wrapFunctionInTryCatchBlocks.bind(loader);
  loader.wrapFunctionInTryCatchBlocks = (instance, key, args, options = {}) => {
    const method = instance[key]!;
    // eventemitter2 drops the result of a deferred listener, unless Nest has made that one async.
    const { promisify = !singletons.has(instance) } = options;
    const isDropped = (options.async || options.nextTick) && !promisify;
    const isAwaited = taskScopes.getStore()?.awaitsListeners && !isDropped;
    if (isAwaited || !methodBehind(method)) return wrap(instance, key, args, options);
    return wrap({ [key]: unattended(method, instance) }, key, args, options);
  };
  noteEmits(loader.eventEmitter, 'emit');
  noteEmits(loader.eventEmitter, 'emitAsync');
}

/** In the async context, because a request-scoped listener is called only after it has been built. */
function noteEmits(
  emitter: EventSubscribersLoader['eventEmitter'],
  name: 'emit' | 'emitAsync',
): void {
  const emit = emitter[name].bind(emitter);
  const awaitsListeners = name === 'emitAsync';
  emitter[name] = (...args) => {
    const outer = taskScopes.getStore();
    // A task that merely emits an event has fired its listeners, so its stop leaves them alone.
    const stopsWith = awaitsListeners ? outer?.stopsWith : undefined;
    const isSame = awaitsListeners === !!outer?.awaitsListeners && stopsWith === outer?.stopsWith;
    if (isSame) return emit(...args);
    const { view, job, blocks } = outer ?? {};
    const scope = { view, job, blocks, stopsWith, awaitsListeners };
    return taskScopes.run(scope, emit, ...args);
  };
}
