import { randomUUID } from 'node:crypto';
import { Injectable, Logger, type OnApplicationShutdown } from '@nestjs/common';
import { connect, type AmqpConnectionManager, type ChannelWrapper } from 'amqp-connection-manager';
import type { ConfirmChannel, Message } from 'amqplib';
import { Settings } from '../settings/settings.js';

/**
 * RabbitMQ also confirms a message that reached no queue. It tells of that by returning the message
 * first, which Nest's ClientProxy does not listen for.
 */
@Injectable()
export class RabbitMqQueue implements OnApplicationShutdown {
  private readonly name: string;
  private readonly connection: AmqpConnectionManager;
  private readonly channel: ChannelWrapper;
  private readonly returned = new Set<unknown>();

  constructor(settings: Settings) {
    this.name = settings.AMQP_QUEUE;
    this.connection = connect(settings.AMQP_URL, { reconnectTimeInSeconds: 1 });
    this.channel = this.connection.createChannel({
      json: true,
      publishTimeout: 10_000,
      setup: (channel: ConfirmChannel) => {
        channel.on('return', ({ properties }: Message) => this.returned.add(properties.messageId));
        return channel.assertQueue(this.name, { durable: true });
      },
    });
    this.channel.on('error', ({ message }) => Logger.warn(message, 'RabbitMQ'));
  }

  /** Resolves once the queue has the message on disk. Nest's `@EventPattern` can consume it. */
  async send(pattern: string, data: object): Promise<void> {
    if (!this.connection.isConnected()) throw new Error('RabbitMQ cannot be reached.');
    const messageId = randomUUID();
    const options = { messageId, mandatory: true, persistent: true };
    await this.channel.sendToQueue(this.name, { pattern, data }, options);
    if (this.returned.delete(messageId)) throw new Error(`RabbitMQ has no queue '${this.name}'.`);
  }

  onApplicationShutdown(): Promise<void> {
    return this.connection.close();
  }
}
