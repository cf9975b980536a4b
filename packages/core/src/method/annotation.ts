import { AsyncConfigurationError } from '../options/configuration-error.js';
import { processWide } from '../process-wide.js';

export type MethodKey = string | symbol;

/** One kind of decorator. It records a value and changes neither the class nor the method. */
export interface Annotation<Value = unknown> {
  /** As the user writes it, such as `'@Scheduled'`. This is its identity. */
  readonly name: string;
  /** What the application must import for it to work, such as `'SchedulingModule.forRoot()'`. */
  readonly module?: string;
  /** Whether it takes over calls to the method, in place of `@Async`. */
  readonly intercepts?: boolean;
  /** Whether those calls are stored, in the caller's transaction if there is one, and run later. */
  readonly storesCalls?: boolean;
  /** Whether a `CallDiverter` sees calls to the method. Without one they run as they would have. */
  readonly isDivertible?: boolean;
  /** Carries the type of the value. It is never set. */
  readonly valueType?: Value;
}

export interface Mark {
  readonly annotation: Annotation;
  /** `undefined` for a mark on the class. */
  readonly key: MethodKey | undefined;
  readonly value: unknown;
}

const marksByPrototype = processWide('marks', () => new WeakMap<object, Mark[]>());

/** Takes a decorator's own arguments: the class, or the prototype, the key and the descriptor. */
export function annotate<Value>(
  annotation: Annotation<Value>,
  value: Value,
  target: object,
  key?: MethodKey,
  descriptor?: { value?: unknown },
): void {
  const isOnClass = typeof target === 'function';
  if (key !== undefined && (isOnClass || typeof descriptor?.value !== 'function')) {
    const type = isOnClass ? target : target.constructor;
    throw new AsyncConfigurationError(
      `${annotation.name} is on ${type.name}.${String(key)}, which is not an instance method. ` +
        'Write it as a method, not as a field, an accessor or a static member.',
    );
  }
  const prototype = (isOnClass ? target.prototype : target) as object;
  // Decorators are applied from the bottom up; this restores the order in which they are written.
  marksByPrototype.set(prototype, [{ annotation, key, value }, ...ownMarks(prototype)]);
}

function ownMarks(prototype: object): Mark[] {
  return marksByPrototype.get(prototype) ?? [];
}

/** The prototype and its ancestors, without the root that all objects share. */
export function lineageOf(prototype: object): object[] {
  const parent = Reflect.getPrototypeOf(prototype);
  return parent ? [prototype, ...lineageOf(parent)] : [];
}

/** Marks are inherited. A subclass that repeats a decorator on a member replaces its parent's. */
export function marksOf(prototype: object): Mark[] {
  return lineageOf(prototype).reduce<Mark[]>((marks, ancestor) => {
    const isReplaced = ({ annotation, key }: Mark): boolean =>
      marks.some((mark) => mark.key === key && mark.annotation.name === annotation.name);
    return [...marks, ...ownMarks(ancestor).filter((mark) => !isReplaced(mark))];
  }, []);
}

export function valuesOf<Value>(marks: readonly Mark[], annotation: Annotation<Value>): Value[] {
  return marks
    .filter((mark) => mark.annotation.name === annotation.name)
    .map((mark) => mark.value as Value);
}

export function missingModule(user: string, { name, module }: Annotation): Error {
  return new AsyncConfigurationError(
    `${user} has ${name}, which does nothing without its module. ` +
      `Add ${module} to the imports of the application.`,
  );
}
