/** Makes one name, exactly as it is spelt, safe to write into a statement. */
export function quoteIdentifier(name: string): string {
  if (name === '' || name.includes('\0')) {
    throw new TypeError(`${JSON.stringify(name)} cannot be an SQL identifier.`);
  }
  return `"${name.replaceAll('"', '""')}"`;
}
