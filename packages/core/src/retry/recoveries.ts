import { RECOVER } from '../method/decorators.js';
import { AsyncConfigurationError } from '../options/configuration-error.js';
import type { TaskMethod } from '../seams/methods.js';
import { distanceTo, FARTHEST, parseErrorClasses, type ErrorClass } from './error-classes.js';

export interface Recovery {
  readonly method: TaskMethod;
  /** `Object` stands for whatever is thrown. */
  readonly errorClass: ErrorClass;
}

const NOT_ERRORS: unknown[] = [String, Number, Boolean, BigInt, Array, Function];

function errorClassesOf(method: TaskMethod): ErrorClass[] {
  const named = method.annotations(RECOVER).flat();
  if (named.length > 0) return parseErrorClasses(named, `${method.name}: @Recover`);
  if (!method.has(RECOVER) || method.parameterTypes?.length === 0) return [Object];
  const inferred = method.parameterTypes?.[0];
  if (inferred && !NOT_ERRORS.includes(inferred)) return [inferred as ErrorClass];
  throw new AsyncConfigurationError(
    `${method.name}: @Recover() cannot tell the error class from the first parameter. ` +
      'Make that parameter the error, and name its class: @Recover(HttpError).',
  );
}

/** Whether the original arguments suit the parameters after the error, as far as types are known. */
function takesArgumentsOf(recovery: TaskMethod, method: TaskMethod): boolean {
  const given = method.parameterTypes;
  const wanted = recovery.parameterTypes?.slice(1);
  if (!given || !wanted) return true;
  if (recovery.requiredParameters - 1 > given.length) return false;
  return wanted.slice(0, given.length).every((type, index) => {
    const other = given[index];
    if (!type || type === Object || other === Object) return true;
    return other === type || other?.prototype instanceof type;
  });
}

/** The `@Recover` methods that can stand in for `method`: one for each error class. */
export function findRecoveries(
  method: TaskMethod,
  siblings: readonly TaskMethod[],
  chosen: string | undefined,
): Recovery[] {
  const candidates = siblings.filter((sibling) =>
    chosen === undefined
      ? sibling !== method && takesArgumentsOf(sibling, method)
      : sibling.key === chosen,
  );
  if (chosen !== undefined && candidates.length === 0) {
    throw new AsyncConfigurationError(
      `${method.name} has recover: '${chosen}', but ${method.type.name} has no such method. ` +
        'Name one of its @Recover methods.',
    );
  }

  // For one error class, the method that takes more of the arguments is the better fit.
  const offered = (method.parameterTypes?.length ?? 0) + 1;
  const fit = ({ parameterTypes = [] }: TaskMethod): number =>
    parameterTypes.length > offered ? offered - 0.5 : parameterTypes.length;
  const best = new Map<ErrorClass, TaskMethod>();
  for (const candidate of candidates.sort((left, right) => fit(right) - fit(left))) {
    for (const errorClass of errorClassesOf(candidate)) {
      const rival = best.get(errorClass) ?? candidate;
      best.set(errorClass, rival);
      if (rival === candidate || fit(rival) > fit(candidate)) continue;
      throw new AsyncConfigurationError(
        `${rival.name} and ${candidate.name} are equally good @Recover methods for ` +
          `${errorClass === Object ? 'any error' : errorClass.name} in ${method.name}. ` +
          `Remove one, or choose with @Retryable({ recover: '${String(rival.key)}' }).`,
      );
    }
  }
  return Array.from(best, ([errorClass, recovery]) => ({ errorClass, method: recovery }));
}

export function checkCanRun(recovery: TaskMethod, retried: readonly TaskMethod[]): void {
  errorClassesOf(recovery);
  if (retried.some((method) => takesArgumentsOf(recovery, method))) return;
  const cause =
    retried.length === 0
      ? `${recovery.type.name} has no @Retryable method. Add @Retryable to the one that it recovers`
      : `its parameters do not suit ${retried.map(({ name }) => name).join(' or ')}. ` +
        "After the error, take that method's arguments in their order";
  throw new AsyncConfigurationError(`${recovery.name} has @Recover, but ${cause}.`);
}

export function nearestRecovery(
  recoveries: readonly Recovery[],
  error: unknown,
): TaskMethod | undefined {
  let nearest: TaskMethod | undefined;
  let shortest = Infinity;
  for (const { errorClass, method } of recoveries) {
    const distance = errorClass === Object ? FARTHEST : distanceTo([errorClass], error);
    if (distance < shortest) [nearest, shortest] = [method, distance];
  }
  return nearest;
}
