// The only part of the oracle that uses the client: it decrypts and decodes, and hands on plain data.
import { readEnrolled, readMembers } from '../../client/replica/state.ts';
import { Names } from '../../client/schema/names.ts';
import { readSchema } from '../../client/schema/schema.ts';
import { decodeBody } from '../../client/seal/codec.ts';
import { Connection } from '../../client/sqlite/connection.ts';
import { openStore } from '../../client/stream/index.ts';
import { joinPacked } from '../../client/transport/packed.ts';

/** The columns that a change carries, by name. A birth stays an object with `localSeq` and `number`. */
function byName({ columns }, cells) {
  return cells && Object.fromEntries(cells.flatMap((cell, i) => (cell === undefined ? [] : [[columns[i].name, cell]])));
}

/** Gives a function that lists every transaction in the relay's stream. */
export async function streamReader(device, relay) {
  const db = new Connection(device.db, device.path, true);
  const enrolled = readEnrolled(db);
  const schema = readSchema(db, enrolled.definition.settings, enrolled.definition.members);
  const names = new Names(schema, enrolled.definition, enrolled.store);
  const membership = readMembers(db);
  db.close();
  const member = await openStore({ ...device.options, ...enrolled, membership });
  return () =>
    relay.entries().flatMap(({ type, bytes, replica, device, basis }, index) => {
      if (type !== 'segment') return [];
      return decodeBody(member.unpack(joinPacked(bytes, [])).plaintext, names).transactions.map((transaction) => ({
        ...transaction,
        id: `${replica}:${transaction.localSeq}`,
        seq: index + 1,
        replica,
        device,
        basis,
        changes: transaction.changes.map(({ table, before, after, ...change }) => ({
          ...change,
          table: table.name,
          before: byName(table, before),
          after: byName(table, after),
        })),
      }));
    });
}
