import { cpSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, it, jest } from '@jest/globals';

const SOURCE = 'packages/dashboard/assets';
const scratch = mkdtempSync(join(tmpdir(), 'assets-'));
afterAll(() => rmSync(scratch, { recursive: true }));

/** Loads a copy of the files, as if the package's code had ended up in that folder. */
async function loadFrom(folder: string, change: (folder: string) => void) {
  const assetFolder = join(scratch, folder);
  cpSync(SOURCE, assetFolder, { recursive: true });
  change(assetFolder);
  const resolvePackageFile = createRequire(import.meta.url).resolve;
  jest.resetModules();
  jest.unstable_mockModule('../assets/locate.cjs', () => ({ assetFolder, resolvePackageFile }));
  return (await import('./assets.js')).loadAssets();
}

it("serves each of the page's files, and no other that lies beside them", async () => {
  const assets = await loadFrom('a/assets', (folder) => writeFileSync(`${folder}/secret.js`, ''));
  const own = readdirSync(SOURCE).filter((name) => !name.startsWith('locate.'));

  expect([...assets.keys()].sort()).toEqual([...own, 'uplot.css', 'uplot.js'].sort());
});

it('names a file that is missing', async () => {
  const loading = loadFrom('b/assets', (folder) => rmSync(`${folder}/index.html`));

  await expect(loading).rejects.toThrow(/external.* Missing: index\.html\.$/);
});

it("never takes a bundle's main.js for its own, even with all the rest beside it", async () => {
  const loading = loadFrom('dist', (folder) => writeFileSync(`${folder}/main.js`, 'the server'));

  await expect(loading).rejects.toThrow(/external.* Missing: .*main\.js/);
});
