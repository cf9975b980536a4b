import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Random } from './support.js';

export interface GatewayCall {
  readonly kind: string;
  /** Each order has a customer of its own. An id could come twice after a crash of the database. */
  readonly customer: string;
  readonly requestId: unknown;
  readonly user: unknown;
  /** It was answered with 200 while its sender was still there. */
  isDelivered: boolean;
}

const CYCLE_MILLIS = 6_000;
const DOWN_MILLIS = 1_200;

/** Stands for the notification and payment services. It flaps, and it records every call. */
export class Gateway {
  readonly calls: GatewayCall[] = [];
  isFlapping = true;
  /** Notifications get no answer while this is set. */
  isStalled = false;
  readonly #server = createServer((request, response) => {
    this.#answer(request, response).catch(() => response.destroy());
  });

  constructor(private readonly random: Random) {}

  /** @returns its URL */
  async start(): Promise<string> {
    await once(this.#server.listen(0, '127.0.0.1'), 'listening');
    return `http://127.0.0.1:${(this.#server.address() as AddressInfo).port}`;
  }

  close(): void {
    this.#server.close().closeAllConnections();
  }

  async #answer(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { customer } = (await json(request)) as { customer: string };
    const call: GatewayCall = {
      kind: request.url!.slice(1),
      customer,
      requestId: request.headers['x-request-id'],
      user: request.headers['x-user'],
      isDelivered: false,
    };
    this.calls.push(call);
    await sleep(100 + this.random() * 200);
    while (this.isStalled && call.kind === 'notify') await sleep(100);

    if (!this.isFlapping || performance.now() % CYCLE_MILLIS > DOWN_MILLIS) {
      call.isDelivered = !request.socket.destroyed;
      response.end();
    } else if (this.random() < 0.5) {
      response.writeHead(503).end();
    } else {
      response.destroy();
    }
  }
}
