/* eslint-disable @typescript-eslint/no-unsafe-enum-comparison -- the enum would be a dependency */
import type { TSESTree } from '@typescript-eslint/types';
import type { Rule } from 'eslint';
import { classAround, keyOf, Source, type Node } from './source.js';

type Call = TSESTree.CallExpression | TSESTree.NewExpression;
type Method = TSESTree.MethodDefinition;
type Problem = 'varies' | 'timer' | 'effect';

/** By the end of a call's path, so that `crypto.randomUUID()` and `randomUUID()` both match. */
const PROBLEMS: [RegExp, Problem][] = [
  [/(^|\.)(Date\.now|performance\.now|hrtime(\.bigint)?|Math\.random)$/, 'varies'],
  [/(^|\.)(randomUUID|randomInt|randomBytes|getRandomValues)$/, 'varies'],
  [/(^|\.)(setTimeout|setInterval|setImmediate)$/, 'timer'],
  [/\.emit(Async)?$|^(globalThis\.)?fetch$/, 'effect'],
];

/** A call to a method with one of these is no part of the body, or is `no-self-call`'s to flag. */
const LEAVES_THE_BODY = ['Step', 'Async', 'Retryable', 'Durable', 'Workflow'];

export const deterministicWorkflow: Rule.RuleModule = {
  meta: {
    type: 'problem',
    docs: { description: 'Disallow what the replay of a @Workflow method would repeat or change' },
    messages: {
      varies:
        '{{call}} gives another value each time that the workflow is replayed. Get it from a @Step.',
      timer: '{{call}} does not survive a restart of the workflow. Use currentWorkflow().sleep().',
      effect:
        '{{call}} would happen again each time that the workflow is replayed. Move it into a @Step.',
      selfCall:
        '{{call}} bypasses @Step, and would run again on each replay. Call proxyOf(this).{{method}}().',
    },
    schema: [],
  },

  create(context) {
    const source = new Source(context);
    const callsByMethod = new Map<Method, Call[]>();
    const decoratorsOf = (methods: Method[]): (string | undefined)[] =>
      methods.flatMap(({ decorators = [] }) => decorators.map((each) => source.nameOf(each)));

    function note(node: unknown): void {
      const method = methodAround(node as Call, context);
      if (method) callsByMethod.set(method, [...(callsByMethod.get(method) ?? []), node as Call]);
    }

    /** @returns the methods of the class that the call makes a part of the body */
    function check(call: Call): Method[] {
      const path = pathOf(call.callee);
      const report = (messageId: string, method = ''): Method[] => {
        const shown = `${call.type === 'NewExpression' ? 'new ' : ''}${path}()`;
        context.report({ loc: call.loc, messageId, data: { call: shown, method } });
        return [];
      };
      const [, own] = /^this\.([^.]+)$/.exec(path) ?? [];
      const type = own && classAround(call);
      const methods = type ? source.methodsOf(type, own) : [];
      const decorators = decoratorsOf(methods);
      if (decorators.includes('Step')) return report('selfCall', own);
      if (methods.length > 0)
        return decorators.some((each) => LEAVES_THE_BODY.includes(each!)) ? [] : methods;

      const isNow =
        path === 'Date' && (call.type === 'CallExpression' || call.arguments.length === 0);
      const problem = isNow ? 'varies' : PROBLEMS.find(([pattern]) => pattern.test(path))?.[1];
      return problem ? report(problem) : [];
    }

    return {
      CallExpression: note,
      NewExpression: note,
      'Program:exit'() {
        const methods = [...callsByMethod.keys()];
        const body = new Set(methods.filter((each) => decoratorsOf([each]).includes('Workflow')));
        for (const method of body) {
          for (const helper of callsByMethod.get(method)?.flatMap(check) ?? []) body.add(helper);
        }
      },
    };
  },
};

/** Such as `'this.events.emit'`. What has no name is `?`. */
function pathOf(node: Node): string {
  if (node.type === 'Identifier') return node.name;
  if (node.type === 'ThisExpression') return 'this';
  if (node.type === 'TSAsExpression' || node.type === 'TSNonNullExpression')
    return pathOf(node.expression);
  return node.type === 'MemberExpression' ? `${pathOf(node.object)}.${keyOf(node) ?? '?'}` : '?';
}

/** None for a node in a decorator, or in the callback of a join, which is a step. */
function methodAround(node: Node, context: Rule.RuleContext): Method | undefined {
  const { parent } = node;
  if (!parent || parent.type === 'Decorator') return undefined;
  if (parent.type === 'MethodDefinition') return parent;
  if (node.type.includes('Function')) {
    const declaration = parent.type === 'VariableDeclarator' ? parent : node;
    const variables = context.sourceCode.getDeclaredVariables(declaration as Rule.Node);
    const isNamed = declaration !== node || node.type === 'FunctionDeclaration';
    const uses = isNamed
      ? (variables[0]?.references ?? []).map(({ identifier }) => identifier)
      : [];
    if ([node, ...(uses as Node[])].some(isGivenToJoin)) return undefined;
  }
  return methodAround(parent, context);
}

function isGivenToJoin(node: Node): boolean {
  const { parent } = node;
  const isArgument = parent?.type === 'CallExpression' && parent.arguments[0] === node;
  return isArgument && /(^|\.)join$/.test(pathOf(parent.callee));
}
