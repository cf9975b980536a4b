import path from 'node:path';
import { ts } from './typescript.js';

/** Type-checks each source text as a module of this workspace, and returns the errors by name. */
export function compileSnippets(snippets: Record<string, string>) {
  const root = process.cwd();
  const { config } = ts.readConfigFile(path.join(root, 'tsconfig.json'), ts.sys.readFile);
  const { options } = ts.parseJsonConfigFileContent(config, ts.sys, root);
  const fileOf = (name: string) => path.join(root, `${name.replace(/\W/g, '_')}.ts`);
  const sources = new Map(
    Object.entries(snippets).map(([name, text]) => [fileOf(name), `${text}\nexport {};`]),
  );
  const host = ts.createCompilerHost(options);
  host.readFile = (file) => sources.get(file) ?? ts.sys.readFile(file);
  const program = ts.createProgram([...sources.keys()], options, host);

  return Object.fromEntries(
    Object.keys(snippets).map((name) => {
      const file = program.getSourceFile(fileOf(name))!;
      const errors = [
        ...program.getSyntacticDiagnostics(file),
        ...program.getSemanticDiagnostics(file),
      ].map(({ start = 0, messageText }) => {
        const { line } = file.getLineAndCharacterOfPosition(start);
        return `line ${line + 1}: ${ts.flattenDiagnosticMessageText(messageText, ' ')}`;
      });
      return [name, errors];
    }),
  );
}
