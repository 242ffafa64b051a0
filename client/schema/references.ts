import { TidemarkError } from '../../protocol/errors.ts';
import type { Connection } from '../sqlite/connection.ts';
import { foldCase } from '../sqlite/value.ts';
import { columnIndex, refuseLocal, requireKnownCollations } from './read-table.ts';
import { Listed, type Settings } from './settings.ts';
import type { Table } from './table.ts';

interface KeyPart {
  id: number;
  table: string;
  from: string;
  to: string | null;
}

/** Links the tables by their foreign keys and declared references, and finds the columns that hold row numbers. */
export function linkReferences(
  db: Connection,
  tables: Map<string, Table>,
  unsynced: Set<string>,
  settings: Settings,
  { strict, hasNew }: { strict: boolean; hasNew: boolean },
) {
  const declared = new Listed('references', Object.keys(settings.references));
  for (const child of tables.values()) {
    const parts = db.all<KeyPart>("SELECT * FROM pragma_foreign_key_list(?, 'main') ORDER BY id, seq", [child.name]);
    for (const key of Map.groupBy(parts, (part) => part.id).values()) {
      const parentName = key[0].table;
      if (unsynced.has(foldCase(parentName))) {
        throw new TidemarkError(
          'settings',
          `${parentName} cannot stay local: the synced table ${child.name} refers to it.`,
        );
      }
      // SQLite accepts a foreign key to a table or key that does not exist; it then relates no rows.
      const parent = tables.get(foldCase(parentName));
      if (!parent) continue;
      const from = key.map((part) => position(child, part.from));
      const to = key.map((part, i) => (part.to === null ? (parent.key[i] ?? -1) : position(parent, part.to)));
      if (![...from, ...to].includes(-1)) link(child, from, parent, to, true);
    }
    child.columns.forEach((column, i) => {
      const entry = declared.find(child.name, column.name);
      if (entry === undefined) return;
      const target = foldCase(settings.references[entry].trim());
      const parent = tables.get(target) ?? tables.get(target.replace(/\.[^.]*$/, ''));
      if (!parent && hasNew) return;
      if (
        !parent?.integerKey ||
        !(tables.has(target) || columnIndex(parent, target.split('.').pop() ?? '') === parent.key[0])
      ) {
        const text = `${entry} cannot refer to ${settings.references[entry]}: it is not a synced table's INTEGER PRIMARY KEY.`;
        throw new TidemarkError('settings', text);
      }
      link(child, [i], parent, parent.key, false);
    });
  }
  if (strict) declared.refuseUnmatched();
  for (const table of tables.values()) {
    // A conflict names the first child that it finds, and a rebuild changes the order of one file's tables.
    table.referencedBy.sort((a, b) => a.child.id - b.child.id);
    table.columns.forEach((column, i) => {
      column.numbers = column.watched ? numberedBy(table, i, new Set()) : null;
    });
  }
}

function position(table: Table, name: string): number {
  const named = (other: string) => foldCase(other) === foldCase(name);
  if (table.localColumns.some(named)) refuseLocal(table.name, name, 'it is part of a foreign key');
  if (table.generatedColumns.some(named)) {
    throw new TidemarkError(
      'settings',
      `${table.name} cannot sync: its generated column ${name} is part of a foreign key.`,
      {
        hint: 'Store the value in an ordinary column, or declare the table local.',
      },
    );
  }
  return columnIndex(table, name);
}

function link(child: Table, from: number[], parent: Table, to: number[], enforced: boolean): void {
  const nameOf = (column: number) => foldCase(parent.columns[column].name);
  const parentColumns = to.toSorted((a, b) => (nameOf(a) < nameOf(b) ? -1 : 1));
  const index = parent.uniques.find(
    ({ terms, where }) => !where && terms.length === to.length && terms.every((term) => to.includes(term.column)),
  );
  const reference = {
    child,
    childColumns: parentColumns.map((column) => from[to.indexOf(column)]),
    parent,
    parentColumns,
    target: `${parent.id}.${parentColumns.map(nameOf)}`,
    collations: parentColumns.map(
      (column) => index?.terms.find((term) => term.column === column)?.collation ?? 'BINARY',
    ),
    enforced,
  };
  requireKnownCollations(parent, reference.collations, `the key that ${child.name} refers to`);
  if (child === parent && enforced) child.staleImages = true;
  child.references.push(reference);
  parent.referencedBy.push(reference);
  for (const column of from) child.columns[column].watched = true;
  for (const column of to) parent.columns[column].watched = true;
}

/** Follows foreign keys up to the INTEGER PRIMARY KEY that a column's values come from. */
function numberedBy(table: Table, column: number, visited: Set<unknown>): Table | null {
  const reference = table.references.find(({ childColumns }) => childColumns.includes(column));
  if (!reference) return table.integerKey && table.key[0] === column ? table : null;
  if (visited.has(table.columns[column])) return null;
  visited.add(table.columns[column]);
  return numberedBy(reference.parent, reference.parentColumns[reference.childColumns.indexOf(column)], visited);
}
