import { TidemarkError } from '../../protocol/errors.ts';
import { foldCase } from '../sqlite/value.ts';
import { KNOWN_JOURNALS } from './journal.ts';

/** What the store's creator chose. Settings travel in the checkpoint, so replicas cannot disagree. */
export interface Settings {
  /** `table.column`: concurrent changes add up. */
  counters: string[];
  /** `table` or `table.column`: never leaves the device. */
  local: string[];
  /** `table.column` → the table whose integer key it holds, where the schema declares no foreign key. */
  references: Record<string, string>;
  /** The tables in which migration tools record what they have run. By default, those of the well-known tools. */
  journals: string[];
}

export function withDefaults(settings: Partial<Settings>): Settings {
  const { counters = [], local = [], references = {}, journals = KNOWN_JOURNALS } = settings;
  for (const [option, list] of Object.entries({ counters, local, journals, references: Object.values(references) })) {
    if (!Array.isArray(list) || list.some((name) => typeof name !== 'string')) {
      throw new TidemarkError('settings', `The option ${option} must list names as strings.`);
    }
  }
  return { counters, local, references, journals };
}

export function withSettings(settings: Settings, more: Partial<Settings>): Settings {
  const union = (name: 'counters' | 'local' | 'journals') => [...new Set([...settings[name], ...(more[name] ?? [])])];
  const references = { ...more.references, ...settings.references };
  return { counters: union('counters'), local: union('local'), journals: union('journals'), references };
}

/** The counters, local names and references that pass the test. */
export function onlyThose(
  { counters, local, references }: Settings,
  test: (name: string, option: 'counters' | 'local' | 'references') => boolean,
): Settings {
  return {
    counters: counters.filter((name) => test(name, 'counters')),
    local: local.filter((name) => test(name, 'local')),
    references: Object.fromEntries(Object.entries(references).filter(([name]) => test(name, 'references'))),
    journals: [],
  };
}

/** Those that `known` lacks. */
export function beyond(settings: Settings, known: Settings): Settings {
  const names = { ...known, references: Object.keys(known.references) };
  return onlyThose(settings, (name, option) => !lists(names[option], name));
}

export function isEmpty({ counters, local, references }: Settings): boolean {
  return counters.length + local.length + Object.keys(references).length === 0;
}

export function lists(entries: string[], name: string): boolean {
  return entries.some((entry) => foldCase(entry.trim()) === foldCase(name.trim()));
}

/** The names in one setting. It remembers which of them matched something, so that a typing mistake is refused. */
export class Listed {
  readonly #option: string;
  readonly #given: Map<string, string>;
  readonly #matched = new Set<string>();

  constructor(option: string, names: string[]) {
    this.#option = option;
    this.#given = new Map(names.map((name) => [foldCase(name.trim()), name]));
  }

  /** The entry, as it was given, that names this table or column. */
  find(table: string, column?: string): string | undefined {
    const name = foldCase(column === undefined ? table : `${table}.${column}`);
    this.#matched.add(name);
    return this.#given.get(name);
  }

  refuseUnmatched(): void {
    for (const [name, given] of this.#given) {
      if (!this.#matched.has(name)) {
        throw new TidemarkError('settings', `The option ${this.#option} names ${given}, which no synced table has.`);
      }
    }
  }
}
