import { createMergeableStore } from 'tinybase';
import { createDurableObjectSqlStoragePersister } from 'tinybase/persisters/persister-durable-object-sql-storage';
import {
  getWsServerDurableObjectFetch,
  WsServerDurableObject,
} from 'tinybase/synchronizers/synchronizer-ws-server-durable-object';
import { REQUEST_TIMEOUT_SECONDS } from './settings.ts';

export class Room extends WsServerDurableObject {
  /** The fragmented mode is the one for a store that outgrows a 2 MB row. */
  override createPersister() {
    return createDurableObjectSqlStoragePersister(createMergeableStore(), this.ctx.storage.sql, { mode: 'fragmented' });
  }

  override getRequestTimeoutSeconds(): number {
    return REQUEST_TIMEOUT_SECONDS;
  }
}

export default { fetch: getWsServerDurableObjectFetch('ROOMS') };
