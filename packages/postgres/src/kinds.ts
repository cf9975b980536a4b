import { createHash } from 'node:crypto';
import type { JobKind } from 'nestjs-async/internal/engine';

export interface Kind extends JobKind {
  readonly id: number;
}

/** Stored jobs have these numbers: never change them. */
function kindId(description: string): number {
  const hex = createHash('sha256').update(description).digest('hex');
  return Number.parseInt(hex.slice(0, 13), 16) + 1;
}

/**
 * The kinds of job that this process has heard of. An id is a hash of what it stands for, so nothing
 * here can go stale, whatever happens to the database.
 */
export class Kinds {
  readonly #byDescription = new Map<string, Kind>();
  readonly #byId = new Map<number, Kind>();
  readonly #byQueue = new Map<string, Kind[]>();

  learn({ queue, name, setup, classes }: JobKind): Kind {
    const description = [queue, name, setup, ...classes].join('\n');
    let kind = this.#byDescription.get(description);
    if (kind) return kind;
    kind = { id: kindId(description), queue, name, setup, classes };
    this.#byDescription.set(description, kind);
    this.#byId.set(kind.id, kind);
    this.#byQueue.set(queue, [...this.inQueue(queue), kind]);
    return kind;
  }

  find(id: number): Kind | undefined {
    return this.#byId.get(id);
  }

  inQueue(queue: string): readonly Kind[] {
    return this.#byQueue.get(queue) ?? [];
  }
}
