import { execFileSync } from 'node:child_process';
import { expect, it } from '@jest/globals';
import { Linter } from 'eslint';
import plugin from 'nestjs-async/eslint';
import ts from 'typescript-eslint';

const IMPORTS = `
  import { Async, Recover, Retryable as Retried, proxyOf } from 'nestjs-async';
  import * as durable from 'nestjs-async/durable';
  import { Scheduled } from 'nestjs-async/scheduling';
  import { Retryable, Background } from 'another-library';`;

function lint(code: string, ...options: object[]) {
  const config = [
    plugin.configs.recommended,
    { languageOptions: { parser: ts.parser } },
    { rules: { 'nestjs-async/no-self-call': ['error', ...options] } },
  ];
  return new Linter().verify(IMPORTS + code, config as never).map(({ message }) => message);
}

it.each([
  ['Async', 'class A { @Async() x() {} y() { this.x(); } }'],
  ['Retryable', 'class A { @Retried() x() { return this.x(); } }'],
  ['Durable', 'class A { y = () => [1].map(() => this.x()); @durable.Durable("q") x() {} }'],
  ['Async', 'class A { @Async() x() {} constructor() { this["x"]?.(); } }'],
  ['Async', 'class A { @Async() x() {} get y() { return (this as any).x!(); } }'],
  ['Async', 'class A { @Async() x() {} y() { setTimeout(this.x.bind(this)); } }'],
  ['Async', '@Async() class A { x() {} y() { this.x(); } }'],
  ['Async', 'class A { @Async() x() {} } class B extends A { x() {} y() { this.x(); } }'],
])('flags a call that bypasses @%s in: %s', (decorator, code) => {
  expect(lint(code)).toEqual([expect.stringContaining(`this.x() bypasses @${decorator}`)]);
});

it.each([
  'class A { @Async() x() {} y(other) { proxyOf(this).x(); other.x(); this.a.x(); this[x](); } }',
  'class A { @Async() x() {} constructor() { this.x = this.x.bind(this); } }',
  'class A { @Async() x() {} y() { return { z() { this.x(); } }; } static z() { this.x(); } }',
  'class A { @Async() x() {} y() { class B { x() {} z() { this.x(); } } } }',
  'class A { @Retryable() x() {} @Scheduled({}) y() { this.x(); this.y(); } }',
  '@Async() class A { private x() {} @Recover() r() {} y() { this.x(); this.r(); this.#z(); } #z() {} }',
  'class A { @Async() x() {} } class B extends A { x() { super.x(); } }',
])('allows: %s', (code) => {
  expect(lint(code)).toEqual([]);
});

it("takes the names of the application's own decorators", () => {
  const code = 'class A { @Background() x() {} y() { this.x(); } }';

  expect(lint(code, { decorators: ['Background'] })).toHaveLength(1);
});

it.each([
  ['commonjs', "const plugin = require('nestjs-async/eslint');"],
  ['module', "import plugin from 'nestjs-async/eslint';"],
])('is a plugin when it is loaded from %s', (format, load) => {
  const print = 'console.log(...Object.keys(plugin.rules), plugin.configs.recommended.name)';
  const output = execFileSync(process.execPath, [`--input-type=${format}`, '-e', load + print]);

  expect(String(output)).toBe('no-self-call deterministic-workflow nestjs-async/recommended\n');
});
