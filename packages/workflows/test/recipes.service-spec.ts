import { afterAll, beforeAll, describe, expect, it, jest } from '@jest/globals';
import { drizzle } from 'drizzle-orm/node-postgres';
import pg from 'pg';
import { BatchModule } from 'nestjs-async/batch';
import { DurableJobs, DurableModule } from 'nestjs-async/durable';
import { clearDurableJobs, runDurableJobs, skipBackoff } from 'nestjs-async/testing';
import { trackTransactionsOf } from 'nestjs-async/transactions';
import { boot, createDatabase } from '@nestjs-async/test-support';
import { loadExample } from '@nestjs-async/test-support/load-example';

let database, pool;

beforeAll(async () => {
  database = await createDatabase();
  pool = new pg.Pool({ connectionString: database.url }).on('error', () => {});
  await pool.query(`CREATE TABLE orders (id int PRIMARY KEY, status text, day text, cents int);
    CREATE TABLE fees (order_id int PRIMARY KEY, fee int)`);
});
afterAll(() => pool.end().then(() => database.drop()));

async function start(providers, { classes = [], imports = [] } = {}) {
  await pool.query('DELETE FROM orders');
  const durable = DurableModule.forRoot({ database: database.url, classes, workers: false });
  const { app } = await boot({ imports: [durable, ...imports], providers });
  await clearDurableJobs(app);
  skipBackoff(app);
  const run = (advance?) => runDurableJobs(app, { advance, timeout: '50s' });
  return { app, run, jobs: app.get(DurableJobs) };
}

it('onboards one user who verifies, and one who does not', async () => {
  const sent = [];
  const sendMail = async (user, template) => void sent.push(`${user} ${template}`);
  const { Mail, Onboarding, Verified } = await loadExample(
    'docs/workflows/workflows.md',
    'Workflows',
    {
      sendMail,
    },
  );
  const { app, run } = await start([Mail, Onboarding], { classes: [Verified] });
  const onboarding = app.get(Onboarding);
  await Promise.all([onboarding.run(1), onboarding.run(2)]);
  await run('1d');
  await onboarding.verify(1);
  await run('10d');
  expect(sent.sort()).toEqual(['1 tips', '1 welcome', '2 reminder', '2 welcome']);
});

describe('the checkout recipe', () => {
  async function startCheckout() {
    const [charge, refund, ship] = [1, 2, 3].map(() => jest.fn(async () => {}));
    const db = trackTransactionsOf(drizzle(pool));
    const declared = { db, gateway: { charge, refund }, warehouse: { ship } };
    const example = await loadExample(
      'docs/workflows/checkout.md',
      'Recipe: a checkout with compensation',
      declared,
    );
    const { app, run, jobs } = await start([example.Checkout, example.OrderSteps]);
    const outcome = async () => {
      await run();
      const { rows } = await pool.query('SELECT status FROM orders');
      const [charges, shipments, refunds] = [charge, ship, refund].map(
        ({ mock }) => mock.calls.length,
      );
      return { status: rows[0]?.status, charges, shipments, refunds };
    };
    return { example, checkout: app.get(example.Checkout), charge, refund, ship, outcome, jobs };
  }

  it('ships once, also if it is started twice', async () => {
    const { checkout, outcome } = await startCheckout();
    await checkout.place(1);
    await checkout.run(1);
    expect(await outcome()).toEqual({ status: 'shipped', charges: 1, shipments: 1, refunds: 0 });
  });

  it('ships nothing for a declined card', async () => {
    const { example, checkout, charge, outcome } = await startCheckout();
    charge.mockRejectedValue(new example.CardDeclined());
    await checkout.place(1);
    expect(await outcome()).toEqual({ status: 'declined', charges: 1, shipments: 0, refunds: 0 });
  });

  it('refunds, with retries, when the stock is gone', async () => {
    const { example, checkout, ship, refund, outcome } = await startCheckout();
    ship.mockRejectedValue(new example.OutOfStock());
    refund.mockRejectedValueOnce(new Error('The gateway is down.'));
    await checkout.place(1);
    expect(await outcome()).toEqual({ status: 'refunded', charges: 1, shipments: 1, refunds: 2 });
  });

  it('refunds nothing after an outage, and goes on when the dead letter is retried', async () => {
    const { checkout, ship, outcome, jobs } = await startCheckout();
    ship.mockRejectedValue(new Error('The warehouse is down.'));
    await checkout.place(1);
    await expect(outcome()).rejects.toThrow('The warehouse is down.');
    expect(await outcome()).toEqual({ status: 'paid', charges: 1, shipments: 8, refunds: 0 });

    ship.mockResolvedValue();
    await jobs.retryAll();
    expect(await outcome()).toEqual({ status: 'shipped', charges: 1, shipments: 9, refunds: 0 });
  });
});

it('bills each customer, and tells of one that has failed', async () => {
  const tellFinance = jest.fn(async () => {});
  const { Billing, Invoices } = await loadExample(
    'docs/workflows/workflow-joins.md',
    'Recipe: a billing run',
    {
      customerIds: async function* () {
        for (let id = 1; id <= 100; id++) yield id;
      },
      sendInvoice: (id) =>
        id === 13 ? Promise.reject(new Error('No address.')) : Promise.resolve(),
      tellFinance,
    },
  );
  const { app, run } = await start([Billing, Invoices]);
  await app.get(Billing).run('2026-01');
  await expect(run()).rejects.toThrow('No address.');
  const totals = { total: 100, completed: 99, recovered: 0, dead: 1, cancelled: 0 };
  expect(tellFinance.mock.calls).toEqual([['2026-01', totals]]);
});

it('splits a batch job into parts that write each row once', async () => {
  const heading = 'Recipe: a batch job on many processes';
  const highestOrderId = async () => 300_000;
  const { Fees, FeesJob } = await loadExample('docs/workflows/workflow-joins.md', heading, {
    highestOrderId,
  });
  const imports = [BatchModule.forRoot({ database: database.url })];
  const { app, run, jobs } = await start([Fees, FeesJob], { imports });
  await pool.query(
    "INSERT INTO orders SELECT id, '', 'mon', 1000 FROM generate_series(0, 300000, 500) id",
  );
  await app.get(Fees).run('mon');
  await run();

  expect((await pool.query('SELECT count(*)::int, sum(fee)::int FROM fees')).rows).toEqual([
    { count: 601, sum: 601 * 29 },
  ]);
  const { items } = await jobs.list({ name: 'Fees.run' });
  expect(items).toMatchObject([{ state: 'completed', children: { total: 4, completed: 4 } }]);
});
