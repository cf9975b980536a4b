import { OTHER } from './conventions.js';

export type Labels = Record<string, string>;

/** Names can be made at run time, and each new one would be a time series that never goes away. */
export class LabelLimiter {
  readonly #seen = new Map<string, Set<string>>();

  constructor(private readonly limit: number) {}

  /** Keeps the first `limit` values of each label. The later ones become `_OTHER`. */
  bound(labels: Labels): Labels {
    const bounded: Labels = {};
    for (const [label, value] of Object.entries(labels)) {
      let values = this.#seen.get(label);
      if (!values) this.#seen.set(label, (values = new Set()));
      if (values.size < this.limit) values.add(value);
      bounded[label] = values.has(value) ? value : OTHER;
    }
    return bounded;
  }
}
