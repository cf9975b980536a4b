import { Module } from '@nestjs/common';
import { DashboardModule, type DashboardRequest } from 'nestjs-async/dashboard';
import type { ExportResult } from '../exports/exports.dto.js';

/** A real application would check for an operator's session. */
export function isFromLoopback({ ip = '' }: DashboardRequest): boolean {
  return ip === '::1' || /^(::ffff:)?127\./.test(ip);
}

/** The page shows this much of a task's arguments, or of a batch job's parameters, and no more. */
function formatArguments([first]: readonly unknown[]): string | undefined {
  const { orderId, event, day } = (first ?? {}) as {
    orderId?: number;
    event?: string;
    day?: string;
  };
  if (orderId !== undefined) return event ? `order ${orderId}, ${event}` : `order ${orderId}`;
  return day && `day ${day}`;
}

@Module({
  imports: [
    DashboardModule.forRoot({
      path: '/tasks',
      title: 'Orders API',
      authorize: isFromLoopback,
      formatArguments,
      // Only an export has a result.
      formatResult: (result) => (result as ExportResult).file,
    }),
  ],
})
export class OperatorDashboardModule {}
