import { expect, it } from '@jest/globals';
import { compileSnippets } from '@nestjs-async/test-support/compile-snippets';

const allowed = [
  'class A { @Async() async run(id: number): Promise<string> { return `${id}`; } }',
  "class A { @Async('x') run(): void {} }",
  'class A { @Async() @Retryable() async run<T>(item: T): Promise<T> { return item; } }',
  'class A { @Async() private async run() {} }',
  'class A { @Recover() recover(error: Error): string { return error.message; } }',
  '@Async() class A { count = 0; constructor(readonly id: string) {} async run() {} }',
  '@Async() class A { onModuleInit(): number { return 1; } private helper(): number { return 1; } }',
];
const refused = [
  "class A { @Async() run(): string { return ''; } }",
  'class A { @Retryable() run() { return 1; } }',
  "class A { @Async() run() { return of(1); } }; import { of } from 'rxjs';",
  'class A { @Async() run = async () => {}; }',
  "@Async() class A { run(): string { return ''; } }",
];

it('refuses at compile time a method whose caller would expect a plain value', () => {
  const imports = "import { Async, Recover, Retryable } from 'nestjs-async';";
  const all = [...allowed, ...refused];
  const errors = compileSnippets(
    Object.fromEntries(all.map((code, index) => [`snippet${index}`, imports + code])),
  );
  const errorsOf = (code: string) => errors[`snippet${all.indexOf(code)}`]!;

  expect(allowed.flatMap(errorsOf)).toEqual([]);
  for (const code of refused) expect(errorsOf(code).join()).toMatch(/signature of \w+ decorator/);
});
