import { expect, it } from '@jest/globals';
import { Linter } from 'eslint';
import plugin from 'nestjs-async/eslint';
import ts from 'typescript-eslint';

function lint(body: string, rest = '') {
  const code = `
    import { Step, Workflow as Flow } from 'nestjs-async/workflows';
    class A {
      @Flow({ delay: () => new Date() }) async run(at) { ${body} }
      @Step() async charge() { return Date.now(); }
      ${rest}
    }`;
  const config = [plugin.configs.recommended, { languageOptions: { parser: ts.parser } }];
  return new Linter().verify(code, config as never).map(({ message }) => message);
}

it.each([
  ['Date.now()', 'Date.now() gives another value'],
  ['new Date()', 'new Date() gives another value'],
  ['[1].map(() => Math.random())', 'Math.random() gives another value'],
  ['randomUUID()', 'randomUUID() gives another value'],
  ['crypto.randomUUID()', 'crypto.randomUUID() gives another value'],
  ['await new Promise((end) => setTimeout(end, 5))', 'Use currentWorkflow().sleep()'],
  ["this.events?.emit('paid')", 'this.events.emit() would happen again'],
  ['await this.charge()', 'Call proxyOf(this).charge()'],
  ['await this.run()', 'bypasses @Workflow'],
])('flags %s in a body', (code, message) => {
  expect(lint(code)).toEqual([expect.stringContaining(message)]);
});

it("follows the body into its class's helpers, once", () => {
  const helpers = 'a() { this.a(); this.#b(); } #b() { Date.now(); } unused() { Date.now(); }';
  expect(lint('this.a(); this.a();', helpers)).toHaveLength(1);
});

it.each([
  'new Date(at); await proxyOf(this).charge(); await this.payments.charge();',
  'await currentWorkflow().join(async () => this.mail.send(Date.now(), await this.charge()))',
  'const addJobs = () => this.mail.send(Date.now()); await currentWorkflow().join(addJobs);',
])('allows: %s', (code) => {
  expect(lint(code)).toEqual([]);
});
