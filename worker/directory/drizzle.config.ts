import { defineConfig } from 'drizzle-kit';

export default defineConfig({ dialect: 'sqlite', schema: 'worker/directory/schema.ts', out: 'migrations/directory' });
