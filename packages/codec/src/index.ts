export { decodeCanonical, encodeCanonical, isSameValue, SharedPosition } from './canonical.js';
export { causeChain, describeError, errorClassName } from './describe-error.js';
export { formatError, messageOf, type ErrorDescription } from './describe-error.js';
export { isPlainObject, prototypesOf, tagOf } from './objects.js';
export { UnstorableArgumentError } from './storable-check.js';
export { extendsBuiltIn, looksMinified, storedNameOf, whyNotStorable } from './stored-class.js';
export type { ClassCodec, StoredClass } from './stored-class.js';
export { ValueCodecs, type Payload, type ValueCodec } from './value-codec.js';
export { ValueWalker } from './value-walker.js';
