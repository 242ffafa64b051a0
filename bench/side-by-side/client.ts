import type { Task } from '../harness/tasks.ts';

export interface Opening {
  /** Holds the replica's data and nothing else. */
  folder: string;
  /** For what is not the replica's data, such as keys. */
  home: string;
  url: string;
  apiKey?: string;
  /** A driver or a transport, where a tool has several. */
  variant?: string;
  /** What the first replica's `invite` returned. The first replica has none. */
  invitation?: string;
  /** `offline` only writes; `once` needs only what the server has now; `live` sends and receives as changes happen. */
  mode: 'offline' | 'once' | 'live';
  /** To be called when changes from the server are on disk and can be read. */
  changed(): void;
}

type Eventually<T> = T | Promise<T>;

/** One replica of one tool. */
export interface Client {
  /** Commits one transaction, on disk unless the contender's note says otherwise. */
  insert(tasks: Task[]): Eventually<void>;
  setVersion(id: string, version: number): Eventually<void>;
  count(): Eventually<number>;
  versionOf(id: string): Eventually<number | undefined>;
  /** Every row. A tool that works in memory reads them back from its file. */
  stored(): Eventually<Record<string, unknown>[]>;
  /** For a tool that writes behind its commits: resolves once they are in its file. */
  flush?(): Promise<void>;
  /** For a tool that shows arrivals before the disk has them: returns once it has. */
  persist?(): void;
  invite?(): Promise<string>;
  /** Does what the tool's server needs to hand a new replica its state in one piece. */
  checkpoint?(): Promise<unknown>;
  close(): Eventually<void>;
}

/** What a contender's module exports as `open`. */
export type Open = (opening: Opening) => Eventually<Client>;
