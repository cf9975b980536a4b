// An ESLint rule for this repository. The usual plugins overlook a circle of type imports.
import { readFileSync, statSync } from 'node:fs';
import { dirname, relative, resolve } from 'node:path';
import ts from 'typescript';

/** @param paths the `paths` of a tsconfig, so that a circle through entry points is found too */
export function noImportCycle(paths) {
  const cache = new Map();

  function importsIn(file, text) {
    return ts.preProcessFile(text).importedFiles.flatMap(({ fileName, pos }) => {
      const target = fileName.startsWith('.')
        ? resolve(dirname(file), fileName.replace(/\.js$/, '.ts'))
        : paths[fileName] && resolve(import.meta.dirname, '../..', paths[fileName][0]);
      return target ? [{ target, pos }] : [];
    });
  }

  function importsOf(file) {
    const version = statSync(file, { throwIfNoEntry: false })?.mtimeMs;
    if (version === undefined) return [];
    if (cache.get(file)?.version !== version) {
      cache.set(file, { version, imports: importsIn(file, readFileSync(file, 'utf8')) });
    }
    return cache.get(file).imports;
  }

  /** A chain of imports from one file to another, leaving out files that lead nowhere. */
  function chain(from, to, visited) {
    if (from === to) return [to];
    if (visited.has(from)) return undefined;
    visited.add(from);
    for (const { target } of importsOf(from)) {
      const rest = chain(target, to, visited);
      if (rest) return [from, ...rest];
    }
  }

  return {
    meta: { type: 'problem', schema: [] },
    create: (context) => ({
      Program() {
        const { filename, sourceCode, cwd } = context;
        const visited = new Set();
        for (const { target, pos } of importsIn(filename, sourceCode.text)) {
          const circle = chain(target, filename, visited);
          if (!circle) continue;
          const files = [filename, ...circle].map((file) => relative(cwd, file));
          const message = `These files import each other in a circle: ${files.join(' → ')}`;
          context.report({ loc: sourceCode.getLocFromIndex(pos), message });
        }
      },
    }),
  };
}
