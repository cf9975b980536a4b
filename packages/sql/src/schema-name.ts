import { invalidOption, parseText, type OptionParser } from 'nestjs-async/internal';

export const DEFAULT_SCHEMA_NAME = 'nestjs_async';

/** Folds the name to lower case, as PostgreSQL does. A channel's name must have room for more. */
export const parseSchemaName: OptionParser<string> = (value, label) => {
  const name = parseText(value ?? DEFAULT_SCHEMA_NAME, label)
    .trim()
    .toLowerCase();
  if (!/^[a-z_][a-z\d_]{0,49}$/.test(name)) {
    throw invalidOption(
      label,
      'up to 50 letters, digits and underscores, with no digit first',
      value,
    );
  }
  // Our tables have plain names, such as `migrations`, which the application's may have too.
  if (/^(public|information_schema|pg_.*)$/.test(name)) {
    throw invalidOption(label, `a schema for nestjs-async alone, such as 'billing_async'`, value);
  }
  return name;
};
