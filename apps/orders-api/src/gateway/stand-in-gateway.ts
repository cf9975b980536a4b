import { once } from 'node:events';
import { createServer, type IncomingMessage } from 'node:http';
import type { AddressInfo } from 'node:net';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { Injectable, type OnApplicationShutdown, type OnModuleInit } from '@nestjs/common';
import { GatewayBehaviour, type GatewayCall } from './gateway.dto.js';

const CALLS_KEPT = 200;

/**
 * Plays a slow outside service. It has a server of its own because shutdown may turn requests
 * away from the application's while tasks still have calls to make.
 */
@Injectable()
export class StandInGateway implements OnModuleInit, OnApplicationShutdown {
  behaviour = new GatewayBehaviour();
  /** The latest calls, oldest first. */
  readonly calls: GatewayCall[] = [];

  private readonly server = createServer((request, response) => {
    void this.answer(request)
      .catch(() => 400)
      .then((status) => response.writeHead(status).end());
  });

  get url(): string {
    return `http://127.0.0.1:${(this.server.address() as AddressInfo).port}`;
  }

  async onModuleInit(): Promise<void> {
    await once(this.server.listen(0, '127.0.0.1'), 'listening');
  }

  onApplicationShutdown(): void {
    this.server.close().closeAllConnections();
  }

  private async answer(request: IncomingMessage): Promise<number> {
    const body = await json(request);
    await sleep(this.behaviour.latencyMillis, undefined, { ref: false });
    const status = this.statusFor(request.url);
    const header = (name: string): string | undefined => request.headersDistinct[name]?.[0];
    this.calls.push({
      path: request.url,
      requestId: header('x-request-id'),
      user: header('x-user'),
      idempotencyKey: header('idempotency-key'),
      body,
      status,
    });
    if (this.calls.length > CALLS_KEPT) this.calls.shift();
    return status;
  }

  private statusFor(path: string | undefined): number {
    if (Math.random() < this.behaviour.failureRate) return 503;
    return path === '/payments' && Math.random() < this.behaviour.declineRate ? 402 : 200;
  }
}
