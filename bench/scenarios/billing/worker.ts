// The real relay, with a count of what Cloudflare bills. On local workerd the Worker and its objects share an isolate,
// so module variables see both.
import { app } from '../../../worker/app.ts';
import { StoreObject as Unmetered } from '../../../worker/index.ts';

const zero = () => ({ workerRequests: 0, objectRequests: 0, socketMessages: 0, rowsWritten: 0, rowsRead: 0 });
export type Billed = ReturnType<typeof zero>;
/** `appendRows` is the part of `rowsWritten` that appends wrote. The rest is the alarm, and what it saves. */
export type Usage = Billed & { appendRows: number };

let usage: Usage = { ...zero(), appendRows: 0 };
let appending = false;

/** Routes each call of one method of `owner` through `around`. */
function wrap<Owner>(owner: Owner, name: keyof Owner, around: (call: () => never) => unknown): void {
  const original = owner[name] as (...args: unknown[]) => never;
  owner[name] = function (this: Owner, ...args: unknown[]) {
    return around(() => original.apply(this, args));
  } as never;
}

export class StoreObject extends Unmetered {
  constructor(...[ctx, env]: ConstructorParameters<typeof Unmetered>) {
    super(ctx, env);
    wrap(ctx.storage.sql, 'exec', (call) => {
      const cursor = call();
      const forAppend = appending;
      // A cursor's counts are final only once it has been read, and only its own object may look at it.
      queueMicrotask(() => {
        usage.rowsWritten += cursor.rowsWritten;
        usage.rowsRead += cursor.rowsRead;
        if (forAppend) usage.appendRows += cursor.rowsWritten;
      });
      return cursor;
    });
    wrap(ctx.storage, 'setAlarm', (call) => {
      usage.rowsWritten++;
      return call();
    });
  }
}

// Each call of a public method is a billed request, alarms too. Socket messages have a price of their own.
for (const name of Object.getOwnPropertyNames(Unmetered.prototype).filter((name) => name !== 'constructor')) {
  wrap(Unmetered.prototype, name as keyof Unmetered, (call) => {
    usage[name.startsWith('webSocket') ? 'socketMessages' : 'objectRequests']++;
    appending = name === 'append' || name === 'webSocketMessage';
    return call();
  });
}

function takeUsage(): Usage {
  const taken = usage;
  usage = { ...zero(), appendRows: 0 };
  return taken;
}

export default {
  fetch(...args: Parameters<typeof app.fetch>) {
    if (new URL(args[0].url).pathname === '/usage') return Response.json(takeUsage());
    usage.workerRequests++;
    return app.fetch(...args);
  },
};
