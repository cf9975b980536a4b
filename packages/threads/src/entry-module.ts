import type { DynamicModule, Type } from '@nestjs/common';

type NestModule = Type | DynamicModule;

type Exports = { default?: unknown } | undefined;

export async function loadEntryModule(entry: string): Promise<NestModule> {
  const { default: exported } = (await import(entry)) as NonNullable<Exports>;
  // To an ES module, the whole `exports` of a CommonJS file is its default export.
  const module = (await ((exported as Exports)?.default ?? exported)) as NestModule | undefined;
  if (typeof module === 'function' || typeof module?.module === 'function') return module;
  throw new Error(
    'Its default export is not a Nest module. Its source needs: export default YourModule; ' +
      "If it has that, a bundler has dropped it. In webpack, set output.library.type to 'commonjs2', " +
      "or to 'module' for ESM output.",
  );
}
