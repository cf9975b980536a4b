import { expect, it } from '@jest/globals';
import { HandlerRegistry } from './handler-registry.js';

function add(source: string, isPinned = false) {
  const type = new Function(`return ${source}`)();
  const registry = new HandlerRegistry<string>('job', '');
  registry.add(`${type.name}.run`, 'handler', 'owner', {
    type,
    isPinned,
    pinWith: '@Job({ name })',
  });
  return registry.all();
}

it.each([
  'class n{async run(){}}',
  'class A{async run(){}}',
  'class Xe extends Object{run(){return`\n`}}',
  'class Q1e{run(){}}',
  'class{run(){}}',
  'function M(t){this.t=t}',
  'class n {\n  run() {}\n}',
  'class $e {\n  run() {}\n}',
])('refuses the name of %j unless it is pinned', (source) => {
  expect(() => add(source)).toThrow(/^The job '.*\.run' .* looks minified.* @Job\(\{ name \}\)/);
  expect(add(source, true)).toEqual(['handler']);
});

it.each([
  'class A {\n  run() {}\n}',
  'class S3 { run() {} }',
  'class Db extends Object.assign(class{}, {}) {\n  run() {}\n}',
  'class Job{run(){}}',
  'class SMS{run(){}}',
  'class Mail{run(){}}',
])('takes the name of %j', (source) => {
  expect(add(source)).toEqual(['handler']);
});
