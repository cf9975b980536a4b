import { setTimeout as sleep } from 'node:timers/promises';
import { Inject, Injectable } from '@nestjs/common';
import { and, count, gt, lte, max } from 'drizzle-orm';
import { currentTask } from 'nestjs-async';
import { currentJob, Durable } from 'nestjs-async/durable';
import { DRIZZLE } from '../database/database.module.js';
import { orders, type Drizzle } from '../database/schema.js';
import { Files } from '../files/files.js';
import type { Order } from '../orders/order-events.js';
import { Settings } from '../settings/settings.js';
import type { ExportProgress, ExportResult } from './exports.dto.js';

export const EXPORT_QUEUE = 'exports';

const PAGE_SIZE = 1000;
const HEADER = 'id,customer,item,quantity,amount_cents\r\n';

@Injectable()
export class Exporter {
  constructor(
    @Inject(DRIZZLE) private readonly drizzle: Drizzle,
    private readonly files: Files,
    private readonly settings: Settings,
  ) {}

  /** Writes every order so far to a CSV file. */
  @Durable(EXPORT_QUEUE)
  async exportOrders(): Promise<ExportResult | void> {
    const job = currentJob();
    const { signal } = currentTask()!; // A cancel aborts it, whichever instance takes the request.
    const { total, lastId } = await this.extent();
    const lines: string[] = [];
    for (let after = 0; after < lastId; after += PAGE_SIZE) {
      await sleep(this.settings.WORK_MILLIS, undefined, { signal }); // Stands for a heavy query.
      lines.push(...(await this.page(after, Math.min(after + PAGE_SIZE, lastId))).map(csvLine));
      job.setProgress({ done: lines.length, total } satisfies ExportProgress);
    }
    await this.files.save(job.id, Buffer.from(HEADER + lines.join('')));
    return { orders: lines.length, file: `/exports/${job.id}/file` };
  }

  private async extent(): Promise<{ total: number; lastId: number }> {
    const [row] = await this.drizzle.select({ total: count(), last: max(orders.id) }).from(orders);
    return { total: row!.total, lastId: row!.last ?? 0 };
  }

  private page(after: number, upTo: number): Promise<Order[]> {
    const isOnPage = and(gt(orders.id, after), lte(orders.id, upTo));
    return this.drizzle.select().from(orders).where(isOnPage).orderBy(orders.id);
  }
}

function csvLine({ id, customer, item, quantity, amountCents }: Order): string {
  return `${id},${csvText(customer)},${csvText(item)},${quantity},${amountCents}\r\n`;
}

/** The apostrophe keeps a spreadsheet from taking the text for a formula. */
function csvText(text: string): string {
  return `"${text.replace(/^[=+@-]/, "'$&").replaceAll('"', '""')}"`;
}
