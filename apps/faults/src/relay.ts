import { once } from 'node:events';
import { connect, createServer, type AddressInfo, type Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { cameTrue, type Random } from './support.js';

const SILENCES = 24;
const PATIENCE_MILLIS = 15_000;

const FAILED_STATEMENTS = 0.05;
const REFUSED_LOGINS = 0.3;
/** An internal error, as a busy pooler sends; too many connections; a wrong password; and a code of bad data. */
const FATAL_CODES = ['XX000', '53300', '28P01', '22023'];

/** PostgreSQL's ErrorResponse. */
function fatalError(code: string): Buffer {
  const message = Buffer.from(`E....SFATAL\0VFATAL\0C${code}\0MThe relay has failed.\0\0`);
  message.writeInt32BE(message.length - 1, 1);
  return message;
}

/** Stands between the instances and PostgreSQL, and can silence or fail their connections. */
export class Relay {
  readonly #sockets = new Set<Socket>();
  readonly #server = createServer({ noDelay: true }, (client) => this.#relay(client));
  #trap: { skip: number; spring: (client: Socket) => void } | undefined;
  #failures: { statements: number; logins: number } | undefined;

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

  /** Silences one connection after another, each at a random statement. A hung one was not given up in time. */
  async silenceAtRandom(): Promise<{ silenced: number; hung: number }> {
    const verdicts: Promise<boolean>[] = [];
    while (verdicts.length < SILENCES) {
      const client = await new Promise<Socket>((spring) => {
        this.#trap = { skip: Math.floor(this.random() * 20), spring };
      });
      verdicts.push(cameTrue(() => client.destroyed, PATIENCE_MILLIS));
      await sleep(this.random() * 400);
    }
    const hung = (await Promise.all(verdicts)).filter((wasGivenUp) => !wasGivenUp).length;
    return { silenced: verdicts.length, hung };
  }

  /** For a while, it answers random statements and logins with a FATAL error, and hangs up. */
  async failAtRandom(millis: number): Promise<{ statements: number; logins: number }> {
    const failures = (this.#failures = { statements: 0, logins: 0 });
    await sleep(millis);
    this.#failures = undefined;
    return failures;
  }

  /** Once a connection is silent, neither side hears even of the other's closing. */
  #relay(client: Socket): void {
    const { hostname, port } = new URL(this.target);
    const server = connect({ host: hostname, port: Number(port), noDelay: true });
    let isSilent = false;
    let isLogin = true;
    const strike = (bytes: Buffer): void => {
      // Half of the statements arrive, and only their answer is lost.
      if (this.random() < 0.5) server.write(bytes);
      isSilent = true;
    };
    client.on('data', (bytes) => {
      if (isSilent) return;
      if (this.#failures && this.random() < (isLogin ? REFUSED_LOGINS : FAILED_STATEMENTS)) {
        this.#failures[isLogin ? 'logins' : 'statements']++;
        strike(bytes);
        client.end(fatalError(FATAL_CODES[Math.floor(this.random() * FATAL_CODES.length)]!));
        server.end();
      } else if (this.#trap && this.#trap.skip-- <= 0) {
        strike(bytes);
        this.#trap.spring(client);
        this.#trap = undefined;
      }
      isLogin = false;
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
