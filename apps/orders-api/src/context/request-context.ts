import { ClsServiceManager } from 'nestjs-cls';

declare module 'nestjs-cls' {
  interface ClsStore {
    user?: string;
  }
}

export interface RequestContext {
  requestId: string;
  user: string;
}

/** The request on whose behalf this code runs, in its handler and in every task that it causes. */
export function currentRequest(): RequestContext | undefined {
  const cls = ClsServiceManager.getClsService();
  const user = cls.get('user');
  return user === undefined ? undefined : { requestId: cls.getId(), user };
}
