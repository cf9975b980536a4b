import { AsyncConfigurationError } from './configuration-error.js';

const NOT_FOUND = ['ERR_MODULE_NOT_FOUND', 'MODULE_NOT_FOUND'];

/**
 * Loads an optional peer dependency. A static import of a missing package would fail before any
 * code of ours could say what to install.
 *
 * @param peer what to pass to `npm install`, such as `'pg-boss@12'`
 */
export async function loadPeer<Exports>(
  neededBy: string,
  peer: string,
  load: () => Promise<Exports>,
): Promise<Exports> {
  try {
    return await load();
  } catch (cause) {
    if (!NOT_FOUND.includes(String((cause as NodeJS.ErrnoException).code))) throw cause;
    throw new AsyncConfigurationError(
      `${neededBy} needs a package that is not installed. Run: npm install ${peer}`,
      { cause },
    );
  }
}
