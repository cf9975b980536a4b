import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, it } from '@jest/globals';

it('continues the trace in a real thread', async () => {
  const script = fileURLToPath(new URL('traced-application.mjs', import.meta.url));
  const { stdout } = await promisify(execFile)(process.execPath, [script]);
  const { request, inThread, spans } = JSON.parse(stdout);

  expect(spans).toMatchObject([
    { name: 'Renderer.render', traceId: request.traceId, parent: request.spanId },
    { name: 'Renderer.render', error: 'RangeError' },
  ]);
  expect(inThread).toEqual({
    isMainThread: false,
    user: 'ann',
    parent: { traceId: request.traceId, spanId: spans[0].spanId },
  });
});
