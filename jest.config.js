import preset from './jest.preset.js';

const suite = (displayName, suffix) => ({
  ...preset,
  displayName,
  testMatch: [`<rootDir>/{packages,apps}/*/{src,test}/**/*.${suffix}.ts`],
});

export default {
  projects: [
    suite('unit', 'spec'),
    suite('services', 'service-spec'),
    suite('cases', 'cases-spec'),
  ],
  // Generous, so that a busy machine fails no test.
  testTimeout: 60_000,
  maxWorkers: 2,
  workerIdleMemoryLimit: '1500MB',
};
