/** The column in which a query returns each row's position. */
export const POSITION_COLUMN = 'nestjs_async_position';

export type StoredRow = Record<string, unknown> & { [POSITION_COLUMN]: string };

// A constructor that returns its argument makes a subclass put its private field on that object.
// The row stays a plain object to its user, at a fraction of the cost of an entry in a WeakMap.
class Existing {
  constructor(target: object) {
    return target;
  }
}

class Positioned extends Existing {
  readonly #position: string;

  constructor(row: object, position: string) {
    super(row);
    this.#position = position;
  }

  static of(row: object): string | undefined {
    return #position in row ? row.#position : undefined;
  }
}

/** Copies the rows, with the position moved out of sight. */
export function hidePositions(rows: readonly StoredRow[]): object[] {
  const columns = Object.keys(rows[0] ?? {}).filter((column) => column !== POSITION_COLUMN);
  return rows.map((stored) => {
    const row: Record<string, unknown> = {};
    for (const column of columns) row[column] = stored[column];
    return new Positioned(row, stored[POSITION_COLUMN]);
  });
}

export function positionOf(row: object): string {
  const position = Positioned.of(row);
  if (position !== undefined) return position;
  throw new TypeError(
    'keysetReader knows the positions of its own rows only. Transform them in the processor.',
  );
}
