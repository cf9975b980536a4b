// Compares the declarations of each public entry point with the <name>.api.md in its package, so that
// a change to the API shows in review. With --write, it updates the reports.
import { readFileSync } from 'node:fs';
import path from 'node:path';
import { CompilerState, Extractor, ExtractorConfig } from '@microsoft/api-extractor';

const { exports } = JSON.parse(readFileSync('package.json', 'utf8'));
const entryPoints = Object.entries(exports)
  .filter(([subpath, target]) => target.import && !subpath.includes('internal'))
  .map(([subpath, target]) => ({
    name: subpath.slice(2) || 'core',
    file: path.resolve(target.import.replace(/js$/, 'd.ts')),
    folder: path.resolve(target.import.split('/dist/')[0]),
  }));
const files = entryPoints.map(({ file }) => file);

const configs = entryPoints.map(({ name, file, folder }) =>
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
        reportFolder: folder,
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

const compilerState = CompilerState.create(configs[0], { additionalEntryPoints: files });
const localBuild = process.argv.includes('--write');
const results = configs.map((config) => Extractor.invoke(config, { compilerState, localBuild }));
if (results.some(({ succeeded }) => !succeeded)) {
  console.error('The public API has changed. Review it, and run: npm run api -- --write');
  process.exitCode = 1;
}
