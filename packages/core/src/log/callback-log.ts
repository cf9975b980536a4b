import { FoldedLog } from './folded-log.js';

/** For an application's callbacks that throw, such as an observer. Each shutdown flushes it. */
export const callbackLog = new FoldedLog('AsyncModule');
