import type { Type } from '@nestjs/common';
import type { PortableContext, TaskMethod } from 'nestjs-async/extension';
import type { Payload } from './envelope.js';
import { StorableCheck } from './storable.js';

type Converters = Record<string, (value: unknown) => unknown>;

export interface Devalue {
  stringify(value: unknown, reducers: Converters): string;
  parse(text: string, revivers: Converters): unknown;
}

export interface StoredCall {
  readonly args: unknown[];
  readonly context: PortableContext;
}

type ViewClass = new (buffer: ArrayBuffer) => ArrayBufferView;

/** `parameter 0 Money` or `class Money`. */
const LABEL = /^(?:parameter (\d+)|class) (.*)$/;

/** An interface, a union or an array leaves a built-in such as Object as the parameter's type. */
const isOwnClass = (type: Type | undefined): type is Type =>
  type !== undefined && Reflect.get(globalThis, type.name) !== type;

// devalue would store the whole buffer behind a view. A small Buffer shares that with strangers.
const binaryReducers: Converters = {
  Bytes(value) {
    if (!ArrayBuffer.isView(value)) return undefined;
    const bytes = Buffer.from(value.buffer, value.byteOffset, value.byteLength);
    return [Buffer.isBuffer(value) ? 'Buffer' : value.constructor.name, bytes.toString('base64')];
  },
};

const binaryRevivers: Converters = {
  Bytes(value) {
    const [type, base64] = value as [string, string];
    const bytes = Buffer.from(base64, 'base64');
    if (type === 'Buffer') return bytes;
    if (!/^(DataView|\w+Array)$/.test(type)) throw new TypeError(`${type} is no binary type.`);
    const View = Reflect.get(globalThis, type) as ViewClass;
    return new View(new Uint8Array(bytes).buffer);
  },
};

/** Turns one method's calls into text and back. */
export class PayloadCodec {
  readonly #labels = new Map<object, string>();

  constructor(
    private readonly devalue: Devalue,
    private readonly method: Pick<TaskMethod, 'name' | 'parameterTypes'>,
    private readonly classes: ReadonlyMap<string, Type>,
  ) {
    classes.forEach((type, name) => this.#labels.set(type.prototype as object, `class ${name}`));
    method.parameterTypes?.forEach((type, index) => {
      if (!isOwnClass(type)) return;
      this.#labels.set(type.prototype as object, `parameter ${index} ${type.name}`);
    });
  }

  /** @throws UnstorableArgumentError */
  encode({ args, context }: StoredCall): Payload {
    const storable = new StorableCheck(this.method.name, (each) => this.#labels.has(each));
    storable.check('context', context);
    storable.check('args', args);

    const reducers = { ...binaryReducers };
    const classes = Array.from(storable.prototypes, (prototype) => {
      const label = this.#labels.get(prototype)!;
      reducers[label] = (value) =>
        value && Object.getPrototypeOf(value) === prototype ? { ...value } : undefined;
      return label;
    });
    const payload = this.devalue.stringify({ args, context }, reducers);
    return classes.length > 0 ? { payload, classes } : { payload };
  }

  canDecode({ classes = [] }: Payload): boolean {
    return classes.every((label) => this.#classFor(label));
  }

  /** Only for what `canDecode` accepts. */
  decode({ payload, classes = [] }: Payload): StoredCall {
    const revivers = { ...binaryRevivers };
    for (const label of classes) {
      const prototype = this.#classFor(label)!.prototype as object;
      // In place, so that a cycle leads back to the same instance.
      revivers[label] = (fields) => Object.setPrototypeOf(fields, prototype) as unknown;
    }
    return this.devalue.parse(payload, revivers) as StoredCall;
  }

  /** By its name, or else by its position, so that a parameter's class can be renamed. */
  #classFor(label: string): Type | undefined {
    const [, position, name = ''] = LABEL.exec(label) ?? [];
    const { parameterTypes = [] } = this.method;
    const declared = position === undefined ? undefined : parameterTypes[Number(position)];
    const named = [declared, this.classes.get(name), ...parameterTypes].find(
      (type) => type?.name === name,
    );
    return [named, declared].find(isOwnClass);
  }
}
