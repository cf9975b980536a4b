import { once } from 'node:events';
import { connect, createServer, type AddressInfo, type Socket } from 'node:net';

/** Stands between an application and a server, so that a test can take the server away. */
export async function proxyTo(serverUrl: string) {
  const { hostname, port } = new URL(serverUrl);
  const sockets = new Set<Socket>();
  const silent = new WeakSet<Socket>();
  let isCut = false;
  let trap:
    | { pattern: RegExp; lose: 'request' | 'answer'; spring: () => void; lastWord?: Buffer }
    | undefined;

  const server = createServer({ noDelay: true }, (client) => {
    if (isCut) return void client.destroy();
    const upstream = connect({ port: Number(port || 5432), host: hostname, noDelay: true });
    client.on('data', (bytes) => {
      if (!trap?.pattern.test(bytes.toString('latin1')) || silent.has(client)) return;
      if (trap.lose === 'answer') upstream.write(bytes);
      silent.add(client).add(upstream);
      if (trap.lastWord) client.end(trap.lastWord, () => upstream.destroy());
      trap.spring();
      trap = undefined;
    });
    for (const [from, to] of [
      [client, upstream],
      [upstream, client],
    ]) {
      sockets.add(from);
      from.on('data', (bytes) => silent.has(from) || to.write(bytes));
      from.on('error', () => {});
      from.on('close', () => (sockets.delete(from), silent.has(from) || to.end()));
    }
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');

  const url = new URL(serverUrl);
  url.host = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  const cut = () => {
    isCut = true;
    sockets.forEach((socket) => socket.destroy());
  };
  return {
    url: url.href,
    cut,
    mend: () => void (isCut = false),
    /** The open connections stay open and pass nothing more, as after a failover. New ones work. */
    silence: () => sockets.forEach((socket) => silent.add(socket)),
    /** Silences the next connection that sends `pattern`, and resolves when that has happened. */
    silenceAt: (pattern: RegExp, lose: 'request' | 'answer' = 'request') =>
      new Promise<void>((spring) => (trap = { pattern, lose, spring })),
    /** Ends the next connection that sends `pattern` with this error of PostgreSQL's. */
    failAt(pattern: RegExp, code: string, severity = 'FATAL') {
      const lastWord = Buffer.from(`E\0\0\0\0S${severity}\0VFATAL\0C${code}\0Mbusy\0\0`);
      lastWord.writeInt32BE(lastWord.length - 1, 1);
      return new Promise<void>((spring) => (trap = { pattern, lose: 'request', spring, lastWord }));
    },
    async close() {
      cut();
      await once(server.close(), 'close');
    },
  };
}

export async function freePort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(server.close(), 'close');
  return port;
}
