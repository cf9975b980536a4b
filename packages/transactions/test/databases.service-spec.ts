import { describe } from '@jest/globals';
import { useMariaDb, usePostgres } from '@nestjs-async/test-support/databases';
import { openTypeOrm, POSTGRES_ORMS } from '@nestjs-async/test-support/orms';
import { trackingSuite } from './tracking-suite.js';

describe('PostgreSQL', () => {
  const url = usePostgres();
  describe.each(POSTGRES_ORMS)('$name', ({ open }) => trackingSuite(() => open(url()), 'postgres'));
});

describe('MariaDB', () => {
  const url = useMariaDb();
  describe('TypeORM', () => trackingSuite(() => openTypeOrm(url()), 'mariadb'));
});
