import { readFileSync } from 'node:fs';
import { ts } from './typescript.js';

/**
 * Runs the first `ts` block under a heading of the manual, and returns what it exports.
 *
 * @param declared the values of its `declare` statements
 */
export async function loadExample(page: string, heading: string, declared: object = {}) {
  const section = readFileSync(page, 'utf8').split(`# ${heading}\n`)[1] ?? '';
  const source = /^```ts\n(.*?)^```/ms.exec(section)?.[1];
  if (!source) throw new Error(`${page} has no example under '${heading}'.`);

  const { outputText } = ts.transpileModule(source, {
    compilerOptions: {
      module: ts.ModuleKind.CommonJS,
      target: ts.ScriptTarget.ES2023,
      experimentalDecorators: true,
      emitDecoratorMetadata: true,
    },
  });
  // Imported through Jest, so that the example and the test share one Nest and one library.
  const modules = new Map<string, unknown>();
  for (const { fileName } of ts.preProcessFile(source).importedFiles) {
    modules.set(fileName, await import(fileName));
  }

  // eslint-disable-next-line @typescript-eslint/no-explicit-any -- docs.spec.ts checks the types
  const exports: Record<string, any> = {};
  const scope = { exports, require: (name: string) => modules.get(name), ...declared };
  new Function(...Object.keys(scope), outputText)(...Object.values(scope));
  return exports;
}
