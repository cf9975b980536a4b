import { AsyncConfigurationError } from '../options/configuration-error.js';
import { quoted } from '../options/parsers.js';
import { refuseMinifiedName, type NameOrigin } from './minified-names.js';

/** Handlers by the name that stored work, another thread or an operator knows them by. */
export class HandlerRegistry<Handler> {
  readonly #entries = new Map<string, { handler: Handler; owner: string }>();

  /**
   * @param kind what a name stands for, such as `'batch job'`
   * @param cure a sentence that tells how to give a handler another name
   */
  constructor(
    private readonly kind: string,
    private readonly cure: string,
  ) {}

  /**
   * @param owner the class or the method, for the error if the name is taken
   * @param origin for a name that is stored, which is refused if it looks minified
   */
  add(name: string, handler: Handler, owner: string, origin?: NameOrigin): void {
    if (origin) refuseMinifiedName(this.kind, name, origin);
    const rival = this.#entries.get(name)?.owner;
    if (rival === undefined) return void this.#entries.set(name, { handler, owner });
    const problem =
      rival === owner
        ? `${owner} is provided twice, or two classes have that name, so the ${this.kind} ` +
          `'${name}' could run on the wrong instance. Use useExisting, or a subclass for each.`
        : `${rival} and ${owner} are both the ${this.kind} '${name}'.`;
    throw new AsyncConfigurationError(`${problem} ${this.cure}`);
  }

  find(name: string): Handler | undefined {
    return this.#entries.get(name)?.handler;
  }

  delete(name: string): boolean {
    return this.#entries.delete(name);
  }

  names(): string[] {
    return [...this.#entries.keys()];
  }

  all(): Handler[] {
    return Array.from(this.#entries.values(), ({ handler }) => handler);
  }

  /** For an error about a name that is not known. */
  describeNames(): string {
    return quoted(this.#entries.keys()) || 'none';
  }
}
