// Types flow from reader to processor to writer. step-types.spec.ts compiles this file.
import { bulkWriter, chunkStep, csvReader, type ItemReader } from 'nestjs-async/batch';

declare const reader: ItemReader<{ id: number }, number>;
declare function writeTexts(items: string[]): void;
declare function rows(after: number | undefined): AsyncIterable<{ id: number }>;
const name = 'step';

chunkStep({ name, reader, writer: (items, tx) => tx.query('', [items[0]?.id]) });
chunkStep({ name, reader, writer: bulkWriter({ table: 't', columns: ['id'] }) });
chunkStep({ name, reader, processor: ({ id }) => (id ? `${id}` : null), writer: writeTexts });
chunkStep({
  name,
  reader,
  processor: ({ id }) => Promise.resolve(id ? { fee: id } : null),
  writer: (items, tx: { save(fees: number[]): void }) => tx.save(items.map(({ fee }) => fee)),
});
chunkStep({
  name,
  reader,
  processor: ({ id }) => (id ? { fee: id } : null),
  writer: bulkWriter({ table: 't', columns: ['fee'] }),
});
chunkStep({
  name,
  reader: { read: (after?: number) => [{ id: after ?? 0 }], positionOf: (item) => item.id },
  writer: (items) => items.map(({ id }) => id.toFixed()),
});
chunkStep({
  name,
  reader: { read: (after) => rows(after), positionOf: (item) => item.id },
  // @ts-expect-error The items keep their type, though `after` has no annotation.
  writer: (items) => items.map(({ fee }) => void fee),
});
chunkStep({
  name,
  reader: csvReader({ open: () => ['email'], columns: ['email'] }),
  // @ts-expect-error That column was not asked for.
  processor: ({ values }) => (values.name ? null : values),
  writer: bulkWriter({ table: 't', columns: ['email'] }),
});

// @ts-expect-error Nothing turns the items into text.
chunkStep({ name, reader, writer: writeTexts });
// @ts-expect-error The processor gives numbers.
chunkStep({ name, reader, processor: ({ id }) => id, writer: writeTexts });
// @ts-expect-error The items have no such property.
chunkStep({ name, reader, writer: bulkWriter({ table: 't', columns: ['fee'] }) });
