import type { Type } from '@nestjs/common';
import { looksMinified } from 'nestjs-async/internal/codec';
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
