import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { json } from 'node:stream/consumers';

interface Call {
  path: string;
  orderId: number;
  event?: string;
  requestId?: string;
  user?: string;
  idempotencyKey?: string;
}

/** An outside gateway that records each call, and answers it as the test says. */
export class TestGateway {
  calls: Call[] = [];
  answer: (call: Call) => number | Promise<number> = () => 200;

  readonly #server = createServer(async (request, response) => {
    const body = await json(request).catch(() => undefined);
    if (!body) return void response.destroy(); // Its sender was killed.
    const call = {
      path: request.url!,
      orderId: (body as Call).orderId,
      event: (body as Call).event,
      requestId: request.headersDistinct['x-request-id']?.[0],
      user: request.headersDistinct['x-user']?.[0],
      idempotencyKey: request.headersDistinct['idempotency-key']?.[0],
    };
    this.calls.push(call);
    const status = await this.answer(call);
    response.writeHead(status, status === 429 ? { 'retry-after': '1' } : {}).end();
  });

  /** @returns the variables that send the application here */
  async start() {
    await once(this.#server.listen(0, '127.0.0.1'), 'listening');
    const url = `http://127.0.0.1:${(this.#server.address() as AddressInfo).port}`;
    return {
      NOTIFY_URL: `${url}/notify`,
      PAYMENT_URL: `${url}/pay`,
      REFUND_URL: `${url}/refund`,
      WEBHOOK_URL: `${url}/webhook`,
      REMINDER_URL: `${url}/remind`,
    };
  }

  get notifications() {
    return this.calls.filter(({ path }) => path === '/notify');
  }

  get payments() {
    return this.calls.filter(({ path }) => path === '/pay');
  }

  get webhooks() {
    return this.calls.filter(({ path }) => path === '/webhook');
  }

  get reminders() {
    return this.calls.filter(({ path }) => path === '/remind');
  }

  reset() {
    this.calls = [];
    this.answer = () => 200;
  }

  close() {
    this.#server.close().closeAllConnections();
  }
}
