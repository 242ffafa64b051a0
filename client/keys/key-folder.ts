// The folder of this machine's secrets. A file is written once and never changed, so processes share it with no lock.
//
//   <store id>/<device id>.json   a device's secret, and the first hash of its store
//   pending/<hash>.json           the secret of a create or join that has not finished, or of a recovery code not yet shown
import { randomUUID } from 'node:crypto';
import { readdirSync, readFileSync, rmSync } from 'node:fs';
import { link, mkdir, open, readFile, rename, rm, writeFile } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import envPaths from 'env-paths';
import { TidemarkError } from '../../protocol/errors.ts';
import { HASH_PATTERN, ID_PATTERN, STORE_ID_PATTERN } from '../../protocol/ids.ts';
import { sha256 } from '../../protocol/signing.ts';

const VERSION = 1;

export interface DeviceKeys {
  readonly secret: string;
  readonly genesisHash: string;
}

/** Only a create has `genesis`. It and its recovery code have `storeId`. */
export interface Attempt {
  readonly secret: string;
  readonly storeId?: string;
  readonly genesis?: string;
}

const codeOf = (error: unknown) => (error as NodeJS.ErrnoException).code;

function quietly<T>(work: () => T): T | undefined {
  try {
    return work();
  } catch {
    return undefined;
  }
}

export const defaultKeyFolder = (): string => process.env.TIDEMARK_HOME || envPaths('tidemark', { suffix: '' }).data;

async function syncFolder(path: string): Promise<void> {
  // Windows can't open a folder, and journals its entries by itself.
  if (process.platform === 'win32') return;
  const folder = await open(path, 'r');
  await folder.sync().finally(() => folder.close());
}

/** The file appears whole or not at all, and one that is there already stays. */
async function writeOnce(path: string, value: object): Promise<void> {
  const draft = `${path}.${randomUUID()}.tmp`;
  try {
    const firstMade = await mkdir(dirname(path), { recursive: true, mode: 0o700 });
    await writeFile(draft, `${JSON.stringify({ version: VERSION, ...value })}\n`, { mode: 0o600, flush: true });
    // Unlike a rename, a link never replaces a file. Some file systems have no links.
    await link(draft, path).catch((error) => (codeOf(error) === 'EEXIST' ? undefined : rename(draft, path)));
    await rm(draft, { force: true });
    const top = dirname(firstMade ?? path);
    for (let folder = path; folder.length > top.length; ) {
      folder = dirname(folder);
      await syncFolder(folder);
    }
  } catch (cause) {
    const code = codeOf(cause);
    const kind = code === 'ENOSPC' || code === 'EDQUOT' ? 'disk-full' : 'key-file';
    throw new TidemarkError(kind, `The key file ${path} can't be written (${code}).`, { cause });
  }
}

async function read<T>(path: string, hexFields: (keyof T & string)[]): Promise<T | undefined> {
  let value: Record<string, unknown> | null;
  try {
    value = JSON.parse(await readFile(path, 'utf8'));
  } catch (error) {
    const code = codeOf(error);
    if (code === 'ENOENT') return undefined;
    // The parser's error quotes the file, so it is not passed on.
    throw new TidemarkError('key-file', `The key file ${path} ${code ? `can't be read (${code})` : 'is damaged'}.`);
  }
  if (typeof value?.version === 'number' && value.version > VERSION) {
    throw new TidemarkError('newer-format', `The key file ${path} was written by a newer release.`);
  }
  const isHex = (field: unknown) => typeof field === 'string' && HASH_PATTERN.test(field);
  if (value?.version !== VERSION || !hexFields.every((field) => isHex(value[field]))) {
    throw new TidemarkError('key-file', `The key file ${path} is damaged.`);
  }
  return value as T;
}

export class KeyFolder {
  readonly #path: string;

  constructor(path = defaultKeyFolder()) {
    this.#path = resolve(path);
  }

  async device(storeId: string, deviceId: string): Promise<DeviceKeys> {
    const keys = await read<DeviceKeys>(this.#devicePath(storeId, deviceId), ['secret', 'genesisHash']);
    if (!keys) throw new TidemarkError('no-keys', `${this.#path} does not hold the keys of device ${deviceId}.`);
    return keys;
  }

  saveDevice(storeId: string, deviceId: string, keys: DeviceKeys): Promise<void> {
    return writeOnce(this.#devicePath(storeId, deviceId), keys);
  }

  removeDevice(storeId: string, deviceId: string): Promise<void> {
    return rm(this.#devicePath(storeId, deviceId), { force: true });
  }

  /** What an earlier run with the same `intent` left unfinished. */
  attempt(intent: string): Promise<Attempt | undefined> {
    return read<Attempt>(this.#attemptPath(intent), ['secret']);
  }

  /** Returns the attempt that counts, which is another process's if that came first. */
  async beginAttempt(intent: string, attempt: Attempt): Promise<Attempt> {
    await writeOnce(this.#attemptPath(intent), attempt);
    return (await this.attempt(intent)) ?? attempt;
  }

  endAttempt(intent: string): Promise<void> {
    return rm(this.#attemptPath(intent), { force: true });
  }

  /** It can run as the process exits, and does not fail: what it leaves is handed over once more. */
  endAttemptNow(intent: string): void {
    quietly(() => rmSync(this.#attemptPath(intent)));
  }

  /**
   * Ends the attempts that made a store, whatever their intents. It is synchronous, so that it can run as the process
   * exits, and does not fail: what it leaves is found, and ended, by the next `create`.
   */
  endCreation(storeId: string): void {
    const pending = join(this.#path, 'pending');
    for (const name of quietly(() => readdirSync(pending)) ?? []) {
      const path = join(pending, name);
      quietly(() => JSON.parse(readFileSync(path, 'utf8')).storeId === storeId && rmSync(path));
    }
  }

  #devicePath(storeId: string, deviceId: string): string {
    // The ids come from a database file, which must not be able to name a path.
    if (!STORE_ID_PATTERN.test(storeId) || !ID_PATTERN.test(deviceId)) {
      throw new TidemarkError('no-keys', 'The id of the store or of the device is damaged.');
    }
    return join(this.#path, storeId, `${deviceId}.json`);
  }

  #attemptPath(intent: string): string {
    return join(this.#path, 'pending', `${sha256('tidemark attempt ', intent).slice(0, 32)}.json`);
  }
}
