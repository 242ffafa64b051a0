// The child's half of actor.ts.
import type { Answer, Call } from './actor.ts';

// The commands that an actor runs start as a user's would.
delete process.env.NODE_COMPILE_CACHE;
const loaded = import(process.argv[2]);
const answer = (message: Answer) => process.connected && process.send?.(message);

process.on('message', async ({ id, method, args }: Call) => {
  try {
    answer({ id, value: await (await loaded)[method](...args) });
  } catch (error) {
    answer({ id, error: error instanceof Error ? error.message : String(error) });
  }
});

process.on('disconnect', () => process.exit());
