import { cloudflareTest, readD1Migrations } from '@cloudflare/vitest-pool-workers';
import { defineConfig } from 'vitest/config';

Object.assign(process.env, {
  WRANGLER_SEND_METRICS: 'false',
  WRANGLER_SEND_ERROR_REPORTS: 'false',
  WRANGLER_HIDE_BANNER: 'true',
  CLOUDFLARE_CF_FETCH_ENABLED: 'false',
});

const source = (entry: string) => `${import.meta.dirname}/client/${entry}.ts`;
const timeouts = { testTimeout: 60_000, hookTimeout: 60_000 };

export default defineConfig({
  test: {
    // The relay logs every request, which is worth reading only when a test fails.
    silent: 'passed-only',
    // Tests spend much of their time waiting for the relay, so no core needs to be kept free.
    maxWorkers: '100%',
    projects: [
      {
        plugins: [
          cloudflareTest(async () => ({
            wrangler: { configPath: 'wrangler.toml' },
            miniflare: {
              bindings: {
                TIDEMARK_ADMIN_KEY: 'the-admin-key-of-the-tests',
                LOCAL: 'true',
                RETENTION_DAYS: 0,
                MIGRATIONS: await readD1Migrations('migrations/directory'),
              },
            },
          })),
        ],
        test: { name: 'relay', include: ['test/relay/**/*.test.ts'], setupFiles: ['test/relay/setup.ts'], ...timeouts },
      },
      {
        // The examples import the package by its name, and get its source.
        resolve: { alias: { 'tidemark/testing': source('testing'), tidemark: source('index') } },
        test: {
          name: 'client',
          include: ['test/**/*.test.ts', 'examples/**/*.test.js'],
          exclude: ['test/relay/**'],
          ...timeouts,
        },
      },
    ],
  },
});
