/** A value on objects that are not ours, which nobody else can see. */
export interface HiddenField<Value> {
  get(holder: object): Value | undefined;
  set(holder: object, value: Value): void;
}

/** A subclass adds its private fields to whatever this constructor returns. */
class Holder {
  constructor(holder: object) {
    return holder;
  }
}

/**
 * Works like a WeakMap. But a WeakMap whose value refers to its key keeps both until a full garbage
 * collection, and here that would be every object of every transaction.
 */
export function hiddenField<Value>(): HiddenField<Value> {
  class Field extends Holder {
    #value: Value | undefined;

    static get(holder: object): Value | undefined {
      return #value in holder ? holder.#value : undefined;
    }

    static set(holder: object, value: Value): void {
      (#value in holder ? holder : new Field(holder)).#value = value;
    }
  }
  return Field;
}
