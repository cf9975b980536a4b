import { prototypesOf } from './objects.js';

/** Any class, also one with a private constructor, or a function such as `dayjs` or `moment`. */
// eslint-disable-next-line @typescript-eslint/no-unsafe-function-type -- no signature fits all
export type Class<Instance = unknown> = Function & { readonly prototype: Instance };

/* eslint-disable @typescript-eslint/no-explicit-any -- each entry of a list has its own types */
/** How to store a class whose fields alone would not bring it back. */
export interface ClassCodec<Instance = any, Encoded = any> {
  readonly type: Class<Instance>;
  /** The name that it is stored by. Default: that of the class. */
  readonly name?: string;
  /** Returns anything that can be stored. */
  encode(instance: Instance): Encoded;
  decode(encoded: Encoded): Instance;
}
/* eslint-enable @typescript-eslint/no-explicit-any */

/** A bare class is stored as its fields, and comes back without running its constructor. */
export type StoredClass = Class | ClassCodec;

/** Also sees the WeakMaps that TypeScript and SWC turn such members into for an older target. */
const PRIVATE_MEMBER = /\.#[\p{L}_$]|class_?private_?(field|method)/iu;

const sourceOf = (type: object): string => Function.prototype.toString.call(type);

export const USE_A_CODEC = 'with { type, encode, decode }';

export function hasPrivateMembers(type: object): boolean {
  const parent = Reflect.getPrototypeOf(type);
  return (
    PRIVATE_MEMBER.test(sourceOf(type)) ||
    (typeof parent === 'function' && hasPrivateMembers(parent))
  );
}

export const isGlobal = (type: Class): boolean => Reflect.get(globalThis, type.name) === type;

function isOfBuiltIn(prototype: object): boolean {
  const type = prototype.constructor;
  if (typeof type !== 'function' || type.prototype !== prototype) return false;
  return isGlobal(type) || /\[native code]\s*}$/.test(sourceOf(type));
}

/** A Map, an Error, a URL and the like keep their state outside their fields. */
export const extendsBuiltIn = (object: object): boolean =>
  isOfBuiltIn(object) || prototypesOf(object).some(isOfBuiltIn);

/** Prisma's Decimal has a minified name, which any release may change, but its tag stays. */
export function storedNameOf(stored: StoredClass): string {
  if (typeof stored !== 'function') return stored.name ?? storedNameOf(stored.type);
  const tag = Object.getOwnPropertyDescriptor(stored.prototype, Symbol.toStringTag);
  return typeof tag?.value === 'string' ? tag.value : stored.name;
}

/**
 * People write `A`, `S3` and `Db`, and so do minifiers. Such a name counts only if the class's
 * source has lost its spaces too, which shows at its last brace. Nobody writes `n` or `$e`.
 */
export function looksMinified(type: Class): boolean {
  const { name } = type;
  if (/^[a-z_$][\w$]?$/.test(name)) return true;
  if (name.length > 3 || /^[A-Z]([a-z]{2}|[A-Z]{2})$/.test(name)) return false;
  return /\S\}$/.test(sourceOf(type));
}

const isClass = (value: unknown): value is Class =>
  typeof value === 'function' && typeof value.prototype === 'object';

/** What is wrong with an entry of `classes`, in words that follow the entry's label. */
export function whyNotStorable(stored: unknown): string | undefined {
  if (isClass(stored)) {
    const name = storedNameOf(stored);
    if (hasPrivateMembers(stored)) {
      return `has ${name}, whose #private members cannot be restored. List it ${USE_A_CODEC}.`;
    }
    if (!isGlobal(stored) && extendsBuiltIn(stored.prototype as object)) {
      return `has ${name}, whose built-in parent class cannot be restored. List it ${USE_A_CODEC}.`;
    }
    return undefined;
  }
  const { type, name, encode, decode } = Object(stored) as Record<keyof ClassCodec, unknown>;
  if (!isClass(type)) return 'has an entry that is neither a class nor { type, encode, decode }.';
  if (typeof encode !== 'function' || typeof decode !== 'function') {
    return `has an entry for ${storedNameOf(type)} that needs the functions encode and decode.`;
  }
  if (name !== undefined && (typeof name !== 'string' || !/^[\w$.-]{1,100}$/.test(name))) {
    return `has an entry for ${storedNameOf(type)} whose name is not a single word.`;
  }
  return undefined;
}
