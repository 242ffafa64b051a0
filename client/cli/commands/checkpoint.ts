import type { Command } from 'commander';
import { type Context, define } from '../context.ts';
import { withStore } from '../database.ts';
import { withProgress } from '../progress.ts';
import { credentialsOf, ticketOption } from '../secrets.ts';

export function addCheckpoint(program: Command, context: Context): void {
  const description = 'write a checkpoint now, so that new devices join sooner';
  define(program, 'checkpoint <db>', description, 'tidemark checkpoint app.db').action((path, flags) =>
    withStore(path, flags, async (store) => {
      const checkpoint = await withProgress(context, (call) => store.checkpoint(call));
      context.out.result(checkpoint, () => [`The relay has a checkpoint at ${checkpoint.seq}.`]);
    }),
  );
}

export function addReseed(program: Command, context: Context): void {
  const description = 'put the store back on a relay that lost it, from this file';
  define(program, 'reseed <db>', description, 'TIDEMARK_API_KEY=… tidemark reseed app.db')
    .addOption(ticketOption())
    .action(async (path, flags) => {
      const credentials = await credentialsOf(flags, context);
      await withStore(path, flags, async (replica) => {
        await withProgress(context, (call) => replica.reseed({ ...credentials, ...call }));
        const { relay, store, cursor } = replica.status();
        context.out.result({ relay, store, cursor }, () => [
          `Store ${store} is reseeded from ${path}. The other replicas follow when they sync.`,
          'A device that joined after this file last synced needs a new invite.',
        ]);
      });
    });
}
