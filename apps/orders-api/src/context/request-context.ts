import { CLS_ID, ClsServiceManager } from 'nestjs-cls';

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

/** Takes up an earlier request's id and user again. */
export function onBehalfOf<Result>(request: RequestContext, work: () => Result): Result {
  const store = { [CLS_ID]: request.requestId, user: request.user };
  return ClsServiceManager.getClsService().runWith(store, work);
}
