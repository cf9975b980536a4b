import { expect, it } from '@jest/globals';
import { AsyncConfigurationError } from 'nestjs-async';
import { bullmqEngine } from 'nestjs-async/bullmq';
import { createClient } from 'redis';

it.each([
  ['no connection', {}, 'bullmqEngine.connection must be'],
  ['a host as text', { connection: 'localhost' }, 'a redis:// URL'],
  ['a node-redis client', { connection: createClient() }, 'an ioredis client'],
  ["ioredis's prefix", { connection: { keyPrefix: 'app:' } }, 'takes `prefix` instead'],
  ['an empty prefix', { connection: {}, prefix: ' ' }, 'bullmqEngine.prefix'],
  ['an unknown option', { connection: {}, host: 'redis' }, "no option 'host'"],
])('refuses %s', (_, options, message) => {
  expect(() => bullmqEngine(options as never)).toThrow(AsyncConfigurationError);
  expect(() => bullmqEngine(options as never)).toThrow(message);
});
