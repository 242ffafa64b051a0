// Every client runs in a process of its own, so that none shares an event loop, a heap or a warm JIT with another.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';

export interface Call {
  id: number;
  method: string;
  args: unknown[];
}

export type Answer = { id: number; value: unknown } | { id: number; error: string };

/** The functions that a module exports, as its parent process calls them. */
export type Actor<Module> = AsyncDisposable & {
  [Name in keyof Module]: Module[Name] extends (...args: infer Args) => infer Result
    ? (...args: Args) => Promise<Awaited<Result>>
    : never;
};

export interface ActorOptions {
  /** The longest that one call may take. */
  timeoutSeconds: number;
  /** A folder for CPU profiles. */
  profile?: string;
  /** A folder for compiled code. An actor that finds its own there does not load Node's TypeScript support, some 30 MB. */
  compiled?: string;
}

const EXIT_WAIT_MS = 10_000;

/** Loads `module` in a new process. `name` goes into its errors and the name of its profile. */
export function startActor<Module>(
  module: URL,
  name: string,
  { timeoutSeconds, profile, compiled }: ActorOptions,
): Actor<Module> {
  const profiling = profile ? ['--cpu-prof', `--cpu-prof-dir=${profile}`, `--cpu-prof-name=${name}.cpuprofile`] : [];
  const child = fork(fileURLToPath(new URL('actor-main.ts', import.meta.url)), [module.href], {
    execArgv: ['--disable-warning=ExperimentalWarning', ...profiling],
    env: { ...process.env, NODE_COMPILE_CACHE: compiled },
    // Standard output belongs to the report.
    stdio: ['ignore', 2, 2, 'ipc'],
  });
  const exited = once(child, 'exit');
  const waiting = new Map<number, (answer: Answer) => void>();
  let lastId = 0;
  child.on('message', (answer: Answer) => waiting.get(answer.id)?.(answer));
  child.on('exit', (code, signal) => {
    for (const [id, settle] of waiting) settle({ id, error: `the process ended with ${signal ?? code}` });
  });

  async function call(method: string, args: unknown[]): Promise<unknown> {
    const id = ++lastId;
    const { promise, resolve } = Promise.withResolvers<Answer>();
    const timer = setTimeout(resolve, timeoutSeconds * 1000, { id, error: `no answer in ${timeoutSeconds} s` });
    waiting.set(id, resolve);
    child.send({ id, method, args } satisfies Call, (error) => error && resolve({ id, error: error.message }));
    const answer = await promise;
    clearTimeout(timer);
    waiting.delete(id);
    if ('error' in answer) throw new Error(`${name}, in ${method}: ${answer.error}`);
    return answer.value;
  }

  async function stop(): Promise<void> {
    const timer = setTimeout(() => child.kill('SIGKILL'), EXIT_WAIT_MS);
    if (child.connected) child.disconnect();
    await exited;
    clearTimeout(timer);
  }

  return new Proxy({} as Actor<Module>, {
    get(_, key) {
      if (key === Symbol.asyncDispose) return stop;
      // With a `then`, `await` would take the actor for a promise.
      return typeof key === 'string' && key !== 'then' ? (...args: unknown[]) => call(key, args) : undefined;
    },
  });
}
