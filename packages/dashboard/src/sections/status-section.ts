import { endsWithin } from 'nestjs-async/internal';
import { errorText, type ErrorText } from '../text.js';
import type { Section } from './section.js';

/** A store that is silent for this long is shown as an outage. */
const ANSWER_MILLIS = 4_000;

interface Outage {
  readonly store: string;
  readonly error: Partial<ErrorText>;
}

/** What every page shows at its top. It answers in bounded time, whichever stores are down. */
export function statusSection(sections: readonly Section[]): Section {
  const parts = sections.flatMap(({ status }) => status ?? []);

  async function readPart(part: (typeof parts)[number]): Promise<[string, object] | Outage> {
    const { key, store } = part;
    try {
      const answer = part.read();
      if (await endsWithin(ANSWER_MILLIS, answer)) return [key, await answer];
      return { store, error: { summary: `There was no answer within ${ANSWER_MILLIS / 1000} s.` } };
    } catch (error) {
      return { store, error: errorText(error) };
    }
  }

  return {
    views: {
      async status() {
        const answers = await Promise.all(parts.map(readPart));
        return {
          ...Object.fromEntries(answers.filter((answer) => Array.isArray(answer))),
          outages: answers.filter((answer) => !Array.isArray(answer)),
          now: Date.now(),
        };
      },
    },
  };
}
