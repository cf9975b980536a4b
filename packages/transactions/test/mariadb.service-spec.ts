import { describe } from '@jest/globals';
import { useMariaDb } from '@nestjs-async/test-support/databases';
import { MARIADB_ORMS } from '@nestjs-async/test-support/orms';
import { contractSuite, waysOf } from './contract-suite.js';
import { manualSuite } from './manual-suite.js';

const url = useMariaDb();

describe.each(MARIADB_ORMS)('$name', (entry) => {
  describe.each(waysOf(entry))('%s', (way) => contractSuite(entry, url, 'mariadb', way));
  if (entry.isManual) describe('with no callback', () => manualSuite(entry, url, 'mariadb'));
});
