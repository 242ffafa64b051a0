import { Events, makeSchema, Schema, State } from '@livestore/livestore';
import { INSERT_TASK, SET_VERSION } from '../../harness/tasks.ts';

const { text, integer } = State.SQLite;
const { String: Text, Number: Whole } = Schema;

export const task = State.SQLite.table({
  name: 'task',
  columns: {
    id: text({ primaryKey: true }),
    title: text(),
    body: text(),
    status: text(),
    owner: text(),
    priority: integer(),
    created: integer(),
    version: integer(),
  },
});

export const events = {
  inserted: Events.synced({
    name: 'v1.Inserted',
    schema: Schema.Struct({ rows: Schema.Array(Schema.Tuple(Text, Text, Text, Text, Text, Whole, Whole, Whole)) }),
  }),
  versioned: Events.synced({ name: 'v1.Versioned', schema: Schema.Struct({ id: Text, version: Whole }) }),
};

const writeTables = new Set(['task']);
const materializers = State.SQLite.materializers(events, {
  'v1.Inserted': ({ rows }) => rows.map((row) => ({ sql: INSERT_TASK, bindValues: [...row], writeTables })),
  'v1.Versioned': ({ id, version }) => ({ sql: SET_VERSION, bindValues: [version, id], writeTables }),
});

export const schema = makeSchema({ events, state: State.SQLite.makeState({ tables: { task }, materializers }) });
