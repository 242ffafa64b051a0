// The two ways to use Tidemark, behind one interface, so that a scenario runs through either.
import { execFile, fork } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { create, join, type OpenOptions, open, type Status, type Store, type SyncReport } from 'tidemark';
import { type Database, openDatabase } from '../../harness/sqlite.ts';
import { poll } from '../../harness/time.ts';

export interface Syncer {
  create(relay: string, apiKey: string): Promise<void>;
  join(code: string): Promise<void>;
  invite(): Promise<string>;
  /** Throws if either side is refused. */
  sync(): Promise<void>;
  status(): Promise<Status>;
  /** The status of a live replica, cheap enough to wait on. */
  peek(): Status;
  /** Throws if rows differ from the stream. */
  verify(): Promise<void>;
  checkpoint(): Promise<unknown>;
  migrate(sql: string): Promise<unknown>;
  /** Resolves once connected, with a way to read the CPU time of the process that stays so. */
  live(): Promise<() => Promise<NodeJS.CpuUsage>>;
  close(): Promise<void>;
  /** The most memory that a process of Tidemark's has had. */
  peakKibibytes(): number;
}

export function requireDone({ push, pull }: SyncReport): void {
  for (const step of [push, pull]) if (step.status === 'refused') throw new Error(`${step.kind}: ${step.message}`);
}

export class Library implements Syncer {
  store!: Store;
  readonly #db: Database;
  readonly #options: OpenOptions<Database>;

  constructor(db: Database, options: OpenOptions<Database>) {
    this.#db = db;
    this.#options = options;
  }

  async create(relay: string, apiKey: string) {
    this.store = await create(this.#db, { ...this.#options, relay, apiKey });
  }

  async join(code: string) {
    this.store = await join(this.#db, code, this.#options);
  }

  invite = () => this.store.invite();
  sync = () => this.store.sync().then(requireDone);
  status = async () => this.store.status();
  peek = () => this.store.status();
  checkpoint = () => this.store.checkpoint();
  migrate = (sql: string) => this.store.migrate(() => this.#db.exec(sql));
  close = () => this.store.close();
  peakKibibytes = () => process.resourceUsage().maxRSS;

  async verify() {
    const { count } = await this.store.verify();
    if (count > 0) throw new Error(`${count} rows differ from the stream`);
  }

  async live() {
    this.store.live();
    await poll(() => this.store.status().connection.state === 'connected');
    return async () => process.cpuUsage();
  }
}

const BIN = fileURLToPath(new URL('../../../dist/client/cli/bin.js', import.meta.url));
/** Plain JavaScript, so that the CLI does not load Node's TypeScript support for it. */
const CPU_PROBE = `data:text/javascript,
  process.on('message', () => process.send(process.cpuUsage())).on('disconnect', () => process.exit())`;
const MEMORY_PROBE = `data:text/javascript,
  process.on('exit', () => process.getBuiltinModule('fs').writeSync(2, ' ' + process.resourceUsage().maxRSS))`;
const MIGRATION_TOOL = `const db = new (require('node:sqlite').DatabaseSync)(process.argv[1]);
  db.exec(process.argv[2]);
  db.close()`;

export const runNode = (args: string[], env = process.env) => promisify(execFile)(process.execPath, args, { env });

export class Cli implements Syncer {
  readonly #path: string;
  readonly #env: NodeJS.ProcessEnv;
  #stopWatching = async () => {};
  /** Only reads the file's status. Starting a command for that would cost more than what is measured. */
  #onlooker!: Store;
  #peakKibibytes = 0;

  constructor(path: string, keys: string) {
    this.#path = path;
    this.#env = { ...process.env, TIDEMARK_HOME: keys };
  }

  async create(relay: string, apiKey: string) {
    this.#env.TIDEMARK_API_KEY = apiKey;
    await this.#run('init', '--relay', relay);
  }

  join = async (code: string) => void (await this.#run('join', code));
  invite = () => this.#run('invite');
  sync = async () => void (await this.#run('sync'));
  status = async () => JSON.parse(await this.#run('status', '--json'));
  peek = () => this.#onlooker.status();
  verify = async () => void (await this.#run('verify'));
  checkpoint = () => this.#run('checkpoint');
  migrate = (sql: string) => this.#run('migrate', '--', process.execPath, '-e', MIGRATION_TOOL, this.#path, sql);
  close = () => this.#stopWatching();
  peakKibibytes = () => this.#peakKibibytes;

  async live() {
    this.#onlooker = await open(openDatabase(this.#path), { keys: this.#env.TIDEMARK_HOME });
    const execArgv = ['--import', CPU_PROBE];
    const watcher = fork(BIN, ['sync', this.#path, '--watch', '--json'], { env: this.#env, execArgv, silent: true });
    const exited = once(watcher, 'exit');
    this.#stopWatching = async () => {
      // The probe's channel keeps the process alive through a signal, and ends it when it closes.
      if (watcher.connected) watcher.disconnect();
      await exited;
      await this.#onlooker.close();
    };
    let connected = false;
    createInterface(watcher.stdout as Readable).on('line', (line) => {
      connected ||= line.includes('"connected"');
    });
    await poll(() => connected);
    return async () => {
      watcher.send('cpu');
      return (await once(watcher, 'message'))[0];
    };
  }

  async #run(command: string, ...args: string[]): Promise<string> {
    const { stdout, stderr } = await runNode(['--import', MEMORY_PROBE, BIN, command, this.#path, ...args], this.#env);
    this.#peakKibibytes = Math.max(this.#peakKibibytes, Number(stderr.split(' ').at(-1)));
    return stdout.trim();
  }
}
