import { createRequire } from 'node:module';
import { pathToFileURL } from 'node:url';
import { AsyncConfigurationError } from 'nestjs-async';
import { workerFileOf } from '../assets/locate.cjs';

/** At the top of a file, `this` is `exports` in CommonJS and undefined in an ES module. */
const IS_COMMON_JS = this !== undefined;

/** Threads get the build that the application uses, so that its classes are the same DI tokens. */
export const findWorkerFile = (): string => workerFileOf(IS_COMMON_JS ? 'cjs' : 'esm');

/** The entry, as the `import()` in the worker file takes it. */
export function findEntry(executor: string, entry: string): string {
  try {
    const path = createRequire(entry).resolve(entry);
    // In the CommonJS build, `import()` has become `require()`, which takes no URL.
    return IS_COMMON_JS ? path : pathToFileURL(path).href;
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
