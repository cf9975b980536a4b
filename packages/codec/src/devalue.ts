// devalue is published as ESM only. The CommonJS build replaces this file with a compiled copy of it.
export { parse, stringify } from 'devalue';
