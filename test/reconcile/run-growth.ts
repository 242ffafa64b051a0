// npm run growth -- [--operations N] [--rows N] [--workload updates|pairs]
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { startRelay } from '../../client/testing.ts';
import { churn, WORKLOADS } from './growth.ts';

/** The relay compacts by alarm. */
const ALARM_MS = 15_000;

const { values } = parseArgs({
  options: {
    operations: { type: 'string', default: '1000000' },
    rows: { type: 'string', default: '1000' },
    workload: { type: 'string', multiple: true, default: Object.keys(WORKLOADS) },
  },
});
const sizes = { operations: Number(values.operations), rows: Number(values.rows) };
const folder = mkdtempSync(join(tmpdir(), 'tidemark-growth-'));
const relay = await startRelay({ vars: { RETENTION_DAYS: 0 } });
try {
  for (const workload of values.workload) {
    const { relayBytes, close, ...figures } = await churn(relay, folder, workload, sizes);
    await sleep(ALARM_MS);
    console.log(JSON.stringify({ workload, ...sizes, relayBytes: await relayBytes(), ...figures }));
    await close();
    if (figures.differences.some(Boolean)) process.exitCode = 1;
  }
} finally {
  await relay.close();
  rmSync(folder, { recursive: true });
}
