import { jest } from '@jest/globals';

// nestjs-cls is CommonJS and requires Nest 12, which is ESM. Node can do that, but Jest cannot
// before Node 24.9, so `require` is handed the modules that `import` has loaded.
for (const name of [
  '@nestjs/common',
  '@nestjs/core',
  '@nestjs/core/errors/exceptions/unknown-dependencies.exception',
  '@nestjs/core/injector/injector',
]) {
  const loaded = await import(name);
  jest.doMock(name, () => loaded);
}
