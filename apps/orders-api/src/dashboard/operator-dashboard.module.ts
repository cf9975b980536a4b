import { Module } from '@nestjs/common';
import { DashboardModule, type DashboardRequest } from 'nestjs-async/dashboard';

/** A real application would check for an operator's session. */
export function isFromLoopback({ ip = '' }: DashboardRequest): boolean {
  return ip === '::1' || /^(::ffff:)?127\./.test(ip);
}

@Module({
  imports: [
    DashboardModule.forRoot({ path: '/tasks', title: 'Orders API', authorize: isFromLoopback }),
  ],
})
export class OperatorDashboardModule {}
