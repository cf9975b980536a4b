import { lineageOf, marksOf, valuesOf, type Mark, type MethodKey } from './annotation.js';
import { ASYNC, LIFECYCLE_HOOKS, RECOVER, RETRYABLE } from './decorators.js';

/** Which decorators apply to which methods of a class. Nothing here is checked, so nothing throws. */
export interface ClassLayout {
  readonly prototype: object;
  readonly classMarks: readonly Mark[];
  /** Every method, with or without marks. */
  readonly methods: ReadonlyMap<MethodKey, readonly Mark[]>;
  /** The methods whose calls the proxy takes over. */
  readonly intercepted: ReadonlySet<MethodKey>;
}

const layouts = new WeakMap<object, ClassLayout | null>();

/** `null` for a class that has none of our decorators. */
export function layoutOf(prototype: object): ClassLayout | null {
  let layout = layouts.get(prototype);
  if (layout === undefined) layouts.set(prototype, (layout = readLayout(prototype)));
  return layout;
}

export function layoutOfInstance(value: unknown): ClassLayout | null {
  if (typeof value !== 'object' || value === null) return null;
  try {
    const prototype = Reflect.getPrototypeOf(value);
    return prototype && layoutOf(prototype);
  } catch {
    // Another library's proxy may refuse to be looked at outside of a request.
    return null;
  }
}

/** Whether the mark decides where a call runs. A method can have one such. */
export const dispatches = ({ annotation }: Mark): boolean =>
  annotation.intercepts === true || annotation.name === ASYNC.name;

export const isDivertible = ({ annotation }: Mark): boolean => annotation.isDivertible === true;

function readLayout(prototype: object): ClassLayout | null {
  const marks = marksOf(prototype);
  if (marks.length === 0) return null;
  const classMarks = marks.filter((mark) => mark.key === undefined);
  const classAsync = classMarks.filter(dispatches);
  const methods = new Map<MethodKey, Mark[]>();
  const intercepted = new Set<MethodKey>();
  for (const key of methodKeysOf(prototype)) {
    const own = marks.filter((mark) => mark.key === key);
    const all = isCoveredByClass(key, own) ? [...own, ...classAsync] : own;
    methods.set(key, all);
    const isRetried = valuesOf(all, RETRYABLE).length > 0;
    if (isRetried || all.some(dispatches) || all.some(isDivertible)) intercepted.add(key);
  }
  return { prototype, classMarks, methods, intercepted };
}

function isCoveredByClass(key: MethodKey, own: readonly Mark[]): boolean {
  const isHook = (LIFECYCLE_HOOKS as readonly MethodKey[]).includes(key);
  const isRecovery = valuesOf(own, RECOVER).length > 0;
  return typeof key === 'string' && !isHook && !isRecovery && !own.some(dispatches);
}

function methodKeysOf(prototype: object): MethodKey[] {
  return lineageOf(prototype).flatMap((ancestor) =>
    Reflect.ownKeys(ancestor).filter(
      (key) =>
        key !== 'constructor' &&
        typeof Reflect.getOwnPropertyDescriptor(ancestor, key)?.value === 'function',
    ),
  );
}
