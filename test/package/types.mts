import { DatabaseSync } from 'node:sqlite';
import { create, TidemarkError } from 'tidemark';
import { Admin } from 'tidemark/admin';
import { startRelay } from 'tidemark/testing';

const { url: relay, apiKey } = await startRelay();
const { ticket } = await new Admin({ relay, apiKey }).createTicket({ name: 'user-1' });
const store = await create(new DatabaseSync('app.db'), { relay, ticket, counters: ['stock.qty'] });
export const code: string = await store.invite();

// @ts-expect-error The kinds are a union, so a mistyped one does not compile.
export const isTypo = (error: unknown) => error instanceof TidemarkError && error.kind === 'clock-ahed';
