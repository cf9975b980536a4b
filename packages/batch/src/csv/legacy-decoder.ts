// This library is published as ESM only. The CommonJS build replaces this file with a compiled copy of it.
export { TextDecoder } from '@exodus/bytes/encoding.js';
