import { createRequire } from 'node:module';
import { basename, dirname, join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { AsyncConfigurationError } from 'nestjs-async';

export interface ThreadFiles {
  /** The path of our compiled worker.js. */
  readonly worker: string;
  /** The entry, as the `import()` in that file takes it. */
  readonly entry: string;
}

/** This source is built as ESM and as CommonJS, so neither `import.meta` nor `__filename` will do. */
function ownPath(): string {
  const holder: { stack?: NodeJS.CallSite[] } = {};
  // eslint-disable-next-line @typescript-eslint/unbound-method -- it is only put back
  const { prepareStackTrace, stackTraceLimit } = Error;
  Object.assign(Error, { prepareStackTrace: (_: Error, sites: unknown) => sites });
  Error.stackTraceLimit = 1;
  Error.captureStackTrace(holder);
  const file = holder.stack![0]!.getFileName()!;
  Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  return file.startsWith('file:') ? fileURLToPath(file) : file;
}

/** Threads get the build that the application uses, so that its classes are the same DI tokens. */
export function findThreadFiles(executor: string, entry: string): ThreadFiles {
  const here = ownPath();
  const build = basename(dirname(here)) === 'cjs' ? 'cjs' : 'esm';
  const { resolve } = createRequire(here);
  const root = dirname(resolve('nestjs-async/package.json'));
  const worker = join(root, 'packages/threads/dist', build, 'worker.js');
  try {
    const path = resolve(entry);
    // In the CommonJS build, `import()` has become `require()`, which takes no URL.
    return { worker, entry: build === 'cjs' ? path : pathToFileURL(path).href };
  } catch (cause) {
    throw new AsyncConfigurationError(
      `Executor '${executor}' has the entry ${entry}, but there is no such file. Name the ` +
        "compiled file: new URL('./cpu.module.js', import.meta.url), or in CommonJS " +
        "join(__dirname, 'cpu.module.js'). A test that runs from source must build first, and " +
        "name the output, such as 'dist/cpu.module.js'.",
      { cause },
    );
  }
}
