import { describe } from '@jest/globals';
import { usePostgres } from '@nestjs-async/test-support/databases';
import { POSTGRES_ORMS } from '@nestjs-async/test-support/orms';
import { contractSuite, waysOf } from './contract-suite.js';
import { manualSuite } from './manual-suite.js';

const url = usePostgres();

describe.each(POSTGRES_ORMS)('$name', (entry) => {
  describe.each(waysOf(entry))('%s', (way) => contractSuite(entry, url, 'postgres', way));
  if (entry.isManual) describe('with no callback', () => manualSuite(entry, url, 'postgres'));
});
