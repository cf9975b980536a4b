export { bullmqEngine, type BullmqEngineOptions } from './bullmq-engine.js';
export { RedisUnavailableError } from './redis/connection.js';
