import { loadPeer } from 'nestjs-async/internal';
import type { ClsService } from 'nestjs-cls';

export interface Cls {
  readonly service: ClsService;
  /** `CLS_ID`. */
  readonly idKey: symbol;
}

export async function loadCls(neededBy: string): Promise<Cls> {
  const library = await loadPeer(neededBy, 'nestjs-cls', () => import('nestjs-cls'));
  return { service: library.ClsServiceManager.getClsService(), idKey: library.CLS_ID };
}
