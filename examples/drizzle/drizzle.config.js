import { defineConfig } from 'drizzle-kit';

export default defineConfig({
  dialect: 'sqlite',
  schema: './schema.js',
  out: './migrations',
  dbCredentials: { url: process.env.DATABASE ?? 'app.db' },
  // `drizzle-kit push` drops what the schema does not declare, unless it is told not to look.
  tablesFilter: ['!_tidemark_*'],
});
