import {
  actionStep,
  bulkWriter,
  chunkStep,
  csvReader,
  CsvRowError,
  keysetReader,
} from 'nestjs-async/batch';
import { BadRow, insert } from './support.js';

/** The job whose state is in stored-v1.sql and stored-v2.sql. It crashed there after two chunks. */
export function storedJobSteps() {
  return [
    actionStep({ name: 'prepare', action: (tx) => insert([0], tx) }),
    chunkStep({
      name: 'copy',
      chunkSize: 3,
      reader: keysetReader<{ id: number }>({ table: 'input', key: 'at' }),
      processor({ id }) {
        if (id === 2) throw new BadRow('two', { cause: new RangeError('even') });
        return id === 3 ? null : id;
      },
      writer: insert,
      skip: { for: [BadRow], keepItem: true },
    }),
  ];
}

export const STORED_FILE = 'id\n1\n8,too long\n1\n2\n3\n4\n5\n6\n7\n';

/**
 * The job whose state is in stored-v3.sql. It failed there with a skip limit of 0, was launched
 * again, and crashed after two chunks.
 */
export function storedImportSteps({ file = STORED_FILE, limit = 1 } = {}) {
  return [
    chunkStep({
      name: 'import',
      chunkSize: 3,
      reader: csvReader({ open: () => [file], columns: ['id'] }),
      processor: ({ values }) => values,
      writer: bulkWriter({ table: 'output', columns: ['id'], onConflict: 'ignore' }),
      skip: { for: [CsvRowError], limit },
    }),
  ];
}
