import type { Writer } from '../apply/writer.ts';
import type { Effect } from '../capture/net.ts';
import { isLoose, rowName, type Table } from '../schema/table.ts';
import type { Row } from '../sqlite/value.ts';

/**
 * The effects of a retry before they are written. A large transaction can have a change to one row in each of its parts,
 * and each must find the row as the one before has left it.
 */
export class Draft {
  readonly #writer: Writer;
  /** Only the copies of a row without a key have several effects. */
  readonly #byName = new Map<string, Effect[]>();

  constructor(writer: Writer) {
    this.#writer = writer;
  }

  get effects(): Effect[] {
    return [...this.#byName.values()].flat();
  }

  read(table: Table, named: Row): Row | undefined {
    const last = this.#byName.get(rowName(table, named))?.at(-1);
    if (last?.after) return last.after;
    return last && !isLoose(table, named) ? undefined : this.#writer.rows(table).read(named);
  }

  /** Its images are whole. */
  add(effect: Effect): void {
    const { table, name, after } = effect;
    const effects = this.#byName.get(name) ?? [];
    this.#byName.set(name, effects);
    const last = effects.at(-1);
    const continues = last && (!isLoose(table, (effect.before ?? after) as Row) || (last.after && !after));
    const { before } = continues ? (effects.pop() as Effect) : effect;
    if (before || after) effects.push({ ...effect, before });
  }
}
