import { describe } from '@jest/globals';
import { trackTransactionsOf } from 'nestjs-async/transactions';
import { useMariaDb, usePostgres } from '@nestjs-async/test-support/databases';
import { openTypeOrm, POSTGRES_ORMS, type Orm } from '@nestjs-async/test-support/orms';
import { transactionalSuite } from './transactional-suite.js';

const named = (...names: string[]) => POSTGRES_ORMS.filter(({ name }) => names.includes(name));

const tracked = (orm: Orm) => (trackTransactionsOf(orm.client), orm);

describe('@Transactional on PostgreSQL', () => {
  const url = usePostgres();
  describe.each(named('pg', 'TypeORM', 'Prisma', 'Drizzle', 'Knex', 'MikroORM'))(
    '$name',
    ({ open }) => transactionalSuite(() => open(url()), 'postgres'),
  );
  describe.each(named('TypeORM', 'Prisma', 'Drizzle on postgres.js', 'Kysely', 'Sequelize'))(
    '$name, tracked as well',
    ({ open }) => transactionalSuite(() => open(url()).then(tracked), 'postgres'),
  );
});

describe('@Transactional on MariaDB', () => {
  const url = useMariaDb();
  describe('TypeORM', () => transactionalSuite(() => openTypeOrm(url()), 'mariadb'));
});
