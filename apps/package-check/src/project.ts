import assert from 'node:assert/strict';
import { cp, mkdir, writeFile } from 'node:fs/promises';
import path from 'node:path';
import { run } from './command.js';

export const FORMATS = ['esm', 'cjs'] as const;

const FIXTURES = path.resolve(import.meta.dirname, '../fixtures');

export const NPM_INSTALL = [
  'npm',
  'install',
  '--prefer-offline',
  '--no-audit',
  '--no-fund',
] as const;

/** The compiler options of a strict Nest application. */
export const COMPILER_OPTIONS = {
  module: 'nodenext',
  target: 'es2023',
  types: ['node'],
  strict: true,
  esModuleInterop: true,
  experimentalDecorators: true,
  emitDecoratorMetadata: true,
  skipLibCheck: true,
};

/** A user's project outside the checkout. It has the fixtures twice: in esm/ and in cjs/. */
export class Project {
  readonly #compiled = new Set<string>();

  private constructor(readonly folder: string) {}

  static async create(folder: string): Promise<Project> {
    // It fails if the folder exists: an install there would remove another scenario's packages.
    await mkdir(folder);
    const project = new Project(folder);
    await project.write('package.json', { name: 'consumer', private: true });
    for (const format of FORMATS) {
      await cp(FIXTURES, path.join(folder, format), { recursive: true });
      const type = format === 'esm' ? 'module' : 'commonjs';
      await project.write(`${format}/package.json`, { type });
    }
    return project;
  }

  /** Another project with what this one has installed and compiled, which is quicker than both. */
  async copyTo(folder: string): Promise<Project> {
    await run(this.folder, ['cp', '-a', '.', folder]);
    const copy = new Project(folder);
    this.#compiled.forEach((fixture) => copy.#compiled.add(fixture));
    return copy;
  }

  async write(file: string, content: string | object): Promise<void> {
    const target = path.join(this.folder, file);
    await mkdir(path.dirname(target), { recursive: true });
    await writeFile(target, typeof content === 'string' ? content : JSON.stringify(content));
  }

  async install(...packages: string[]): Promise<this> {
    await run(this.folder, [...NPM_INSTALL, ...packages], { minutes: 20 });
    return this;
  }

  bin(name: string): string {
    return path.join(this.folder, 'node_modules/.bin', name);
  }

  async tsc(files: readonly string[], compilerOptions: object = {}): Promise<void> {
    await this.write('tsconfig.json', {
      compilerOptions: { ...COMPILER_OPTIONS, ...compilerOptions },
      files,
    });
    await run(this.folder, [this.bin('tsc')]);
  }

  /** Type-checks and compiles fixtures in both formats, with the project's own TypeScript. */
  async compile(...fixtures: string[]): Promise<void> {
    const fresh = fixtures.filter((fixture) => !this.#compiled.has(fixture));
    if (fresh.length === 0) return;
    await this.tsc(FORMATS.flatMap((format) => fresh.map((fixture) => `${format}/${fixture}.ts`)));
    fresh.forEach((fixture) => this.#compiled.add(fixture));
  }

  /**
   * Runs a compiled fixture, which must end by itself. It must also print its last line, because a
   * process that waits for a promise which nothing will settle exits with 0 too.
   */
  async execute(script: string, args: string[] = [], node = process.execPath): Promise<string> {
    const output = await run(this.folder, [node, script, ...args], { minutes: 5 });
    assert.match(output, /^fixture passed$/m, `${script} ended before its checks had:\n${output}`);
    return output;
  }

  async check(
    fixture: string,
    { args = [] as string[], node = process.execPath } = {},
  ): Promise<void> {
    await this.compile(fixture);
    for (const format of FORMATS) await this.execute(`${format}/${fixture}.js`, args, node);
  }
}
