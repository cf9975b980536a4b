import { Module } from '@nestjs/common';
import { ClientsModule, Transport, type KafkaOptions } from '@nestjs/microservices';
import { Settings } from '../settings/settings.js';
import { KAFKA, KafkaPublisher } from './kafka-publisher.js';

@Module({
  imports: [
    ClientsModule.registerAsync([
      {
        name: KAFKA,
        inject: [Settings],
        useFactory: (settings: Settings): KafkaOptions => ({
          transport: Transport.KAFKA,
          options: {
            // The job does the retrying, and holds no worker while it waits.
            client: { brokers: settings.KAFKA_BROKERS!.split(/\s*,\s*/), retry: { retries: 0 } },
            producerOnlyMode: true,
          },
        }),
      },
    ]),
  ],
  providers: [KafkaPublisher],
})
export class KafkaModule {}
