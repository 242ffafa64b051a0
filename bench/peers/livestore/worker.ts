import { makeDurableObject, makeWorker } from '@livestore/sync-cf/cf-worker';

export class Room extends makeDurableObject() {}

export default makeWorker({ syncBackendBinding: 'ROOMS' });
