import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFile, writeFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import path from 'node:path';
import { createInterface } from 'node:readline';
import { run } from './command.js';
import { NPM_INSTALL } from './project.js';
import { SCRATCH, tarball, tool } from './setups.js';

const MAIL_METHOD = `
  @Async()
  async sendMail(): Promise<void> {
    await new Promise((resolve) => setTimeout(resolve, 500));
    process.stdout.write('sent by ' + currentTask()?.worker + '\\n');
  }
`;

/** Adds a task to the application that `nest new` makes, and runs its own tests, build and main. */
export async function checkNestNew(nest: '11' | '12'): Promise<void> {
  const cli = await tool('nest', nest, '@nestjs/cli');
  const name = `new-${nest}`;
  const flags = ['--skip-git', '--skip-install', '--strict', '--package-manager', 'npm'];
  if (nest === '12') flags.push('--no-interactive', '--observe', '--skip-skills');
  await run(SCRATCH, [cli, 'new', name, ...flags]);
  const folder = path.join(SCRATCH, name);
  await run(folder, [...NPM_INSTALL, await tarball()], { minutes: 20 });

  // The template of Nest 12 wraps every provider to report on it. Its reports go here.
  const collector = createServer((_, response) => response.end('{}')).listen(0, '127.0.0.1');
  try {
    await once(collector, 'listening');
    const endpoint = `http://127.0.0.1:${(collector.address() as AddressInfo).port}`;
    if (nest === '12') await edit(folder, 'app.module', 'appKey:', `endpoint: '${endpoint}', $&`);
    await addTask(folder);
    for (const script of ['test', 'test:e2e', 'build']) await run(folder, ['npm', 'run', script]);
    await checkDrain(folder);
  } finally {
    collector.close().closeAllConnections();
  }
}

async function edit(
  folder: string,
  name: string,
  find: string | RegExp,
  put: string,
): Promise<void> {
  const file = path.join(folder, 'src', `${name}.ts`);
  const source = await readFile(file, 'utf8');
  const edited = source.replace(find, put);
  assert.notEqual(edited, source, `The template has changed: ${name}.ts has no ${find}`);
  await writeFile(file, edited);
}

async function addTask(folder: string): Promise<void> {
  await edit(folder, 'app.module', /^/, "import { AsyncModule } from 'nestjs-async';\n");
  await edit(folder, 'app.module', 'imports: [', '$&AsyncModule.forRoot(),');
  await edit(folder, 'app.service', /^/, "import { Async, currentTask } from 'nestjs-async';\n");
  await edit(folder, 'app.service', 'class AppService {', `$&${MAIL_METHOD}`);
  await edit(folder, 'app.controller', 'return this', 'void this.appService.sendMail();\n$&');
  const listen = "app.listen(0, '127.0.0.1');\nconsole.log('url', await app.getUrl());";
  await edit(folder, 'main', /app\.listen\(.*/, listen);
}

/** The template does not enable shutdown hooks, and the task must finish all the same. */
async function checkDrain(folder: string): Promise<void> {
  const child = spawn(process.execPath, ['dist/main.js'], {
    cwd: folder,
    stdio: ['ignore', 'pipe', 'inherit'],
    timeout: 60_000,
    killSignal: 'SIGKILL',
  });
  const closed = once(child, 'close');
  const lines: string[] = [];
  for await (const line of createInterface(child.stdout)) {
    lines.push(line);
    if (!line.startsWith('url ')) continue;
    lines.push(await (await fetch(line.slice('url '.length))).text());
    child.kill('SIGTERM');
  }
  const seen = lines.filter((line) => /^(Hello|sent by)/.test(line));
  assert.deepEqual(seen, ['Hello World!', 'sent by default-1'], lines.join('\n'));
  assert.deepEqual(await closed, [null, 'SIGTERM']);
}
