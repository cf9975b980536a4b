import { expect, it } from '@jest/globals';
import { boot, createDatabase } from '@nestjs-async/test-support';
import { DurableModule } from 'nestjs-async/durable';

it('names DurableModule for a database that does not exist', async () => {
  const { url, drop } = await createDatabase();
  await drop();
  await expect(boot({ imports: [DurableModule.forRoot({ database: url })] })).rejects.toThrow(
    /^DurableModule cannot connect to its database: .* does not exist/,
  );
});
