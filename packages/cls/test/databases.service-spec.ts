import { describe } from '@jest/globals';
import { useMariaDb, usePostgres } from '@nestjs-async/test-support/databases';
import { MARIADB_ORMS, POSTGRES_ORMS } from '@nestjs-async/test-support/orms';
import { transactionalSuite } from './transactional-suite.js';

describe('@Transactional on PostgreSQL', () => {
  const url = usePostgres();
  describe.each(POSTGRES_ORMS)('$name', ({ open }) =>
    transactionalSuite(() => open(url()), 'postgres'),
  );
});

describe('@Transactional on MariaDB', () => {
  const url = useMariaDb();
  describe.each(MARIADB_ORMS)('$name', ({ open }) =>
    transactionalSuite(() => open(url()), 'mariadb'),
  );
});
