import { types } from 'node:util';
import { messageOf } from './describe-error.js';
import { isPlainObject, tagOf } from './objects.js';
import { extendsBuiltIn, hasPrivateMembers, storedNameOf, USE_A_CODEC } from './stored-class.js';
import type { Class, ClassCodec, StoredClass } from './stored-class.js';
import { ValueWalker } from './value-walker.js';

/** 10 MB of arguments, and a little for the context beside them. Plain data counts about as its JSON. */
const MAX_BYTES = 10 * 1024 * 1024 + 4 * 1024;
const MAX_DEPTH = 200;

const LEAVES = new Set(['Date', 'RegExp', 'URL', 'URLSearchParams']);

const LEAVE_OUT = 'A transaction, a connection or a service cannot be stored: leave it out.';
const LISTED = 'to DurableModule.forRoot({ classes })';

/** An argument of a `@Durable` call cannot be stored, or is too large. Nothing was stored. */
export class UnstorableArgumentError extends TypeError {
  override readonly name = 'UnstorableArgumentError';

  constructor(
    readonly task: string,
    /** Such as `'args[0].customer.onPaid'`. */
    readonly path: string,
    problem: string,
  ) {
    super(`${task} cannot be stored: ${path} ${problem}`);
  }
}

/** A class that can be restored, and what a payload calls it. */
export interface KnownClass {
  readonly stored: StoredClass;
  readonly label: string;
}

/** What is written in place of an instance. */
export interface Replacement {
  readonly label: string;
  readonly data: object;
}

/** Starts the label of instances that hold their class in a field, as decimal.js's and big.js's do. */
export const WITH_CONSTRUCTOR = 'constructor of ';

/**
 * Refuses, before anything is encoded, what would not come back as it went in. devalue alone would
 * turn a subclass of Map or Array into its base, and would encode a gigabyte before we could object.
 */
export class StorableCheck extends ValueWalker {
  /** For each instance of a known class that was met. */
  readonly replacements = new Map<unknown, Replacement>();
  readonly #checkedClasses: Class[] = [];
  readonly #beingEncoded: unknown[] = [];
  #bytes = 0;

  /** @param classes by their prototypes */
  constructor(
    private readonly task: string,
    private readonly classes: ReadonlyMap<object | null, KnownClass>,
  ) {
    super(MAX_DEPTH);
  }

  /** @throws UnstorableArgumentError */
  check(root: string, value: unknown): void {
    this.visit({ text: root }, value);
  }

  protected errorFor(path: string, problem: string): Error {
    return new UnstorableArgumentError(this.task, path, problem);
  }

  protected override visitLeaf(value: unknown): void {
    if (this.#beingEncoded.includes(value)) this.refuse('leads back to what is being encoded.');
    if (typeof value === 'string') this.#count(Buffer.byteLength(value) + 1);
    else this.#count(typeof value === 'object' ? 1 : `${value as number}`.length + 1);
  }

  protected visitObject(value: object): void {
    this.#count('{}'.length);
    const prototype = Reflect.getPrototypeOf(value);
    const known = this.classes.get(prototype);
    if (typeof known?.stored === 'object') return this.#encode(value, known.stored, known.label);

    const tag = tagOf(value);
    if (tag === 'Object' && isPlainObject(value) && (!prototype || 'isPrototypeOf' in value)) {
      this.#visitData(value);
    } else if (Buffer.isBuffer(value)) {
      this.#count(value.byteLength);
    } else if (tag === 'Object' || (prototype && !extendsBuiltIn(prototype))) {
      this.#visitInstance(value, known);
    } else {
      this.#visitBuiltIn(value, tag);
    }
  }

  #visitData(value: object, keys = Object.keys(value)): void {
    this.#refuseSymbolKeys(value);
    for (const key of keys) {
      if (key === '__proto__') this.refuse("has the key '__proto__'. Use a Map.");
      this.#count(Buffer.byteLength(key) + '"":'.length);
    }
    this.visitFields(value, keys);
  }

  #visitBuiltIn(value: object, tag: string): void {
    if (value.constructor?.name !== tag) this.#refuseInstance(value, 'which cannot be restored');

    if (Array.isArray(value)) {
      if (value.length > MAX_BYTES) this.#count(value.length);
      this.#refuseExtraFields(value, this.visitItems(value));
    } else if (types.isMap(value) || types.isSet(value)) {
      this.visitEntries(value);
      this.#refuseExtraFields(value);
    } else if (ArrayBuffer.isView(value) || types.isArrayBuffer(value)) {
      this.#count(value.byteLength);
    } else if (LEAVES.has(tag)) {
      this.#count((value as Date | RegExp | URL | URLSearchParams).toString().length);
      if (types.isDate(value) || types.isRegExp(value)) this.#refuseExtraFields(value);
    } else {
      this.#refuseInstance(value, 'which cannot be restored');
    }
  }

  #visitInstance(value: object, known: KnownClass | undefined): void {
    const type = (known?.stored ?? value.constructor) as Class | undefined;
    if (typeof type !== 'function' || type.prototype !== Reflect.getPrototypeOf(value)) {
      this.refuse('inherits from another object. Pass plain data.');
    }
    const isChecked = this.#checkedClasses.includes(type);
    const hasHiddenFields = Reflect.ownKeys(value).length > Object.keys(value).length;
    if (hasHiddenFields || (!isChecked && hasPrivateMembers(type))) {
      this.#refuseInstance(value, 'which has hidden state');
    }
    if (!known) {
      const name = storedNameOf(type);
      this.refuse(
        `is an instance of ${name}, and would come back without its class. Pass plain data, or ` +
          `add ${name} ${LISTED}. If it is part of a library's object, add that ${USE_A_CODEC}. ` +
          LEAVE_OUT,
      );
    }
    if (!isChecked) this.#checkedClasses.push(type);

    const data: Record<string, unknown> = { ...value };
    const holdsItsClass = Object.hasOwn(data, 'constructor') && data.constructor === type;
    if (holdsItsClass) Reflect.deleteProperty(data, 'constructor');
    const label = holdsItsClass ? WITH_CONSTRUCTOR + known.label : known.label;
    this.replacements.set(value, { label, data });
    this.#visitData(data);
  }

  #encode(value: object, codec: ClassCodec, label: string): void {
    let encoded: unknown;
    try {
      encoded = codec.encode(value);
    } catch (error) {
      this.refuse(`made the encode() of ${storedNameOf(codec)} throw: ${messageOf(error)}`);
    }
    if (encoded === undefined) {
      this.refuse(`made the encode() of ${storedNameOf(codec)} return nothing.`);
    }
    // In an array, because devalue takes 0, '' and null for "this is not mine".
    this.replacements.set(value, { label, data: [encoded] });
    this.#beingEncoded.push(value);
    this.visit({ text: ' (encoded)' }, encoded);
    this.#beingEncoded.pop();
  }

  /** @param items how many of its keys are indices, which always come first */
  #refuseExtraFields(value: object, items = 0): void {
    this.#refuseSymbolKeys(value);
    const extra = Object.keys(value)[items];
    if (extra === undefined) return;
    const { name } = value.constructor;
    this.refuse(`is an extra field, which a stored ${name} loses. Pass it apart.`, extra);
  }

  #refuseSymbolKeys(value: object): void {
    const symbols = Object.getOwnPropertySymbols(value);
    if (symbols.some((symbol) => Object.prototype.propertyIsEnumerable.call(value, symbol))) {
      this.refuse('has a symbol as a key. Pass plain data.');
    }
  }

  #refuseInstance(value: object, reason: string): never {
    this.refuse(
      `is an instance of ${value.constructor?.name}, ${reason}. ` +
        `Pass plain data, or add its class ${LISTED} ${USE_A_CODEC}. ${LEAVE_OUT}`,
    );
  }

  #count(bytes: number): void {
    if ((this.#bytes += bytes) <= MAX_BYTES) return;
    this.refuse('takes the job over its limit of 10 MB. Store the data, and pass its key.');
  }
}
