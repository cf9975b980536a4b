import { types } from 'node:util';

/** One step of a path: a property, an index, or text that is written as it is. */
type Step = string | number | { readonly text: string };

const SHOWN_STEPS_WHEN_TOO_DEEP = 4;

function formatStep(step: Step): string {
  if (typeof step !== 'string') return typeof step === 'number' ? `[${step}]` : step.text;
  return /^[a-z_$][\w$]{0,80}$/i.test(step) ? `.${step}` : `[${JSON.stringify(step.slice(0, 80))}]`;
}

/**
 * Walks a value that is about to leave its thread or process, and names the path of what cannot.
 * It refuses functions, symbols and deep nesting. A subclass decides about each object.
 */
export abstract class ValueWalker {
  readonly #path: Step[] = [];
  #seen: Set<object> | undefined;

  constructor(private readonly maxDepth: number) {}

  /** Called once for each object, however often the value refers to it. */
  protected abstract visitObject(value: object): void;

  /** @param path such as `args[0].customer.onPaid` */
  protected abstract errorFor(path: string, problem: string): Error;

  protected visit(step: Step, value: unknown): void {
    if (this.#path.push(step) > this.maxDepth) {
      this.#path.length = SHOWN_STEPS_WHEN_TOO_DEEP;
      this.refuse(`is nested more than ${this.maxDepth} levels deep.`);
    }
    if (typeof value === 'function' || typeof value === 'symbol') {
      this.refuse(`is a ${typeof value}. Pass plain data.`);
    }
    if (typeof value !== 'object' || value === null || this.#seen?.has(value)) {
      this.visitLeaf?.(value);
    } else {
      (this.#seen ??= new Set()).add(value);
      this.visitObject(value);
    }
    this.#path.pop();
  }

  /** Called for a primitive, and for each further reference to an object. */
  protected visitLeaf?(value: unknown): void;

  protected visitFields(value: object, keys = Object.keys(value)): void {
    for (const key of keys) this.visit(key, (value as Record<string, unknown>)[key]);
  }

  /** @returns how many items there are, holes not counted */
  protected visitItems(items: readonly unknown[]): number {
    let count = 0;
    items.forEach((item, index) => {
      count++;
      this.visit(index, item);
    });
    return count;
  }

  protected visitEntries(collection: ReadonlyMap<unknown, unknown> | ReadonlySet<unknown>): void {
    const hasKeys = types.isMap(collection);
    let index = 0;
    for (const [key, item] of collection.entries()) {
      if (hasKeys) this.visit({ text: `.keys()[${index}]` }, key);
      this.visit({ text: `.values()[${index++}]` }, item);
    }
  }

  /** @param key the field at fault, if it is not the value that is being visited */
  protected refuse(problem: string, key?: string): never {
    const steps = key === undefined ? this.#path : [...this.#path, key];
    throw this.errorFor(steps.map(formatStep).join(''), problem);
  }
}
