import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { HINTS } from '../../protocol/errors.ts';

test('the manual has one row for each error kind', () => {
  const manual = readFileSync(new URL('../../docs/errors.md', import.meta.url), 'utf8');
  const documented = [...manual.matchAll(/^\| `([a-z-]+)` +\|/gm)].map(([, kind]) => kind);
  expect(documented.sort()).toEqual(Object.keys(HINTS).sort());
});
