import type { I18nContext } from 'nestjs-i18n';
import type { Neighbours } from '../container/neighbours.js';
import { logError } from '../log/log-error.js';
import type { ContextPropagator, Contexts } from '../seams/contexts.js';

/** Gives tasks, listeners and stored jobs the caller's `I18nContext`, if the application has one. */
export async function bridgeI18n(
  neighbours: Neighbours,
  contexts: Pick<Contexts, 'add'>,
): Promise<void> {
  if (neighbours.named(/^I18nResolvers$/).length === 0) return;
  const [service] = neighbours.named(/^I18nService$/);
  // From 10.8 on, a context needs this too.
  const [messageFormat] = neighbours.named(/^I18nMessageFormat$/);
  try {
    const { I18nContext: Context } = await import('nestjs-i18n');
    const propagator: ContextPropagator<I18nContext> = {
      name: 'nestjs-i18n',
      // A thread that does not import I18nModule has no use for the language.
      isLocal: true,
      capture: () => Context.current(),
      restore<Result>(context: I18nContext, run: () => Result): Result {
        let result!: Result;
        Context.create(context, () => void (result = run()));
        return result;
      },
      serialize: ({ lang }) => lang,
      deserialize: (lang) =>
        Reflect.construct(Context, [lang, service, messageFormat]) as I18nContext,
    };
    contexts.add(propagator);
  } catch (error) {
    logError("Tasks will not have the caller's language from nestjs-i18n", error);
  }
}
