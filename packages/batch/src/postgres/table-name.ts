import { parseText } from 'nestjs-async/internal';
import { quoteIdentifier } from 'nestjs-async/internal/sql';

/** Quotes `orders` or `billing.orders`. With a `schema`, a dot is part of the table's name. */
export function quoteTable(table: unknown, schema: string | undefined, label: string): string {
  const name = parseText(table, `${label}.table`);
  return (schema ? [schema, name] : name.split('.')).map(quoteIdentifier).join('.');
}
