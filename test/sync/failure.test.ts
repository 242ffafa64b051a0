import { statfsSync } from 'node:fs';
import { expect, test, vi } from 'vitest';
import { explain } from '../../client/sqlite/failure.ts';

vi.mock('node:fs');

test.each([
  [{ errcode: 4874 }, 0, 'disk-full'],
  [{ code: 'SQLITE_IOERR_SHMSIZE' }, 0, 'disk-full'],
  [{ errcode: 14 }, 0, 'disk-full'],
  [{ errcode: 4874 }, 1000, 'database'],
  [{ errcode: 14 }, 1000, 'read-only'],
])('%o with %i blocks free is %s', (codes, bavail, kind) => {
  vi.mocked(statfsSync).mockReturnValue({ bavail, bsize: 4096, blocks: 2000 });
  expect(explain(Object.assign(new Error('disk I/O error'), codes), 'app.db')).toMatchObject({ kind });
});
