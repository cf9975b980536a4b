// A thread that stands between a client and its server, and holds each request for a while.
import { connect, createServer, type AddressInfo } from 'node:net';
import { parentPort, workerData } from 'node:worker_threads';

const { url, millis } = workerData as { url: string; millis: number };
const { hostname, port } = new URL(url);

const proxy = createServer({ noDelay: true }, (client) => {
  const server = connect({ host: hostname, port: Number(port || 5432), noDelay: true });
  client.on('data', (bytes) => setTimeout(() => server.write(bytes), millis));
  client.on('close', () => setTimeout(() => server.end(), millis));
  server.pipe(client);
  for (const socket of [client, server]) socket.on('error', () => {});
});

proxy.listen(0, '127.0.0.1', () => {
  const proxied = new URL(url);
  proxied.host = `127.0.0.1:${(proxy.address() as AddressInfo).port}`;
  parentPort!.postMessage(proxied.href);
});
