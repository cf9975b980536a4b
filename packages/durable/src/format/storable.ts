import { types } from 'node:util';
import { UnstorableArgumentError } from '../errors.js';

const MAX_BYTES = 1024 * 1024;
const MAX_DEPTH = 200;

const LEAVES = new Set(['Date', 'RegExp', 'URL', 'URLSearchParams']);

/** Also sees the WeakMaps that TypeScript and SWC turn such members into for an older target. */
const PRIVATE_MEMBER = /\.#[\p{L}_$]|class_?private_?(field|method)/iu;

export function hasPrivateMembers(type: object): boolean {
  const parent = Reflect.getPrototypeOf(type);
  return (
    PRIVATE_MEMBER.test(Function.prototype.toString.call(type)) ||
    (typeof parent === 'function' && hasPrivateMembers(parent))
  );
}

/** By the length of the chain, so that an object from another realm, as under Jest, is plain too. */
function isPlain(value: object): boolean {
  const prototype = Reflect.getPrototypeOf(value);
  return (
    prototype === null || (Reflect.getPrototypeOf(prototype) === null && 'isPrototypeOf' in value)
  );
}

/** One step of a path: a property, an index, or text that is written as it is. */
type Step = string | number | { readonly text: string };

function formatStep(step: Step): string {
  if (typeof step !== 'string') return typeof step === 'number' ? `[${step}]` : step.text;
  return /^[a-z_$][\w$]{0,80}$/i.test(step) ? `.${step}` : `[${JSON.stringify(step.slice(0, 80))}]`;
}

/**
 * Refuses, before anything is encoded, what would not come back as it went in. devalue alone would
 * turn a subclass of Map or Array into its base, and would encode a gigabyte before we could object.
 */
export class StorableCheck {
  /** The classes whose instances were met. */
  readonly prototypes = new Set<object>();
  readonly #seen = new Set<object>();
  readonly #path: Step[] = [];
  #bytes = 0;

  constructor(
    private readonly task: string,
    private readonly isRestorable: (prototype: object) => boolean,
  ) {}

  /** @throws UnstorableArgumentError */
  check(root: string, value: unknown): void {
    this.#visit({ text: root }, value);
  }

  #visit(step: Step, value: unknown): void {
    if (this.#path.push(step) > MAX_DEPTH) {
      this.#path.length = 4;
      this.#refuse(`is nested more than ${MAX_DEPTH} levels deep.`);
    }
    if (typeof value === 'function' || typeof value === 'symbol') {
      this.#refuse(`is a ${typeof value}. Pass plain data.`);
    } else if (typeof value !== 'object' || value === null) {
      this.#count(Buffer.byteLength(String(value)) + 1);
    } else {
      this.#count(1);
      if (!this.#seen.has(value)) this.#visitObject(value);
    }
    this.#path.pop();
  }

  #visitObject(value: object): void {
    this.#seen.add(value);
    const tag = Object.prototype.toString.call(value).slice(8, -1);
    if (tag === 'Object') return this.#visitFields(value);
    if (Buffer.isBuffer(value)) return this.#count(value.byteLength);
    if (value.constructor?.name !== tag) this.#refuseBuiltIn(value);

    if (Array.isArray(value)) {
      if (value.length > MAX_BYTES) this.#count(value.length);
      let items = 0;
      value.forEach((item, index) => {
        items++;
        this.#visit(index, item);
      });
      this.#refuseExtraFields(value, items);
    } else if (types.isMap(value) || types.isSet(value)) {
      let index = 0;
      for (const [key, item] of value.entries()) {
        if (tag === 'Map') this.#visit({ text: `.keys()[${index}]` }, key);
        this.#visit({ text: `.values()[${index++}]` }, item);
      }
      this.#refuseExtraFields(value);
    } else if (ArrayBuffer.isView(value) || types.isArrayBuffer(value)) {
      this.#count(value.byteLength);
    } else if (LEAVES.has(tag)) {
      this.#count((value as Date | RegExp | URL | URLSearchParams).toString().length);
      if (types.isDate(value) || types.isRegExp(value)) this.#refuseExtraFields(value);
    } else {
      this.#refuseBuiltIn(value);
    }
  }

  #visitFields(value: object): void {
    const keys = Object.keys(value);
    if (!isPlain(value)) this.#admitInstance(value, keys);
    this.#refuseSymbolKeys(value);
    for (const key of keys) {
      if (key === '__proto__') this.#refuse("has the key '__proto__'. Use a Map.");
      this.#count(Buffer.byteLength(key));
      this.#visit(key, (value as Record<string, unknown>)[key]);
    }
  }

  /** @param items how many of its keys are indices, which always come first */
  #refuseExtraFields(value: object, items = 0): void {
    this.#refuseSymbolKeys(value);
    const extra = Object.keys(value)[items];
    if (extra === undefined) return;
    this.#path.push(extra);
    this.#refuse(
      `is an extra field, which a stored ${value.constructor.name} loses. Pass it apart.`,
    );
  }

  #refuseSymbolKeys(value: object): void {
    const symbols = Object.getOwnPropertySymbols(value);
    if (symbols.some((symbol) => Object.prototype.propertyIsEnumerable.call(value, symbol))) {
      this.#refuse('has a symbol as a key. Pass plain data.');
    }
  }

  #admitInstance(value: object, keys: readonly string[]): void {
    const prototype = Reflect.getPrototypeOf(value)!;
    const type: unknown = prototype.constructor;
    if (typeof type !== 'function' || type.prototype !== prototype) {
      this.#refuse('inherits from another object. Pass plain data.');
    }
    const isKnown = this.prototypes.has(prototype);
    if (Reflect.ownKeys(value).length > keys.length || (!isKnown && hasPrivateMembers(type))) {
      this.#refuse(`is an instance of ${type.name}, which has hidden state. Pass plain data.`);
    }
    if (!this.isRestorable(prototype)) {
      this.#refuse(
        `is an instance of ${type.name}, and would come back without its class. ` +
          `Pass plain data, or add ${type.name} to DurableModule.forRoot({ classes }).`,
      );
    }
    this.prototypes.add(prototype);
  }

  #count(bytes: number): void {
    if ((this.#bytes += bytes) <= MAX_BYTES) return;
    this.#refuse('takes the job over its limit of 1 MB. Store the data, and pass its key.');
  }

  #refuseBuiltIn(value: object): never {
    this.#refuse(
      `is an instance of ${value.constructor?.name}, which cannot be restored. Pass plain data.`,
    );
  }

  #refuse(problem: string): never {
    throw new UnstorableArgumentError(this.task, this.#path.map(formatStep).join(''), problem);
  }
}
