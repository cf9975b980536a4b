import { readdir, readFile } from 'node:fs/promises';
import { extname, join } from 'node:path';
import { assetFolder, resolvePackageFile } from '../assets/locate.cjs';

export interface Asset {
  readonly type: string;
  readonly body: string;
}

const TYPES = new Map([
  ['.html', 'text/html'],
  ['.js', 'text/javascript'],
  ['.css', 'text/css'],
  ['.svg', 'image/svg+xml'],
]);

/** The browser's files by name. They are read at boot, so no request ever names a path on disk. */
export async function loadAssets(): Promise<Map<string, Asset>> {
  const paths = new Map([
    ['uplot.js', resolvePackageFile('uplot/dist/uPlot.esm.js')],
    ['uplot.css', resolvePackageFile('uplot/dist/uPlot.min.css')],
  ]);
  for (const name of await readdir(assetFolder)) paths.set(name, join(assetFolder, name));

  const assets = new Map<string, Asset>();
  for (const [name, path] of paths) {
    const type = TYPES.get(extname(name));
    if (type) assets.set(name, { type, body: await readFile(path, 'utf8') });
  }
  return assets;
}
