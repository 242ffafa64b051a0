// `tidemark/testing`: a real relay for an application's own tests.
export { type LocalRelay, type RelayOptions, startRelay } from './relay/start.ts';
