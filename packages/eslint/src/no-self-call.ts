/* eslint-disable @typescript-eslint/no-unsafe-enum-comparison -- the enum would be a dependency */
import type { TSESTree } from '@typescript-eslint/types';
import type { Rule } from 'eslint';
import { classAround, keyOf, Source, type Class, type Node } from './source.js';

/** The decorators that take over a call. The others do the same with or without the proxy. */
const INTERCEPTING = ['Async', 'Retryable', 'Durable', 'Workflow'];

/** `@Async` on a class does not cover these. */
const LIFECYCLE_HOOKS = [
  'onModuleInit',
  'onApplicationBootstrap',
  'onModuleDestroy',
  'beforeApplicationShutdown',
  'onApplicationShutdown',
];

export const noSelfCall: Rule.RuleModule = {
  meta: {
    type: 'problem',
    docs: {
      description: 'Disallow calls on `this` that bypass @Async, @Retryable, @Durable or @Workflow',
    },
    messages: {
      selfCall:
        'this.{{method}}() bypasses @{{decorator}} and runs directly. ' +
        'Call proxyOf(this).{{method}}(), or move the work to a method without the decorator.',
    },
    schema: [
      {
        type: 'object',
        properties: { decorators: { type: 'array', items: { type: 'string' } } },
        additionalProperties: false,
      },
    ],
  },

  create(context) {
    const [{ decorators: ownNames = [] } = {}] = context.options as [{ decorators?: string[] }?];

    const source = new Source(context, ownNames);

    function interceptorOf(type: Class, name: string): string | undefined {
      const namesOn = (nodes: { decorators?: TSESTree.Decorator[] }[]): (string | undefined)[] =>
        nodes.flatMap(({ decorators = [] }) => decorators.map((each) => source.nameOf(each)));
      const intercepts = (each?: string): boolean => [...INTERCEPTING, ...ownNames].includes(each!);

      const lineage = source.lineageOf(type);
      const methods = source.methodsOf(type, name);
      const own = namesOn(methods);
      // Under @Async on the class, a private method is a helper that is meant to run directly.
      const isPublic =
        !name.startsWith('#') &&
        methods.some(({ accessibility = 'public' }) => accessibility === 'public');
      const isCovered = isPublic && !LIFECYCLE_HOOKS.includes(name) && !own.includes('Recover');
      return [...own, ...(isCovered ? namesOn(lineage) : [])].find(intercepts);
    }

    return {
      ThisExpression(expression) {
        const self = withCasts(expression as Node);
        const member = self.parent!;
        if (member.type !== 'MemberExpression' || member.object !== self) return;
        const method = keyOf(member);
        const type = method && isInvoked(member) ? classAround(member) : undefined;
        const decorator = type && interceptorOf(type, method!);
        if (!decorator) return;
        context.report({ loc: member.loc, messageId: 'selfCall', data: { method, decorator } });
      },
    };
  },
};

/** The node with any `as` and `!` that follow it. */
function withCasts(node: Node): Node {
  const isCast = ['TSAsExpression', 'TSNonNullExpression'].includes(node.parent!.type);
  return isCast ? withCasts(node.parent!) : node;
}

function isInvoked(member: TSESTree.MemberExpression): boolean {
  const callee = withCasts(member);
  const use = callee.parent!;
  if (use.type === 'CallExpression') return use.callee === callee;
  if (use.type !== 'MemberExpression' || !/^(call|apply|bind)$/.test(keyOf(use) ?? ''))
    return false;
  // `this.send = this.send.bind(this)` calls nothing, and the proxy still intercepts the method.
  const outer = use.parent.parent;
  const target = outer?.type === 'AssignmentExpression' ? outer.left : undefined;
  return !(target?.type === 'MemberExpression' && keyOf(target) === keyOf(member));
}
