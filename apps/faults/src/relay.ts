import { once } from 'node:events';
import { connect, createServer, type AddressInfo, type Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { cameTrue, type Random } from './support.js';

const SILENCES = 24;
const PATIENCE_MILLIS = 15_000;

/** Stands between the instances and PostgreSQL, and can stop answering on a connection. */
export class Relay {
  silenced = 0;
  /** Silenced connections that their client did not give up in time. */
  hung = 0;
  readonly #sockets = new Set<Socket>();
  readonly #server = createServer({ noDelay: true }, (client) => this.#relay(client));
  #trap: { skip: number; spring: (client: Socket) => void } | undefined;

  constructor(
    private readonly target: string,
    private readonly random: Random,
  ) {}

  /** @returns the URL to use in place of the target's */
  async start(): Promise<string> {
    await once(this.#server.listen(0, '127.0.0.1'), 'listening');
    const url = new URL(this.target);
    url.port = String((this.#server.address() as AddressInfo).port);
    return url.href;
  }

  close(): void {
    this.#server.close();
    for (const socket of this.#sockets) socket.destroy();
  }

  /** Silences one connection after another, each at a random statement. */
  async silenceAtRandom(): Promise<void> {
    const verdicts: Promise<boolean>[] = [];
    while (verdicts.length < SILENCES) {
      const client = await new Promise<Socket>((spring) => {
        this.#trap = { skip: Math.floor(this.random() * 20), spring };
      });
      verdicts.push(cameTrue(() => client.destroyed, PATIENCE_MILLIS));
      await sleep(this.random() * 800);
    }
    this.silenced += verdicts.length;
    this.hung += (await Promise.all(verdicts)).filter((wasGivenUp) => !wasGivenUp).length;
  }

  /** Once a connection is silent, neither side hears even of the other's closing. */
  #relay(client: Socket): void {
    const { hostname, port } = new URL(this.target);
    const server = connect({ host: hostname, port: Number(port), noDelay: true });
    let isSilent = false;
    client.on('data', (bytes) => {
      if (isSilent || !this.#trap || this.#trap.skip-- > 0) return;
      // Half of the statements arrive, and only their answer is lost.
      if (this.random() < 0.5) server.write(bytes);
      isSilent = true;
      this.#trap.spring(client);
      this.#trap = undefined;
    });
    const forward = (from: Socket, to: Socket): void => {
      this.#sockets.add(from);
      from.on('data', (bytes) => isSilent || to.write(bytes));
      from.on('error', () => {});
      from.on('close', () => {
        this.#sockets.delete(from);
        if (!isSilent) to.end();
      });
    };
    forward(client, server);
    forward(server, client);
  }
}
