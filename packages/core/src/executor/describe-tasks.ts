interface ActiveTask {
  readonly name: string;
  readonly attempt: number;
  /** Its call has been rejected, as after a timeout. */
  readonly isSettled: boolean;
}

const NAME_LIMIT = 10;

/** Such as `2 × Mailer.send, Mailer.send (attempt 3)`. It shows no arguments. */
export function describeTasks(tasks: readonly ActiveTask[]): string {
  return countNames(
    tasks.map(({ name, attempt, isSettled }) => {
      if (isSettled) return `${name} (aborted, but it has not stopped)`;
      return attempt > 1 ? `${name} (attempt ${attempt})` : name;
    }),
  );
}

export function countNames(names: readonly string[]): string {
  const counts = new Map<string, number>();
  for (const name of names) counts.set(name, (counts.get(name) ?? 0) + 1);
  const entries = Array.from(counts, ([name, count]) => (count > 1 ? `${count} × ${name}` : name));
  const others = entries.splice(NAME_LIMIT).length;
  return [...entries, ...(others > 0 ? [`and ${others} others`] : [])].join(', ');
}
