import { actionStep, chunkStep, keysetReader } from 'nestjs-async/batch';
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
