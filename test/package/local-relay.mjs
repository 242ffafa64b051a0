import { startRelay } from 'tidemark/testing';

const relay = await startRelay();
console.log((await fetch(`${relay.url}/health`)).status);
await relay.close();
