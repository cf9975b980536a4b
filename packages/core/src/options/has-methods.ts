export function hasMethods(value: unknown, ...names: string[]): boolean {
  const members = value as Record<string, unknown> | null | undefined;
  return names.every((name) => typeof members?.[name] === 'function');
}
