/* eslint-disable @typescript-eslint/no-unsafe-enum-comparison -- the enum would be a dependency */
import type { TSESTree } from '@typescript-eslint/types';
import type { Rule, Scope } from 'eslint';

type Node = TSESTree.Node;
type Class = TSESTree.ClassDeclaration | TSESTree.ClassExpression;

/** The decorators that take over a call. The others do the same with or without the proxy. */
const INTERCEPTING = ['Async', 'Retryable', 'Durable'];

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
    docs: { description: 'Disallow calls on `this` that bypass @Async, @Retryable or @Durable' },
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

    function definitionOf(identifier: TSESTree.Identifier): Node | undefined {
      let scope: Scope.Scope | null = context.sourceCode.getScope(identifier);
      while (scope && !scope.set.has(identifier.name)) scope = scope.upper;
      return scope?.set.get(identifier.name)?.defs[0]?.node as Node | undefined;
    }

    /** The name under which we export the decorator, or `undefined` if it is another library's. */
    function nameOf({ expression }: TSESTree.Decorator): string | undefined {
      const callee = expression.type === 'CallExpression' ? expression.callee : expression;
      const root = callee.type === 'MemberExpression' ? callee.object : callee;
      if (root.type !== 'Identifier') return undefined;
      const written = callee.type === 'MemberExpression' ? keyOf(callee) : root.name;
      const definition = definitionOf(root);
      if (!definition || ownNames.includes(written!)) return written;
      const source = definition.parent?.type === 'ImportDeclaration' && definition.parent.source;
      if (!source || !/^nestjs-async(\/|$)/.test(source.value)) return undefined;
      return definition.type === 'ImportSpecifier' ? textOf(definition.imported) : written;
    }

    /** The class, and those of its ancestors that are declared in this file. */
    function lineageOf(type: Class): Class[] {
      const lineage = new Set([type]);
      for (const { superClass } of lineage) {
        const parent = superClass?.type === 'Identifier' ? definitionOf(superClass) : undefined;
        if (parent?.type === 'ClassDeclaration') lineage.add(parent);
      }
      return [...lineage];
    }

    function interceptorOf(type: Class, name: string): string | undefined {
      const namesOn = (nodes: { decorators?: TSESTree.Decorator[] }[]): (string | undefined)[] =>
        nodes.flatMap(({ decorators = [] }) => decorators.map(nameOf));
      const intercepts = (each?: string): boolean => [...INTERCEPTING, ...ownNames].includes(each!);

      const lineage = lineageOf(type);
      const methods = lineage
        .flatMap(({ body }) => body.body)
        .filter((member) => member.type === 'MethodDefinition')
        .filter((member) => member.kind === 'method' && !member.static && keyOf(member) === name);
      const own = namesOn(methods);
      // Under @Async on the class, a private method is a helper that is meant to run directly.
      const isPublic = methods.some(({ accessibility = 'public' }) => accessibility === 'public');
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

function textOf(node: Node): string | undefined {
  if (node.type === 'Identifier') return node.name;
  return node.type === 'Literal' ? String(node.value) : undefined;
}

function keyOf(node: TSESTree.MemberExpression | TSESTree.MethodDefinition): string | undefined {
  const key = node.type === 'MemberExpression' ? node.property : node.key;
  return node.computed && key.type !== 'Literal' ? undefined : textOf(key);
}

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

/** The class whose instance `this` is at that node. */
function classAround({ parent }: Node): Class | undefined {
  if (!parent || parent.type === 'FunctionDeclaration' || parent.type === 'StaticBlock') return;
  if (parent.type === 'FunctionExpression' && parent.parent.type !== 'MethodDefinition') return;
  const isMember = parent.type === 'MethodDefinition' || parent.type === 'PropertyDefinition';
  if (!isMember) return classAround(parent);
  return parent.static ? undefined : parent.parent.parent;
}
