import { Module } from '@nestjs/common';
import { instanceObserver } from 'nestjs-async/internal';
import { trackIfOrm } from './track-transactions-of.js';

/**
 * Tracks every provider that is a supported ORM. `DurableModule` and `TransactionalEventsModule`
 * import it, so only an application with neither has a reason to.
 */
@Module({ providers: [instanceObserver(trackIfOrm)] })
export class TransactionTrackingModule {}
