import type { Type } from '@nestjs/common';
import { AsyncConfigurationError } from '../options/configuration-error.js';

/** Where a name comes from that is stored, and so must mean the same in the next build. */
export interface NameOrigin {
  /** The class whose name is part of it, unless it is pinned. */
  readonly type: Type;
  /** Whether the user has written the name out. */
  readonly isPinned: boolean;
  /** How to pin it, such as `'@Durable({ name })'`. */
  readonly pinWith: string;
}

/**
 * People write `A`, `S3` and `Db`, and so do minifiers. Such a name counts only if the class's
 * source has lost its spaces too, which shows at its last brace. Nobody writes `n` or `$e`.
 */
function looksMinified(type: Type): boolean {
  const { name } = type;
  if (/^[a-z_$][\w$]?$/.test(name)) return true;
  if (name.length > 3 || /^[A-Z]([a-z]{2}|[A-Z]{2})$/.test(name)) return false;
  return /\S\}$/.test(Function.prototype.toString.call(type));
}

/** A minifier hands its names out anew in each build, so stored work would reach another class. */
export function refuseMinifiedName(kind: string, name: string, origin: NameOrigin): void {
  const { type, isPinned, pinWith } = origin;
  if (isPinned || !looksMinified(type)) return;
  throw new AsyncConfigurationError(
    `The ${kind} '${name}' is stored under the name of its class, and '${type.name}' looks ` +
      `minified. The next build could give that name to another class. Pin the name with ` +
      `${pinWith}, or have the minifier keep class names.`,
  );
}
