import type { Replica, TransactOptions } from '../replica/replica.ts';
import type { Session } from '../replica/session.ts';
import type { Member, TransferOptions, Transport } from '../stream/index.ts';
import type { RelayTime } from './relay-time.ts';

export interface Progress {
  phase: 'upload' | 'download' | 'push' | 'pull';
  /** Bytes of a checkpoint, segments pushed, or entries pulled. */
  done: number;
  total: number;
}

export interface CallOptions {
  signal?: AbortSignal;
  onProgress?: (progress: Progress) => void;
}

export function transferOptions({ signal, onProgress }: CallOptions, phase: 'upload' | 'download'): TransferOptions {
  return { signal, progress: (done, total) => onProgress?.({ phase, done, total }) };
}

export interface WriteOptions extends Pick<TransactOptions, 'flush'> {
  /** False if the caller will call {@link drainWal}. */
  drain?: boolean;
}

/** What push and pull work with. */
export interface Link extends CallOptions {
  replica: Replica;
  member: Member;
  transport: Transport;
  time: RelayTime;
  /** Runs one engine transaction as soon as the file is free. */
  write<T>(work: (session: Session) => T, options?: WriteOptions): Promise<T>;
}

/** Sync seals only on a record of the relay's time that still holds. */
export async function requireTime({ time, transport, signal }: Link): Promise<void> {
  if (!time.isFresh) await transport.time({ signal });
}
