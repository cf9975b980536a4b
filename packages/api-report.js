// Compares the declarations of each entry point with its report in docs/api, so that a change to the
// public API shows in review. With --write, it updates the reports.
import { mkdirSync, readFileSync } from 'node:fs';
import path from 'node:path';
import { CompilerState, Extractor, ExtractorConfig } from '@microsoft/api-extractor';

const { exports } = JSON.parse(readFileSync('package.json', 'utf8'));
const entryPoints = Object.entries(exports)
  .filter(([subpath, target]) => target.import && !subpath.includes('internal'))
  .map(([subpath, target]) => ({
    name: subpath.slice(2) || 'core',
    file: path.resolve(target.import.replace(/js$/, 'd.ts')),
  }));
const files = entryPoints.map(({ file }) => file);

const configs = entryPoints.map(({ name, file }) =>
  ExtractorConfig.prepare({
    packageJsonFullPath: path.resolve('package.json'),
    configObject: {
      projectFolder: process.cwd(),
      mainEntryPointFilePath: file,
      newlineKind: 'lf',
      compiler: { overrideTsconfig: { extends: './tsconfig.base.json', files } },
      apiReport: {
        enabled: true,
        reportFileName: name,
        reportFolder: path.resolve('docs/api'),
        reportTempFolder: path.resolve('.nx/api'),
        includeForgottenExports: true,
      },
      messages: {
        extractorMessageReporting: { default: { logLevel: 'none' } },
        tsdocMessageReporting: { default: { logLevel: 'none' } },
      },
    },
  }),
);

mkdirSync('docs/api', { recursive: true });
const compilerState = CompilerState.create(configs[0], { additionalEntryPoints: files });
const localBuild = process.argv.includes('--write');
const results = configs.map((config) => Extractor.invoke(config, { compilerState, localBuild }));
if (results.some(({ succeeded }) => !succeeded)) {
  console.error('The public API has changed. Review it, and run: npm run api -- --write');
  process.exitCode = 1;
}
