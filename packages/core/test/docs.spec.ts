import { existsSync, readdirSync, readFileSync } from 'node:fs';
import path from 'node:path';
import { expect, it } from '@jest/globals';
import { compileSnippets } from '@nestjs-async/test-support/compile-snippets';

// DOCS=retry.md checks one page.
const inDocs = readdirSync('docs', { recursive: true }).map((name) => `docs/${name}`);
const pages = [...readdirSync('.'), ...inDocs].filter((page) =>
  page.endsWith(process.env.DOCS ?? '.md'),
);

it('compiles every TypeScript example in the manual', () => {
  const snippets: Record<string, string> = {};
  for (const page of pages) {
    const text = readFileSync(page, 'utf8');
    for (const match of text.matchAll(/^```(?:ts|typescript)\n(.*?)^```/gms)) {
      snippets[`${page}:${text.slice(0, match.index).split('\n').length}`] = match[1]!;
    }
  }
  expect(Object.keys(snippets)).not.toEqual([]);
  const failures = Object.entries(compileSnippets(snippets)).filter(([, errors]) => errors.length);
  expect(Object.fromEntries(failures)).toEqual({});
}, 300_000);

/** As GitHub makes them from the headings. */
const anchorsOf = (page: string) =>
  [...readFileSync(page, 'utf8').matchAll(/^#+ (.+)$/gm)].map(([, heading]) =>
    heading!
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );

const linksOf = (page: string) =>
  [...readFileSync(page, 'utf8').matchAll(/\]\((?!https?:)([^)#\s]*)(?:#([^)]+))?\)/g)].map(
    ([, file, anchor]) => ({ target: file ? path.join(path.dirname(page), file) : page, anchor }),
  );

it('links only to files and headings that exist', () => {
  const broken = pages.flatMap((page) =>
    linksOf(page)
      .filter(
        ({ target, anchor }) =>
          !existsSync(target) || (anchor && !anchorsOf(target).includes(anchor)),
      )
      .map((link) => ({ page, ...link })),
  );
  expect(broken).toEqual([]);
});

it('lists every page in the index', () => {
  const listed = [
    'README.md',
    ...['README.md', 'docs/README.md'].flatMap(linksOf).map(({ target }) => target),
  ];
  expect(pages.filter((page) => !listed.includes(page))).toEqual([]);
});

it('links from a packed page only to files that an installed package has too', () => {
  const { files } = JSON.parse(readFileSync('package.json', 'utf8'));
  const packed = ['README.md', 'LICENSE', 'package.json', ...files];
  const isPacked = (file: string) => packed.some((each) => `${file}/`.startsWith(`${each}/`));
  const dead = pages.filter(isPacked).flatMap((page) =>
    linksOf(page)
      .filter(({ target }) => !isPacked(target))
      .map(({ target }) => ({ page, target })),
  );
  expect(dead).toEqual([]);
});
