import { quoted } from 'nestjs-async/internal';
import type { Entry } from 'nestjs-async/internal/engine';
import { undoOf, type History } from './history.js';

const NAMES_SHOWN = 20;

/**
 * The changes after which a workflow runs the operation `from` again. All that the body asked for
 * once it had that outcome goes too, since it may depend on it. What it had asked for before stays.
 */
export function rewind(history: History, from: string, id: string): Entry[] {
  const { requests, turns, state } = history;
  if (!requests.has(from)) {
    const known = quoted([...requests.keys()].slice(-NAMES_SHOWN)) || 'none';
    throw new RangeError(`The workflow '${id}' has no step '${from}'. Its last steps: ${known}.`);
  }
  const undone = state.unwinding?.steps.find((step) => history.get(undoOf(step)).startedAt);
  if (undone) {
    throw new Error(
      `The workflow '${id}' cannot go back to '${from}', because the undo of '${undone}' has ` +
        'run. Retry it with no `from` to finish its undos, and start a new workflow.',
    );
  }

  const round = (state.round ?? 0) + 1;
  const askedIn = (name: string): string[] =>
    history.get(name).turn!.asked.map((each) => each.name);
  const asking = turns.findIndex((name) => askedIn(name).includes(from));
  const given = turns.includes(from) ? turns.indexOf(from) : turns.length;
  // If it was asked alone, that turn goes as well, so today's code may ask for something else.
  const isAlone = given === asking + 1 && askedIn(turns[asking]!).length === 1;
  if (!isAlone) {
    const turn = history.get(turns[asking]!).turn!;
    const asked = turn.asked.map((each) => (each.name === from ? { ...each, round } : each));
    history.update(turns[asking]!, { turn: { ...turn, asked } });
  }

  const dropped = turns.slice(isAlone ? asking : given);
  const repeated = [from, ...dropped.flatMap(askedIn)];
  for (const name of dropped) history.update(name, { turn: undefined });
  for (const name of repeated) history.delete(name);
  history.updateState({ round, unwinding: undefined, unfitSince: undefined });
  return history.takeUnsaved();
}
