import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';

/** The path in the environment variable, or else the first of the programs that is installed. */
export function findBrowser(variable: string, programs: string[]) {
  const onPath = process.env
    .PATH!.split(delimiter)
    .flatMap((folder) => programs.map((program) => join(folder, program)));
  const path = process.env[variable] ?? onPath.find((candidate) => existsSync(candidate));
  if (!path) throw new Error(`Install ${programs[0]}, or set ${variable}.`);
  return path;
}
