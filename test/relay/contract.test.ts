import { relayContract } from '../support/relay-contract.ts';
import { relay } from './worker.ts';

relayContract(relay);
