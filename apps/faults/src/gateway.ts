import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Random } from './support.js';
import { SLOW_SELLER } from './traffic.js';

interface Body {
  /** Each order has a customer of its own. An id could come twice after a crash of the database. */
  readonly customer: string;
  /** It names the seller. */
  readonly item: string;
  /** Only a webhook has these. */
  readonly event?: string;
  readonly sentAt?: string;
}

export interface GatewayCall extends Body {
  readonly kind:
    'notify' | 'pay' | 'webhook' | 'receipt' | 'invoice' | 'shipment' | 'label' | 'step';
  /** The number of the instance. */
  readonly sender: number;
  readonly requestId: unknown;
  readonly user: unknown;
  readonly jobId: unknown;
  /** By `performance.now()`. A call ends when it is answered, or when its sender hangs up. */
  readonly arrivedAt: number;
  endedAt: number;
  /** It was answered with 200 while its sender was still there. */
  isDelivered: boolean;
}

const CYCLE_MILLIS = 6_000;
const DOWN_MILLIS = 1_200;
/** Longer than a worker's lease, so that only its heartbeats let it keep the job. */
export const LONG_PAYMENT_MILLIS = 12_000;

/** The demo's own calls, which carry their request's context. Only these fail. */
export const DEMO_CALLS: readonly GatewayCall['kind'][] = ['notify', 'pay', 'webhook'];

/** Stands for every outside service. It flaps, and it records every call. */
export class Gateway {
  readonly calls: GatewayCall[] = [];
  /** While it is set, calls fail for a fifth of the time, and one payment in 200 takes long. */
  isFlapping = true;
  /** A call gets no answer for as long as this accepts it. */
  holds: ((call: GatewayCall) => boolean) | undefined;
  #payments = 0;
  readonly #server = createServer((request, response) => {
    this.#answer(request, response).catch(() => response.destroy());
  });

  constructor(private readonly random: Random) {}

  async start(): Promise<void> {
    await once(this.#server.listen(0, '127.0.0.1'), 'listening');
  }

  /** The variables that send an instance's calls here, under its number. */
  environmentOf(sender: number): NodeJS.ProcessEnv {
    const url = `http://127.0.0.1:${(this.#server.address() as AddressInfo).port}/${sender}`;
    return {
      NOTIFY_URL: `${url}/notify`,
      PAYMENT_URL: `${url}/pay`,
      WEBHOOK_URL: `${url}/webhook`,
      GATEWAY_TIMEOUT_MILLIS: String(2 * LONG_PAYMENT_MILLIS),
    };
  }

  /** Those that have had no answer yet. */
  openCalls(kind: GatewayCall['kind']): GatewayCall[] {
    return this.calls.filter((call) => call.kind === kind && call.endedAt === Infinity);
  }

  close(): void {
    this.holds = undefined;
    this.#server.close().closeAllConnections();
  }

  async #answer(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const [, sender, kind] = request.url!.split('/');
    const call: GatewayCall = {
      ...((await json(request)) as Body),
      kind: kind as GatewayCall['kind'],
      sender: Number(sender),
      requestId: request.headers['x-request-id'],
      user: request.headers['x-user'],
      jobId: request.headers['idempotency-key'],
      arrivedAt: performance.now(),
      endedAt: Infinity,
      isDelivered: false,
    };
    this.calls.push(call);
    const end = (): number => (call.endedAt = Math.min(call.endedAt, performance.now()));
    response.once('close', end);
    const mayFail = DEMO_CALLS.includes(call.kind);
    if (mayFail) await sleep(this.#latencyOf(call));
    while (this.holds?.(call)) await sleep(100);

    end();
    if (!mayFail || !this.isFlapping || performance.now() % CYCLE_MILLIS > DOWN_MILLIS) {
      call.isDelivered = !request.socket.destroyed;
      response.end();
    } else if (this.random() < 0.5) {
      response.writeHead(503).end();
    } else {
      response.destroy();
    }
  }

  #latencyOf({ kind, item }: GatewayCall): number {
    if (kind === 'pay' && this.#payments++ % 200 === 0 && this.isFlapping) {
      return LONG_PAYMENT_MILLIS;
    }
    return kind === 'webhook' && item === SLOW_SELLER ? 700 : 100 + this.random() * 200;
  }
}
