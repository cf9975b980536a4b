import { Module } from '@nestjs/common';
import { ClientsModule, Transport } from '@nestjs/microservices';
import { Settings } from '../settings/settings.js';
import { BROKER, OrderPublisher } from './order-publisher.js';

@Module({
  imports: [
    ClientsModule.registerAsync([
      {
        name: BROKER,
        inject: [Settings],
        useFactory: (settings: Settings) => ({
          transport: Transport.RMQ,
          options: {
            urls: [settings.AMQP_URL!],
            queue: settings.AMQP_QUEUE,
            // Without both, a restart of the broker loses what it has confirmed.
            queueOptions: { durable: true },
            persistent: true,
          },
        }),
      },
    ]),
  ],
  providers: [OrderPublisher],
})
export class BrokerModule {}
