import { types } from 'node:util';
import { StorableCheck, WITH_CONSTRUCTOR, type KnownClass } from './storable-check.js';
import {
  isGlobal,
  looksMinified,
  storedNameOf,
  type Class,
  type StoredClass,
} from './stored-class.js';

type Converter = (value: unknown) => unknown;

interface Devalue {
  stringify(value: unknown, reducers: Record<string, Converter>): string;
  parse(text: string, revivers: Record<string, Converter>): unknown;
}

export interface Payload {
  /** devalue's text. It has no NUL and no lone surrogate, so `jsonb` accepts it as a string. */
  readonly payload: string;
  /** The labels of the classes that `payload` names, if there are any. */
  readonly classes?: readonly string[];
}

interface Method {
  readonly name: string;
  readonly parameterTypes?: readonly (Class | undefined)[] | undefined;
}

type ViewClass = new (buffer: ArrayBuffer) => ArrayBufferView;

/** `parameter 0 Money`, `class Money` or `encoded Money`. These are stored: never change them. */
const LABEL = new RegExp(`^(${WITH_CONSTRUCTOR})?(parameter (\\d+)|class|encoded) (.*)$`);

/** An interface, a union or an array leaves a built-in such as Object as the parameter's type. */
const isOwnClass = (type: Class | undefined): type is Class =>
  type?.prototype !== undefined && !isGlobal(type);

const typeOf = (stored: StoredClass): Class => (typeof stored === 'object' ? stored.type : stored);

// devalue would store the whole buffer behind a view, which a small Buffer shares with others.
function reduceBytes(value: unknown): unknown {
  if (!ArrayBuffer.isView(value)) return undefined;
  const bytes = Buffer.from(value.buffer, value.byteOffset, value.byteLength);
  return [Buffer.isBuffer(value) ? 'Buffer' : value.constructor.name, bytes.toString('base64')];
}

function reviveBytes(value: unknown): unknown {
  const [type, base64] = value as [string, string];
  const bytes = Buffer.from(base64, 'base64');
  if (type === 'Buffer') return bytes;
  if (!/^(DataView|\w+Array)$/.test(type)) throw new TypeError(`${type} is no binary type.`);
  const View = Reflect.get(globalThis, type) as ViewClass;
  return new View(new Uint8Array(bytes).buffer);
}

function refusePromise(decoded: unknown, className: string): unknown {
  if (!types.isPromise(decoded)) return decoded;
  // Its rejection would otherwise end the process.
  decoded.catch(() => {});
  throw new TypeError(`The decode() of ${className} returned a promise. It must be synchronous.`);
}

/** Makes the codec of each method, for one list of classes. */
export class ValueCodecs {
  private constructor(
    private readonly devalue: Devalue,
    private readonly classes: readonly StoredClass[],
  ) {}

  /** Core imports this package, and only an application that stores values should load devalue. */
  static async load(classes: readonly StoredClass[] = []): Promise<ValueCodecs> {
    return new ValueCodecs(await import('./devalue.js'), classes);
  }

  forMethod(method: Method): ValueCodec {
    return new ValueCodec(this.devalue, method, this.classes);
  }
}

/** Turns the arguments, the progress or the result of one method into text and back. */
export class ValueCodec {
  readonly #byPrototype = new Map<object, KnownClass>();
  readonly #byName = new Map<string, StoredClass>();

  constructor(
    private readonly devalue: Devalue,
    private readonly method: Method,
    classes: readonly StoredClass[],
  ) {
    const add = (stored: StoredClass, kind: string): void => {
      const prototype = typeOf(stored).prototype as object;
      if (typeof this.#byPrototype.get(prototype)?.stored === 'object') return;
      this.#byPrototype.set(prototype, { stored, label: `${kind} ${storedNameOf(stored)}` });
    };
    for (const stored of classes) {
      this.#byName.set(storedNameOf(stored), stored);
      add(stored, typeof stored === 'object' ? 'encoded' : 'class');
    }
    method.parameterTypes?.forEach((type, index) => {
      if (isOwnClass(type)) add(type, `parameter ${index}`);
    });
  }

  /**
   * @param fields such as `{ args, context }`. The path in an error starts with a field's name.
   * @throws UnstorableArgumentError
   */
  encode(fields: Record<string, unknown>): Payload {
    const storable = new StorableCheck(this.method.name, this.#byPrototype);
    // The first field is checked last, so that it is the one named when the total is too large.
    for (const name of Object.keys(fields).reverse()) storable.check(name, fields[name]);

    const reducers: Record<string, Converter> = {};
    for (const { label } of storable.replacements.values()) {
      reducers[label] ??= (value) => {
        const replacement = storable.replacements.get(value);
        return replacement?.label === label && replacement.data;
      };
    }
    const classes = Object.keys(reducers);
    reducers.Bytes = reduceBytes;
    const payload = this.devalue.stringify(fields, reducers);
    return classes.length > 0 ? { payload, classes } : { payload };
  }

  /** Whether this process knows each class that the payload names. */
  canDecode({ classes = [] }: Payload): boolean {
    return classes.every((label) => this.#reviverFor(label));
  }

  /** Only for what `canDecode` accepts. It throws what a class's own `decode` throws. */
  decode({ payload, classes = [] }: Payload): Record<string, unknown> {
    const revivers: Record<string, Converter> = { Bytes: reviveBytes };
    for (const label of classes) revivers[label] = this.#reviverFor(label)!;
    return this.devalue.parse(payload, revivers) as Record<string, unknown>;
  }

  #reviverFor(label: string): Converter | undefined {
    const [, holdsItsClass, kind, position, name = ''] = LABEL.exec(label) ?? [];
    const listed = this.#byName.get(name);
    if (kind === 'encoded') {
      if (typeof listed !== 'object') return undefined;
      return (data) => refusePromise(listed.decode((data as unknown[])[0]), name);
    }

    // By its name, or else by its position, so that a parameter's class can be renamed.
    const { parameterTypes = [] } = this.method;
    const declared = position === undefined ? undefined : parameterTypes[Number(position)];
    const named = [declared, listed && typeOf(listed), ...parameterTypes]
      .filter(isOwnClass)
      .find((each) => storedNameOf(each) === name);
    // A minifier may have given the stored name to another class.
    const isByPosition = isOwnClass(declared) && looksMinified(declared);
    const type = isByPosition ? declared : [named, declared].find(isOwnClass);
    if (!kind || !type) return undefined;
    return (fields) => {
      if (holdsItsClass) Object.assign(fields as object, { constructor: type });
      // In place, so that a cycle leads back to the same instance.
      return Object.setPrototypeOf(fields, type.prototype as object) as unknown;
    };
  }
}
