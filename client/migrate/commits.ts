/**
 * `PRAGMA data_version` tells that another connection has committed, and a tool on its own connection is one. The WAL
 * tells how often. SQLite holds no lock on that file, so it is safe to open and close.
 */
import { closeSync, openSync, readSync } from 'node:fs';

const HEADER_BYTES = 32;
const FRAME_HEADER_BYTES = 24;

/**
 * Returns a count of the commits from now on. Both calls need the write lock, and a read transaction must stay open from
 * before the first, so that the WAL starts again only once, with the next commit.
 */
export function countCommits(path: string): () => number {
  const start = readWal(path);
  return () => {
    const { salt, commits } = readWal(path);
    return salt === start.salt ? commits - start.commits : commits;
  };
}

function readWal(path: string): { salt: bigint; commits: number } {
  const file = openSync(`${path}-wal`, 'r');
  try {
    const header = Buffer.alloc(HEADER_BYTES);
    readSync(file, header, 0, HEADER_BYTES, 0);
    const [frameBytes, salt] = [FRAME_HEADER_BYTES + header.readUInt32BE(8), header.readBigUInt64BE(16)];
    let commits = 0;
    for (
      let at = HEADER_BYTES;
      readSync(file, header, 0, FRAME_HEADER_BYTES, at) === FRAME_HEADER_BYTES;
      at += frameBytes
    ) {
      // Frames from before the WAL last started again have another salt.
      if (header.readBigUInt64BE(8) !== salt) break;
      if (header.readUInt32BE(4) > 0) commits++;
    }
    return { salt, commits };
  } finally {
    closeSync(file);
  }
}
