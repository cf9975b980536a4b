import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { basename, extname, join } from 'node:path';
import { AsyncConfigurationError } from 'nestjs-async';
import { assetFolder, resolvePackageFile } from '../assets/locate.cjs';

export interface Asset {
  readonly type: string;
  readonly body: string;
  /** A digest of all the files. They name each other with it, so a browser may keep them. */
  readonly version: string;
}

const TYPES = new Map([
  ['.html', 'text/html'],
  ['.js', 'text/javascript'],
  ['.css', 'text/css'],
  ['.svg', 'image/svg+xml'],
]);

/** All that is served from the folder `assets`. */
const OWN_FILES = [
  'actions.js',
  'address.js',
  'alerts.css',
  'alerts.js',
  'batches.js',
  'chart.js',
  'charts.css',
  'controls.css',
  'dom.js',
  'executors.js',
  'format.js',
  'icon.svg',
  'index.html',
  'job-actions.js',
  'job-filter.js',
  'job-format.js',
  'job.js',
  'jobs.css',
  'jobs.js',
  'list.js',
  'main.js',
  'overview.js',
  'page.css',
  'pages.js',
  'panel.js',
  'panels.css',
  'pointer.js',
  'problems.js',
  'queues.js',
  'schedules.js',
  'scroll.js',
  'server.js',
  'status.js',
  'summary.js',
  'tables.css',
  'task-lists.js',
  'workers.js',
  'workflow.css',
  'workflow.js',
];

const UPLOT_FILES = {
  'uplot.js': 'uplot/dist/uPlot.esm.js',
  'uplot.css': 'uplot/dist/uPlot.min.css',
};

/** An import or a link, such as `./dom.js` between quotes. */
const REFERENCE = /(?<=["'])\.\/[\w-]+\.(?:js|css|svg)(?=["'])/g;

/** The browser's files by name. They are read at boot, so no request ever names a path on disk. */
export async function loadAssets(): Promise<Map<string, Asset>> {
  // In a bundle this is the application's own folder, whose main.js is the server.
  const isOurFolder = basename(assetFolder) === 'assets';
  const missing = OWN_FILES.filter((name) => !isOurFolder || !existsSync(join(assetFolder, name)));
  if (missing.length > 0) {
    throw new AsyncConfigurationError(
      `DashboardModule cannot find the files of its page in ${assetFolder}. They are part of ` +
        'nestjs-async, so leave that package out of your bundle (mark it as external), and ' +
        `deploy it in node_modules. Missing: ${missing.join(', ')}.`,
    );
  }

  const paths = new Map(OWN_FILES.map((name) => [name, join(assetFolder, name)]));
  for (const [name, file] of Object.entries(UPLOT_FILES)) paths.set(name, resolvePackageFile(file));
  const texts = new Map<string, string>();
  for (const [name, path] of paths) texts.set(name, await readFile(path, 'utf8'));
  const digest = createHash('sha256').update(JSON.stringify([...texts]));
  const version = digest.digest('hex').slice(0, 12);

  const assets = new Map<string, Asset>();
  for (const [name, text] of texts) {
    const body = text.replace(REFERENCE, `$&?v=${version}`);
    assets.set(name, { type: TYPES.get(extname(name))!, body, version });
  }
  return assets;
}
