export { StoreObject } from '../durable-objects/store-object.ts';
export { app as default } from './app.ts';
