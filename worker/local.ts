// The Worker as `tidemark relay` runs it. No deploy step comes before it there, so it migrates D1 by itself, and
// answers nothing, not even /health, until that is done.
import { TidemarkError } from '../protocol/errors.ts';
import { app } from './app.ts';
import type { Env } from './env.ts';

export { StoreObject } from '../durable-objects/store-object.ts';

type LocalEnv = Env & { MIGRATIONS: { name: string; statements: string[] }[] };

async function migrate({ DIRECTORY: db, MIGRATIONS }: LocalEnv): Promise<void> {
  const [, applied] = await db.batch<{ name: string }>([
    db.prepare('CREATE TABLE IF NOT EXISTS d1_migrations (name TEXT PRIMARY KEY)'),
    db.prepare('SELECT name FROM d1_migrations'),
  ]);
  const names = applied.results.map(({ name }) => name);
  if (names.some((name) => !MIGRATIONS.some((known) => known.name === name))) {
    throw new TidemarkError('newer-format', 'its data was written by a newer release of Tidemark');
  }
  const record = db.prepare('INSERT INTO d1_migrations (name) VALUES (?)');
  const batch = MIGRATIONS.filter(({ name }) => !names.includes(name)).flatMap(({ name, statements }) => [
    record.bind(name),
    ...statements.map((statement) => db.prepare(statement)),
  ]);
  if (batch.length > 0) await db.batch(batch);
}

let isMigrated = false;

export default {
  async fetch(request, env, ctx) {
    if (!isMigrated) {
      try {
        // Of requests that race here, one applies the batch. The others fail, and then find nothing left to do.
        await migrate(env).catch(() => migrate(env));
        isMigrated = true;
      } catch (error) {
        return new Response(error instanceof Error ? error.message : String(error), { status: 503 });
      }
    }
    return app.fetch(request, env, ctx);
  },
} satisfies ExportedHandler<LocalEnv>;
