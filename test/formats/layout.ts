// One folder of fixtures for each release's formats. A folder that has been released is never made again.
// `0.1.0-migrated` is what release 0.1.0 stores for the script that made `0.2.0`.
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { fileURLToPath } from 'node:url';
import { gunzipSync, gzipSync } from 'node:zlib';

export const FIXTURES = fileURLToPath(new URL('fixtures', import.meta.url));

/** The replicas know the relay by this address, where nothing listens. {@link via} takes their requests elsewhere. */
export const RELAY = 'http://127.0.0.1:1';
export const via = (relay) => (url, init) => fetch(url.replace(RELAY, relay.url), init);

export function filesIn(folder) {
  return readdirSync(folder, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => join(entry.parentPath, entry.name));
}

function copy(from, to, rename, convert) {
  for (const file of filesIn(from)) {
    const target = join(to, rename(relative(from, file)));
    mkdirSync(dirname(target), { recursive: true });
    writeFileSync(target, convert(readFileSync(file)));
  }
}

export const pack = (from, to) => copy(from, to, (name) => `${name}.gz`, gzipSync);
export const unpack = (from, to) => copy(from, to, (name) => name.replace(/\.gz$/, ''), gunzipSync);
