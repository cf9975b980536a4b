// Writes each hour of one local day into a date column. One of them is midnight in UTC.
import { bulkWriter } from 'nestjs-async/batch';
import { openDatabase } from 'nestjs-async/internal/sql';
import { trackTransaction } from 'nestjs-async/transactions';

const database = await openDatabase(process.argv[2], 'Test');
await database.query('CREATE TABLE days (day date)');
const write = bulkWriter({
  table: 'days',
  columns: { day: (hour) => new Date(2024, 0, 15, hour) },
});
await trackTransaction(
  (run) => database.transaction(run),
  () => write([...Array(24).keys()]),
);
await database.close();
