import { defineConfig } from 'drizzle-kit';

export default defineConfig({
  dialect: 'sqlite',
  driver: 'durable-sqlite',
  schema: 'durable-objects/schema.ts',
  out: 'migrations/store',
});
