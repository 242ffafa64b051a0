import type { Database } from '../../harness/sqlite.ts';
import { nowMs } from '../../harness/time.ts';

/** Times how long the engine holds the write lock. It wraps only the statements that take and release it. */
export class LockTimer {
  longestMs = 0;
  holds = 0;
  #sinceMs: number | undefined;

  /** Pass it as `setup`. */
  readonly watch = (connection: Database): void => {
    const prepare = connection.prepare.bind(connection);
    connection.prepare = (sql) => {
      const statement = prepare(sql);
      const takes = sql.startsWith('BEGIN IMMEDIATE');
      if (!takes && sql !== 'COMMIT') return statement;
      const run = statement.run.bind(statement);
      statement.run = () => {
        const result = run();
        if (takes) this.#sinceMs = nowMs();
        else this.#released();
        return result;
      };
      return statement;
    };
  };

  #released(): void {
    if (this.#sinceMs === undefined) return;
    this.longestMs = Math.max(this.longestMs, nowMs() - this.#sinceMs);
    this.holds++;
    this.#sinceMs = undefined;
  }
}
