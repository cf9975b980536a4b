/* eslint-disable @typescript-eslint/no-unsafe-enum-comparison -- the enum would be a dependency */
import type { TSESTree } from '@typescript-eslint/types';
import type { Rule, Scope } from 'eslint';

export type Node = TSESTree.Node;
export type Class = TSESTree.ClassDeclaration | TSESTree.ClassExpression;

/** What the rules need to know about the file that is being linted. */
export class Source {
  constructor(
    private readonly context: Rule.RuleContext,
    /** Of the application's own decorators, which wrap or re-export ours. */
    private readonly ownNames: readonly string[] = [],
  ) {}

  definitionOf(identifier: TSESTree.Identifier): Node | undefined {
    let scope: Scope.Scope | null = this.context.sourceCode.getScope(identifier);
    while (scope && !scope.set.has(identifier.name)) scope = scope.upper;
    return scope?.set.get(identifier.name)?.defs[0]?.node as Node | undefined;
  }

  /** The name under which we export the decorator, or `undefined` if it is another library's. */
  nameOf({ expression }: TSESTree.Decorator): string | undefined {
    const callee = expression.type === 'CallExpression' ? expression.callee : expression;
    const root = callee.type === 'MemberExpression' ? callee.object : callee;
    if (root.type !== 'Identifier') return undefined;
    const written = callee.type === 'MemberExpression' ? keyOf(callee) : root.name;
    const definition = this.definitionOf(root);
    if (!definition || this.ownNames.includes(written!)) return written;
    const source = definition.parent?.type === 'ImportDeclaration' && definition.parent.source;
    if (!source || !/^nestjs-async(\/|$)/.test(source.value)) return undefined;
    return definition.type === 'ImportSpecifier' ? textOf(definition.imported) : written;
  }

  /** The class, and those of its ancestors that are declared in this file. */
  lineageOf(type: Class): Class[] {
    const lineage = new Set([type]);
    for (const { superClass } of lineage) {
      const parent = superClass?.type === 'Identifier' ? this.definitionOf(superClass) : undefined;
      if (parent?.type === 'ClassDeclaration') lineage.add(parent);
    }
    return [...lineage];
  }

  /** The instance methods of that name, also those that the class inherits or overrides. */
  methodsOf(type: Class, name: string): TSESTree.MethodDefinition[] {
    return this.lineageOf(type)
      .flatMap(({ body }) => body.body)
      .filter((member) => member.type === 'MethodDefinition')
      .filter((member) => member.kind === 'method' && !member.static && keyOf(member) === name);
  }
}

function textOf(node: Node): string | undefined {
  if (node.type === 'Identifier') return node.name;
  if (node.type === 'PrivateIdentifier') return `#${node.name}`;
  return node.type === 'Literal' ? String(node.value) : undefined;
}

export function keyOf(
  node: TSESTree.MemberExpression | TSESTree.MethodDefinition,
): string | undefined {
  const key = node.type === 'MemberExpression' ? node.property : node.key;
  return node.computed && key.type !== 'Literal' ? undefined : textOf(key);
}

/** The class whose instance `this` is at that node. */
export function classAround({ parent }: Node): Class | undefined {
  if (!parent || parent.type === 'FunctionDeclaration' || parent.type === 'StaticBlock') return;
  if (parent.type === 'FunctionExpression' && parent.parent.type !== 'MethodDefinition') return;
  const isMember = parent.type === 'MethodDefinition' || parent.type === 'PropertyDefinition';
  if (!isMember) return classAround(parent);
  return parent.static ? undefined : parent.parent.parent;
}
