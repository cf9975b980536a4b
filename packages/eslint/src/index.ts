import type { ESLint, Linter, Rule } from 'eslint';
import { deterministicWorkflow } from './deterministic-workflow.js';
import { noSelfCall } from './no-self-call.js';

// Named as well as default, so that `require('nestjs-async/eslint')` is a plugin too.
export const meta = { name: 'nestjs-async' };

export const rules: Record<'no-self-call' | 'deterministic-workflow', Rule.RuleModule> = {
  'no-self-call': noSelfCall,
  'deterministic-workflow': deterministicWorkflow,
};

export const configs = {} as Record<'recommended', Linter.Config>;

const plugin: ESLint.Plugin & { configs: typeof configs } = { meta, rules, configs };

configs.recommended = {
  name: 'nestjs-async/recommended',
  plugins: { 'nestjs-async': plugin },
  rules: { 'nestjs-async/no-self-call': 'error', 'nestjs-async/deterministic-workflow': 'error' },
};

export default plugin;
