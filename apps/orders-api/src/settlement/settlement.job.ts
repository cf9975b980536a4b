import { Injectable } from '@nestjs/common';
import { BatchJob, bulkWriter, chunkStep, keysetReader, type Step } from 'nestjs-async/batch';
import { Settings } from '../settings/settings.js';

export const SETTLEMENT = 'settlement';

const FEE_RATE = 0.029;

interface OrderRow {
  id: number;
  amount_cents: number;
}

/** Splits each order of one UTC day into our fee and the seller's payout. */
@Injectable()
@BatchJob(SETTLEMENT)
export class SettlementJob {
  constructor(private readonly settings: Settings) {}

  steps({ day }: { day: string }): Step[] {
    return [
      chunkStep({
        name: 'settle',
        chunkSize: this.settings.SETTLEMENT_CHUNK_SIZE,
        reader: keysetReader<OrderRow>({
          table: 'orders',
          key: 'id',
          columns: ['id', 'amount_cents'],
          where: `placed_at >= $1 AND placed_at < $1::timestamptz + interval '24 hours'`,
          values: [`${day}T00:00:00Z`],
        }),
        processor: ({ id, amount_cents }) => {
          const fee_cents = Math.round(amount_cents * FEE_RATE);
          return { order_id: id, day, fee_cents, payout_cents: amount_cents - fee_cents };
        },
        writer: bulkWriter({
          table: 'settlements',
          columns: ['order_id', 'day', 'fee_cents', 'payout_cents'],
        }),
      }),
    ];
  }
}
