import { spawnSync } from 'node:child_process';
import { existsSync, readdirSync } from 'node:fs';
import { availableParallelism, cpus, machine, totalmem, type } from 'node:os';
import { fileURLToPath } from 'node:url';

const entryOf = (name: string): string =>
  fileURLToPath(new URL(`${name}/index.js`, import.meta.url));

const known = readdirSync(new URL('.', import.meta.url)).filter((name) =>
  existsSync(entryOf(name)),
);
const asked = process.argv.slice(2).map((name) => name.toLowerCase());
const unknown = asked.filter((name) => !known.includes(name));
if (unknown.length > 0) {
  console.error(`There is no benchmark '${unknown[0]}'. Choose from: ${known.join(', ')}.`);
  process.exit(2);
}

console.log(
  `Node ${process.version} on ${type()} ${machine()}, ${availableParallelism()} cores ` +
    `(${cpus()[0]?.model.trim()}), ${Math.round(totalmem() / 2 ** 30)} GiB`,
);

// A process for each case keeps the heap and the compiled code of one from colouring the next.
for (const name of asked.length > 0 ? asked : known) {
  console.log(`\n== ${name} ==`);
  const { status, signal } = spawnSync(process.execPath, ['--expose-gc', entryOf(name)], {
    stdio: 'inherit',
  });
  if (status === 0) continue;
  console.error(`The benchmark '${name}' failed (${signal ?? `exit code ${status}`}).`);
  process.exitCode = 1;
}
