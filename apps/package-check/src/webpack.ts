import path from 'node:path';
import { run } from './command.js';
import { FORMATS, type Project } from './project.js';
import { newProject } from './setups.js';

/** Nest and pg load these only if they are wanted, and every bundled application has to say so. */
const NOT_OURS =
  /^(@nestjs\/(websockets|microservices|platform-express)|class-(validator|transformer)|pg-native)/;

/** Bundles a fixture with all that it imports, and runs it where no package is installed. */
export async function checkBundle(project: Project): Promise<void> {
  await project.compile('bundled');
  const empty = await newProject('bundle-output');
  for (const format of FORMATS) {
    const output = { path: path.join(empty.folder, `bundle-${format}`), filename: 'main.js' };
    await project.write(
      'webpack.config.cjs',
      `module.exports = {
        mode: 'none',
        target: 'node',
        entry: './${format}/bundled.js',
        output: ${JSON.stringify(output)},
        plugins: [new (require('webpack').IgnorePlugin)({ resourceRegExp: ${NOT_OURS} })],
      };`,
    );
    await run(project.folder, [project.bin('webpack'), '--config', 'webpack.config.cjs']);
    await empty.execute(`bundle-${format}/main.js`);
  }
}
