import { Injectable } from '@nestjs/common';
import { plainToInstance } from 'class-transformer';
import { BatchJob, bulkWriter, chunkStep, csvReader, CsvRowError } from 'nestjs-async/batch';
import type { CsvRow, Step } from 'nestjs-async/batch';
import type { RequestContext } from '../context/request-context.js';
import { Files } from '../files/files.js';
import { amountOf, NewOrder } from '../orders/orders.dto.js';
import { problemsOf } from '../validation/validators.js';

export const IMPORT = 'import';
export const MAX_BAD_ROWS = 1000;

export interface ImportParams extends RequestContext {
  fileId: string;
  encoding: string;
}

class InvalidOrderError extends Error {
  override readonly name = 'InvalidOrderError';
}

/** Imports orders that were taken and paid for at a till. A bad row is kept for the report. */
@Injectable()
@BatchJob(IMPORT)
export class ImportJob {
  constructor(private readonly files: Files) {}

  steps({ fileId, encoding, requestId, user }: ImportParams): Step[] {
    return [
      chunkStep({
        name: 'import',
        reader: csvReader({
          open: async () => [await this.files.read(fileId)],
          columns: ['customer', 'item', 'quantity'],
          encoding,
        }),
        processor: readOrder,
        writer: bulkWriter<NewOrder>({
          table: 'orders',
          columns: {
            customer: (order) => order.customer,
            item: (order) => order.item,
            quantity: (order) => order.quantity,
            amount_cents: amountOf,
            request_id: () => requestId,
            placed_by: () => user,
            charged_at: () => new Date(),
          },
        }),
        skip: { for: [CsvRowError, InvalidOrderError], keepItem: true, limit: MAX_BAD_ROWS },
      }),
    ];
  }
}

/** A row must pass the same checks as the body of `POST /orders`. */
function readOrder({ values }: CsvRow<keyof NewOrder>): NewOrder {
  const order = plainToInstance(NewOrder, {
    customer: values.customer.trim(),
    item: values.item.trim(),
    quantity: Number(values.quantity),
  });
  const problems = problemsOf(order);
  if (problems) throw new InvalidOrderError(problems);
  return order;
}
