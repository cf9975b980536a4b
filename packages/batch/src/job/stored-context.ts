import type { AsyncRuntime, ContextSnapshot, PortableContext } from 'nestjs-async/extension';
import { logError } from 'nestjs-async/internal';
import { decodeCanonical, encodeCanonical } from 'nestjs-async/internal/codec';

// An execution that resumes by itself has no caller. It gets the part of its launcher's context,
// such as the tenant, that propagators allow to be stored.

export function storeContext({ contexts }: AsyncRuntime, context: ContextSnapshot): string | null {
  try {
    const portable = contexts.serialize(context, 'storage');
    return Object.keys(portable).length > 0 ? encodeCanonical(portable, 'The context') : null;
  } catch (error) {
    // The launch itself has the live context, and most are never interrupted.
    logError('If this batch job resumes by itself, it will have no context', error);
    return null;
  }
}

export function restoreContext({ contexts }: AsyncRuntime, text: string | null): ContextSnapshot {
  return contexts.deserialize(text === null ? {} : (decodeCanonical(text) as PortableContext));
}
