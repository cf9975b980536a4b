import 'reflect-metadata';
import { describe, expect, it } from '@jest/globals';
import { readSettings } from './settings.js';

describe('readSettings', () => {
  it('takes values as people type them, and a blank one as unset', () => {
    expect(readSettings({ PORT: ' 0 ', LOG_LEVEL: 'WARN', NOTIFY_URL: '' })).toMatchObject({
      PORT: 0,
      LOG_LEVEL: 'warn',
      NOTIFY_URL: undefined,
      WORK_MILLIS: 90,
    });
  });

  it.each([
    ['PORT', 'eighty'],
    ['NOTIFY_URL', 'localhost:4000'],
    ['DATABASE_URL', 'mysql://localhost/orders'],
  ])('names %s when it is %s', (name, value) => {
    expect(() => readSettings({ [name]: value })).toThrow(name);
  });
});
